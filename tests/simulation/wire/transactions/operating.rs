//! Listing and describing transactions, and ending one by hand.

use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};

use super::*;

/// Aborts on partition 0.
async fn mark(
    client: &mut Client,
    topic: &Topic,
    id: i64,
    epochs: (i16, i32),
    protocol: i8,
) -> Answer {
    let topic = WritableTxnMarkerTopic::default()
        .with_name(topic.name.clone())
        .with_partition_indexes(vec![0]);
    let marker = WritableTxnMarker::default()
        .with_producer_id(id.into())
        .with_producer_epoch(epochs.0)
        .with_coordinator_epoch(epochs.1)
        .with_transaction_version(protocol);
    let request =
        WriteTxnMarkersRequest::default().with_markers(vec![marker.with_topics(vec![topic])]);
    answer(client.call(&request, 2).await.markers[0].topics[0].partitions[0].error_code)
}

#[test]
fn transactions_are_listed_by_state_producer_age_and_pattern() {
    like_kafka(async |mut client| {
        let (topic, prefix) = (client.create(2, &[]).await, fresh_name());
        let mut busy = Producer::named(&client, &format!("{prefix}-busy"), Second, MINUTE_MS).await;
        let idle = Producer::named(&client, &format!("{prefix}-idle"), Second, MINUTE_MS).await;
        busy.put(&topic, 1, 0, "a=1").await;
        let described = busy.describe().await;
        assert_eq!(
            (&*described.transaction_state, &described.topics[0].partitions),
            ("Ongoing", &vec![1])
        );

        let ours = || {
            ListTransactionsRequest::default()
                .with_transactional_id_pattern(Some(text(&format!("{prefix}-.*"))))
        };
        for (request, expected) in [
            (ours(), &["busy", "idle"][..]),
            (ours().with_state_filters(vec![text("Ongoing"), text("Dead")]), &["busy"]),
            (ours().with_state_filters(vec![text("ongoing")]), &[]),
            (ours().with_producer_id_filters(vec![idle.id.into()]), &["idle"]),
            (ours().with_duration_filter(30_000), &["idle"]),
            (ours().with_transactional_id_pattern(Some(text(&prefix))), &[]),
        ] {
            let response = client.call(&request, 2).await;
            let mut found: Vec<_> = response
                .transaction_states
                .iter()
                .map(|it| &it.transactional_id[prefix.len() + 1..])
                .collect();
            found.sort_unstable();
            assert_eq!(found, expected);
            assert_eq!(
                response.unknown_state_filters.len(),
                usize::from(request.state_filters.len() == 1)
            );
        }
        let broken = ours().with_transactional_id_pattern(Some(text("(")));
        assert_eq!(error(client.call(&broken, 2).await.error_code), Some(InvalidRegularExpression));
    });
}

/// D8 and D10
#[test]
fn a_marker_needs_current_epochs_and_under_the_second_protocol_a_new_one() {
    like_kafka(async |mut client| {
        let (topic, mut producer) =
            (client.create(1, &[]).await, Producer::new(&client, Second).await);
        producer.start(MINUTE_MS).await.unwrap();
        producer.put(&topic, 0, 0, "a=1").await;
        for (epochs, protocol, expected) in [
            ((0, 900), 0, Err(InvalidProducerEpoch)),
            ((1, 900), 2, Err(InvalidProducerEpoch)),
            ((2, 900), 2, Ok(())),
            ((2, 900), 2, Ok(())),
            ((2, 899), 2, Err(TransactionCoordinatorFenced)),
        ] {
            assert_eq!(
                mark(&mut client, &topic, producer.id, epochs, protocol).await,
                expected,
                "{epochs:?}"
            );
        }
        assert_eq!(client.committed(&topic, 0).await, (String::new(), 3, 3));
    });
}

#[test]
fn without_verification_a_transaction_can_hang_and_an_operator_can_end_it() {
    with_settings(&[("transaction.partition.verification.enable", "false")], async |mut client| {
        let (topic, mut producer) =
            (client.create(1, &[]).await, Producer::new(&client, First).await);
        assert_eq!(producer.send(producer.produce(&topic, 0, 0, "a=1")).await, Ok(0));
        sleep(3600 * SECOND).await;
        let asked =
            TopicRequest::default().with_name(topic.name.clone()).with_partition_indexes(vec![0]);
        let described =
            client.call(&DescribeProducersRequest::default().with_topics(vec![asked]), 0).await;
        assert_eq!(
            described.topics[0].partitions[0].active_producers[0].current_txn_start_offset,
            0
        );
        mark(&mut client, &topic, producer.id, (0, 0), 0).await.unwrap();
        assert_eq!(client.committed(&topic, 0).await, (String::new(), 2, 2));
    });
}
