//! Work that crosses shards. All that one shard has for another in a turn goes in one letter.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use futures_util::future::Either;

use super::Shard;
use super::placement::Update;
use crate::runtime::mailbox::{Address, Mailbox, mailbox};
use crate::runtime::{Notify, oneshot, spawn};
use crate::zab::Zxid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShardId(u16);

impl ShardId {
    pub fn new(index: usize) -> Self {
        Self(index.try_into().expect("the settings allow no more shards"))
    }

    pub fn index(self) -> usize {
        self.0.into()
    }
}

type Job = Box<dyn FnOnce(&Rc<Shard>) + Send>;

struct Letter {
    /// The metadata that the sender had. A shard that is behind holds the letter back.
    version: Zxid,
    jobs: Vec<Job>,
}

#[derive(Clone)]
pub struct ShardAddress(Address<Letter>);

pub struct Inbox(Mailbox<Letter>);

pub fn shard_mailbox() -> (ShardAddress, Inbox) {
    let (address, mailbox) = mailbox();
    (ShardAddress(address), Inbox(mailbox))
}

impl ShardAddress {
    /// Runs `job` on the shard, after all that was sent before.
    pub fn tell(&self, job: impl FnOnce(&Rc<Shard>) + Send + 'static) {
        self.0.send(Letter { version: Zxid::default(), jobs: vec![Box::new(job)] });
    }

    /// Starts `work` on the shard. The answer is `None` if the shard ends first.
    pub fn ask<T, W>(&self, work: W) -> impl Future<Output = Option<T>> + use<T, W>
    where
        T: Send + 'static,
        W: AsyncFnOnce(Rc<Shard>) -> T + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        self.tell(|shard| {
            let shard = shard.clone();
            spawn(async { drop(reply.send(work(shard).await)) }).detach();
        });
        async { answer.await.ok() }
    }

    pub fn publish(&self, update: Update) {
        self.tell(|shard| shard.apply(update));
    }
}

/// One shard's outgoing mail.
pub(super) struct Post {
    addresses: Vec<ShardAddress>,
    /// By shard.
    outboxes: RefCell<Vec<Vec<Job>>>,
    /// The shards whose outboxes are not empty.
    addressed: RefCell<Vec<ShardId>>,
    posted: Notify,
}

impl Post {
    pub fn new(addresses: Vec<ShardAddress>) -> Self {
        let outboxes = RefCell::new(addresses.iter().map(|_| Vec::new()).collect());
        Self { addresses, outboxes, addressed: RefCell::default(), posted: Notify::default() }
    }

    pub fn shard_count(&self) -> usize {
        self.addresses.len()
    }

    fn send(&self, to: ShardId, job: Job) {
        let outbox = &mut self.outboxes.borrow_mut()[to.index()];
        if outbox.is_empty() {
            self.addressed.borrow_mut().push(to);
            self.posted.notify();
        }
        outbox.push(job);
    }
}

impl Shard {
    pub(super) async fn keep_sending_mail(&self) {
        let Post { addresses, outboxes, addressed, posted } = &self.post;
        loop {
            posted.wait_until(|| !addressed.borrow().is_empty()).await;
            for to in addressed.borrow_mut().drain(..) {
                let jobs = std::mem::take(&mut outboxes.borrow_mut()[to.index()]);
                addresses[to.index()].0.send(Letter { version: self.version(), jobs });
            }
        }
    }

    /// A sender's versions only rise, so holding letters back keeps each sender's in order.
    pub(super) async fn keep_opening_mail(self: &Rc<Self>, Inbox(mut mailbox): Inbox) {
        let mut held = VecDeque::new();
        loop {
            held.push_back(mailbox.receive().await);
            while let Some(next) =
                held.iter().position(|letter: &Letter| letter.version <= self.version())
            {
                held.remove(next).expect("just found").jobs.into_iter().for_each(|job| job(self));
            }
        }
    }

    /// Hands each owner its `items`, and gives back one answer for each item, in their order.
    ///
    /// `work` is called on each owner in the order of the calls to this, whether or not anybody
    /// polls the result. What it does before returning its future is therefore ordered, and cannot
    /// be cancelled.
    pub(super) fn scatter<I, O, W, F>(
        self: &Rc<Self>,
        items: Vec<(ShardId, I)>,
        work: W,
    ) -> impl Future<Output = Vec<O>> + use<I, O, W, F>
    where
        I: Send + 'static,
        O: Send + 'static,
        W: FnOnce(&Rc<Shard>, Vec<I>) -> F + Clone + Send + 'static,
        F: Future<Output = Vec<O>> + 'static,
    {
        if items.iter().all(|(owner, _)| *owner == self.id) {
            return Either::Left(work(self, items.into_iter().map(|(_, item)| item).collect()));
        }
        let (mut groups, mut order) =
            (Vec::<(ShardId, Vec<I>)>::new(), Vec::with_capacity(items.len()));
        for (owner, item) in items {
            let group = groups.iter().position(|(known, _)| *known == owner).unwrap_or_else(|| {
                groups.push((owner, Vec::new()));
                groups.len() - 1
            });
            groups[group].1.push(item);
            order.push(group);
        }
        let replies: Vec<_> = groups
            .into_iter()
            .map(|(owner, items)| self.delegate(owner, items, work.clone()))
            .collect();
        Either::Right(async move {
            let mut answers = Vec::with_capacity(replies.len());
            for reply in replies {
                match reply.await {
                    Ok(group) => answers.push(group.into_iter()),
                    // The owner has ended, and this shard is about to.
                    Err(_) => std::future::pending().await,
                }
            }
            order
                .into_iter()
                .map(|group| answers[group].next().expect("every item has an answer"))
                .collect()
        })
    }

    fn delegate<I, O, W, F>(
        self: &Rc<Self>,
        owner: ShardId,
        items: Vec<I>,
        work: W,
    ) -> oneshot::Receiver<Vec<O>>
    where
        I: Send + 'static,
        O: Send + 'static,
        W: FnOnce(&Rc<Shard>, Vec<I>) -> F + Send + 'static,
        F: Future<Output = Vec<O>> + 'static,
    {
        let ((reply, answers), origin) = (oneshot::channel(), self.id);
        let job = move |shard: &Rc<Shard>| {
            let (working, shard) = (work(shard, items), shard.clone());
            spawn(async move {
                let answers = working.await;
                shard.run_on(origin, |_| drop(reply.send(answers)));
            })
            .detach();
        };
        self.run_on(owner, job);
        answers
    }

    pub(super) fn run_on(
        self: &Rc<Self>,
        shard: ShardId,
        job: impl FnOnce(&Rc<Shard>) + Send + 'static,
    ) {
        if shard == self.id { job(self) } else { self.post.send(shard, Box::new(job)) }
    }
}
