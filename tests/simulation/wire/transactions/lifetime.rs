//! Timeouts, expiry, and the end of a producer's epochs.

use super::*;
use crate::wire::features::{DOWN, update};

/// D11
#[test]
fn a_transaction_is_aborted_the_moment_that_it_times_out() {
    unlike_kafka(async |mut client| {
        let topic = client.create(1, &[]).await;
        let mut producer = Producer::named(&client, "slow", Second, 5000).await;
        sleep(10 * SECOND).await;
        producer.put(&topic, 0, 0, "a=1").await;
        sleep(5 * SECOND - MOMENT).await;
        producer.put(&topic, 0, 1, "b=1").await;
        sleep(2 * MOMENT).await;
        assert_eq!(client.committed(&topic, 0).await, (String::new(), 3, 3));
        assert_eq!(
            producer.send(producer.produce(&topic, 0, 2, "c=1")).await,
            Err(InvalidProducerEpoch)
        );
        assert_eq!(producer.finish(Commit).await, Err(InvalidTxnState));
        assert_eq!((producer.finish(Abort).await, producer.epoch), (Ok(()), 1));
    });
}

#[test]
fn without_the_second_protocol_a_timeout_fences_for_good() {
    unlike_kafka(async |mut client| {
        for level in [1, 0] {
            assert_eq!(
                client.call(&update(&[("transaction.version", level, DOWN)]), 2).await.error_code,
                0
            );
            let (topic, mut producer) =
                (client.create(1, &[]).await, Producer::named(&client, "slow", First, 100).await);
            producer.put(&topic, 0, 0, "a=1").await;
            sleep(SECOND).await;
            assert_eq!(
                (producer.finish(Abort).await, producer.start(100).await),
                (Err(ProducerFenced), Err(ProducerFenced))
            );
            assert_eq!(client.committed(&topic, 0).await, (String::new(), 2, 2));
        }
    });
}

#[test]
fn an_idle_id_expires_and_one_with_an_open_transaction_does_not() {
    const BRIEF: [(&str, &str); 2] = [
        ("transactional.id.expiration.ms", "5000"),
        ("transaction.remove.expired.transaction.cleanup.interval.ms", "500"),
    ];
    with_settings(&BRIEF, async |mut client| {
        let (mut idle, mut busy) =
            (Producer::new(&client, Second).await, Producer::new(&client, Second).await);
        busy.put(&client.create(1, &[]).await, 0, 0, "a=1").await;
        sleep(4 * SECOND).await;
        assert_eq!(idle.state().await, "Empty");
        sleep(2 * SECOND).await;
        assert_eq!(error(idle.describe().await.error_code), Some(TransactionalIdNotFound));
        assert_eq!(
            (idle.finish(Abort).await, busy.finish(Commit).await),
            (Err(InvalidProducerIdMapping), Ok(()))
        );
        let earlier = idle.id;
        assert_eq!(
            (idle.start(MINUTE_MS).await, idle.id == earlier, idle.epoch),
            (Ok(()), false, 0)
        );
    });
}

/// D11: by a commit, by a recovery, and by a timeout.
#[test]
fn a_producer_whose_epochs_have_run_out_gets_a_new_id() {
    ringwater::runtime::sim::run(1, async |world| {
        let machine = world.add_machine();
        let mut client = crate::node::restart(&machine, 1).await;
        let topic = client.create(1, &[]).await;
        let wear_out = async |name| {
            let mut producer = Producer::named(&client, name, Second, 1000).await;
            while producer.epoch < i16::MAX - 1 {
                producer.start(1000).await.unwrap();
            }
            producer
        };
        let mut worn =
            futures_util::future::join_all(["commits", "recovers", "times out"].map(&wear_out))
                .await;
        let before: Vec<_> = worn.iter().map(|producer| producer.me.clone()).collect();
        worn[0].put(&topic, 0, 0, "a=1").await;
        worn[0].finish(Commit).await.unwrap();
        worn[1].start(1000).await.unwrap();
        worn[2].put(&topic, 0, 0, "b=1").await;
        sleep(2 * SECOND).await;
        worn[2].finish(Abort).await.unwrap();

        let mut client = crate::node::restart(&machine, 1).await;
        for ((mut producer, me), repeated) in
            worn.into_iter().zip(before).zip([Some(Commit), None, Some(Abort)])
        {
            assert_eq!((producer.id == me.id, producer.epoch), (false, 0));
            let mut retry = Producer { me, client: Client::connect(client.address).await };
            match repeated {
                Some(outcome) => retry.finish(outcome).await.unwrap(),
                None => retry.start(1000).await.unwrap(),
            }
            assert_eq!((retry.id, retry.epoch), (producer.id, 0));
            producer.client = retry.client;
            producer.put(&topic, 0, 0, "c=1").await;
            producer.finish(Commit).await.unwrap();
        }
        assert_eq!(client.committed(&topic, 0).await.0, "0:a=1 4:c=1 6:c=1 8:c=1");
    });
}
