//! Offsets that are committed in a transaction.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;

use super::*;

/// A group's offset for partition 0 of a topic.
struct Position {
    group: String,
    topic: Topic,
    client: Client,
}

impl Position {
    async fn new(client: &mut Client) -> Self {
        let (group, topic) = (fresh_name(), client.create(1, &[]).await);
        let mut position = Self { group, topic, client: Client::connect(client.address).await };
        let find = FindCoordinatorRequest::default().with_key(text(&position.group));
        while client.call(&find, 3).await.error_code != 0 || position.get(false).await.is_err() {
            sleep(MOMENT).await;
        }
        position
    }

    async fn get(&mut self, must_be_stable: bool) -> Answer<i64> {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(self.topic.name.clone())
            .with_partition_indexes(vec![0]);
        let request = OffsetFetchRequest::default()
            .with_group_id(text(&self.group).into())
            .with_topics(Some(vec![topic]));
        let response = self.client.call(&request.with_require_stable(must_be_stable), 7).await;
        let partition = answer(response.error_code).map(|()| &response.topics[0].partitions[0])?;
        answer(partition.error_code).and(Ok(partition.committed_offset))
    }

    async fn set(&mut self, offset: i64) {
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default()
            .with_name(self.topic.name.clone())
            .with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default()
            .with_group_id(text(&self.group).into())
            .with_topics(vec![topic]);
        assert_eq!(self.client.call(&request, 9).await.topics[0].partitions[0].error_code, 0);
    }

    fn request(&self, producer: &Producer, offset: i64) -> TxnOffsetCommitRequest {
        producer.commit_offset(&self.group, &self.topic, 0, offset).0
    }

    async fn send(&mut self, request: TxnOffsetCommitRequest, version: i16) -> Answer {
        answer(self.client.call(&request, version).await.topics[0].partitions[0].error_code)
    }
}

/// D12
#[test]
fn in_every_version_an_offset_appears_only_when_its_transaction_commits() {
    like_kafka(async |mut client| {
        for version in 0..=6 {
            let mut position = Position::new(&mut client).await;
            let mut producer =
                Producer::new(&client, if version < 5 { First } else { Second }).await;
            for (outcome, expected) in [(Abort, -1), (Commit, 7)] {
                if producer.protocol == First {
                    assert_eq!(
                        producer
                            .call((producer.add_offsets(&position.group).0, version))
                            .await
                            .error_code,
                        0
                    );
                }
                position.send(position.request(&producer, 7), version).await.unwrap();
                assert_eq!(
                    (position.get(false).await, position.get(true).await),
                    (Ok(-1), Err(UnstableOffsetCommit))
                );
                producer.finish(outcome).await.unwrap();
                assert_eq!(position.get(true).await, Ok(expected));
            }
        }
    });
}

#[test]
fn offsets_are_refused_outside_a_transaction_and_from_a_fenced_producer() {
    like_kafka(async |mut client| {
        let (mut position, old) =
            (Position::new(&mut client).await, Producer::new(&client, First).await);
        for (version, expected) in [(3, InvalidTxnState), (4, TransactionAbortable)] {
            assert_eq!(position.send(position.request(&old, 7), version).await, Err(expected));
        }
        Producer::named(&client, &old.name, First, MINUTE_MS).await;
        for version in 0..=6 {
            assert_eq!(
                position.send(position.request(&old, 7), version).await,
                Err(InvalidProducerEpoch)
            );
        }
        assert_eq!(position.get(true).await, Ok(-1));
    });
}

/// D12
#[test]
fn only_a_member_of_the_current_generation_may_commit_unless_it_cannot_say_who_it_is() {
    like_kafka(async |mut client| {
        let (mut position, producer) =
            (Position::new(&mut client).await, Producer::new(&client, Second).await);
        let join = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(&position.group).into())
            .with_member_id(text("member"))
            .with_rebalance_timeout_ms(MINUTE_MS)
            .with_subscribed_topic_names(Some(vec![position.topic.name.clone()]));
        let epoch =
            client.call(&join.with_topic_partitions(Some(Vec::new())), 1).await.member_epoch;
        for (member, epoch, version, expected) in [
            ("member", epoch + 1, 5, Err(IllegalGeneration)),
            ("member", epoch + 1, 6, Err(StaleMemberEpoch)),
            ("stranger", epoch, 5, Err(UnknownMemberId)),
            ("member", epoch, 5, Ok(())),
            ("", -1, 5, Ok(())),
        ] {
            let request = position
                .request(&producer, 7)
                .with_member_id(text(member))
                .with_generation_id_or_member_epoch(epoch);
            assert_eq!(
                position.send(request, version).await,
                expected,
                "{member} in epoch {epoch}"
            );
        }
    });
}

#[test]
fn the_later_record_counts_and_not_the_later_marker_also_after_a_restart() {
    ringwater::runtime::sim::run(1, async |world| {
        let machine = world.add_machine();
        let mut client = crate::node::restart(&machine, 2).await;
        let (mut overtaken, mut deleted) =
            (Position::new(&mut client).await, Position::new(&mut client).await);
        let mut producer = Producer::new(&client, Second).await;
        for position in [&mut overtaken, &mut deleted] {
            position.send(position.request(&producer, 7), 6).await.unwrap();
        }
        overtaken.set(9).await;
        let deletion =
            DeleteGroupsRequest::default().with_groups_names(vec![text(&deleted.group).into()]);
        assert_eq!(client.call(&deletion, 2).await.results[0].error_code, 0);
        producer.finish(Commit).await.unwrap();
        for _ in 0..2 {
            assert_eq!((overtaken.get(true).await, deleted.get(true).await), (Ok(9), Ok(-1)));
            overtaken.client = crate::node::restart(&machine, 2).await;
            deleted.client = Client::connect(client.address).await;
        }
    });
}

#[test]
fn a_group_does_not_expire_under_its_pending_offsets() {
    with_settings(
        &[("offsets.retention.minutes", "1"), ("offsets.retention.check.interval.ms", "1000")],
        async |mut client| {
            let (mut position, mut producer) = (
                Position::new(&mut client).await,
                Producer::named(&client, "slow", Second, 2 * MINUTE_MS).await,
            );
            position.set(1).await;
            sleep(50 * SECOND).await;
            position.send(position.request(&producer, 7), 6).await.unwrap();
            sleep(30 * SECOND).await;
            assert_eq!(position.get(false).await, Ok(1));
            producer.finish(Commit).await.unwrap();
            assert_eq!(position.get(true).await, Ok(7));
        },
    );
}
