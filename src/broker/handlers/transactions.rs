//! What the handlers of the transaction APIs share.

use std::rc::Rc;

use crate::broker::Shard;
use crate::broker::request::Request;
use crate::controller::TRANSACTIONS_TOPIC;
use crate::coordination::Text;
use crate::protocol::{ErrorCode, Failure};
use crate::transaction::Coordinator;

impl Request {
    /// Has `work` done with each question on the shard of its transactional id's coordinator.
    pub(super) async fn transact_each<Q: Send + 'static, A: Send + 'static>(
        &self,
        questions: impl IntoIterator<Item = (Text, Q)>,
        work: impl AsyncFn(&Rc<Coordinator>, &Text, Q) -> Result<A, ErrorCode> + Clone + Send + 'static,
    ) -> impl Iterator<Item = Result<A, ErrorCode>> {
        let check = |question: (Text, Q)| match question.0.is_empty() {
            true => Err(Failure::from(ErrorCode::InvalidRequest)),
            false => Ok(question),
        };
        let work = async move |shard: &Rc<Shard>, leader, id: &Text, asked| {
            Ok(work(&shard.transaction_coordinator(leader), id, asked).await?)
        };
        let answers = self.shard().ask_coordinators(
            TRANSACTIONS_TOPIC,
            questions.into_iter().map(check),
            work,
        );
        answers.await.map(|answer| answer.map_err(|failure| failure.code))
    }

    /// Like [`Self::transact_each`], for one id.
    pub(super) async fn transact<Q: Send + 'static, A: Send + 'static>(
        &self,
        id: Text,
        asked: Q,
        work: impl AsyncFn(&Rc<Coordinator>, &Text, Q) -> Result<A, ErrorCode> + Clone + Send + 'static,
    ) -> Result<A, ErrorCode> {
        self.transact_each([(id, asked)], work).await.next().expect("every question has an answer")
    }

    /// The code for `outcome`, in an API that has PRODUCER_FENCED from that version on.
    pub(super) fn code_for<T>(&self, outcome: Result<T, ErrorCode>, first_with_fenced: i16) -> i16 {
        match outcome {
            Ok(_) => 0,
            Err(ErrorCode::ProducerFenced) if self.version() < first_with_fenced => {
                ErrorCode::InvalidProducerEpoch.code()
            }
            Err(error) => error.code(),
        }
    }
}
