//! Whole nodes, through restarts, kills and power cuts.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, join, join_all};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{DeleteTopicsRequest, MetadataRequest, ProduceRequest};
use ringwater::config::{NodeConfig, Settings};
use ringwater::node::Node;
use ringwater::record::{BatchBuilder, Producer, ProducerId};
use ringwater::runtime::sim::{self, Machine, World};
use ringwater::runtime::{Open, oneshot, sleep};

use crate::seeds;
use crate::wire::client::*;
use crate::wire::fetch::end_of_epoch;

pub fn settings(shards: usize, extra: &[(&str, &str)]) -> NodeConfig {
    let mut settings = Settings::default();
    extra.iter().for_each(|(name, value)| settings.set(name, value).unwrap());
    NodeConfig {
        shards: Some(shards),
        journal_bytes: 1 << 20,
        max_open_files: Some(2),
        ..settings.finish()
    }
}

/// Starts a node that serves until `stop`. The second future tells how it ended, unless it was killed.
async fn start_until(
    machine: &Machine,
    config: NodeConfig,
    stop: impl Future<Output = ()> + Send + 'static,
) -> (Option<SocketAddr>, LocalBoxFuture<'static, Option<Result<(), String>>>) {
    let (ready, address) = oneshot::channel();
    let serve = async move || {
        let node = Node::start(config).await?;
        ready.send(node.address()).unwrap();
        node.serve_until(stop).await
    };
    let ended = machine.run(|| async { serve().await.map_err(|error| error.to_string()) });
    (address.await.ok(), Box::pin(ended))
}

/// `None` if the power failed first.
pub async fn start(machine: &Machine, config: NodeConfig) -> Option<SocketAddr> {
    let (address, ended) = start_until(machine, config, std::future::pending()).await;
    if address.is_none() {
        assert_eq!(ended.await, None, "the node refused to start");
    }
    address
}

pub async fn restart(machine: &Machine, shards: usize) -> Client {
    machine.kill();
    Client::connect(start(machine, settings(shards, &[])).await.unwrap()).await
}

/// What clients have been told, and so what must be there after any crash.
#[derive(Default)]
struct Promises {
    topic: Option<Topic>,
    producer_ids: Vec<u64>,
    /// For each partition, how many of its producer's numbered records were acknowledged.
    acknowledged: [usize; 3],
    /// The ids of a topic that is created and deleted again and again, with whether it is gone.
    fleeting: Vec<(uuid::Uuid, Option<bool>)>,
}

fn value(number: usize) -> String {
    format!("{number:0width$}", width = if number % 7 == 6 { 40_000 } else { 10 })
}

/// Sends five batches at a time, starting with the first that was not acknowledged.
async fn produce(
    address: SocketAddr,
    partition: usize,
    until: usize,
    promises: &RefCell<Promises>,
) -> Option<()> {
    let (topic, id) = (promises.borrow().topic.clone()?, promises.borrow().producer_ids[0]);
    let mut client = Client::try_connect(address).await?;
    let acknowledged = || promises.borrow().acknowledged[partition];
    while acknowledged() < until {
        let numbers = acknowledged()..until.min(acknowledged() + 5);
        for number in numbers.clone() {
            let builder = BatchBuilder::default().sent_by(Producer {
                id: ProducerId(id),
                epoch: 0,
                base_sequence: number as i32,
            });
            client
                .send(frame(
                    &topic
                        .produce(-1, [(partition as i32, batch_from(builder, &[&value(number)]))]),
                    13,
                    0,
                ))
                .await;
        }
        for number in numbers {
            let answer = client
                .receive::<ProduceRequest>(13)
                .await?
                .1
                .responses
                .remove(0)
                .partition_responses
                .remove(0);
            assert_eq!((error(answer.error_code), answer.base_offset), (None, number as i64));
            promises.borrow_mut().acknowledged[partition] = number + 1;
        }
    }
    Some(())
}

/// Deletes the fleeting topic if it exists, creates it again, and writes its id to it.
async fn churn(address: SocketAddr, promises: &RefCell<Promises>) -> Option<()> {
    let mut client = Client::try_connect(address).await?;
    let mark_all = |gone| {
        promises
            .borrow_mut()
            .fleeting
            .iter_mut()
            .filter(|(_, state)| *state != Some(true))
            .for_each(|(_, state)| *state = gone)
    };
    for _ in 0..2 {
        mark_all(None);
        client
            .try_call(
                &DeleteTopicsRequest::default().with_topic_names(vec![text("fleeting").into()]),
                5,
            )
            .await?;
        mark_all(Some(true));
        let created = client.try_create(new_topic("fleeting", 1, &[])).await?;
        let topic = Topic { name: created.name, id: created.topic_id };
        let response =
            client.try_call(&topic.produce(-1, [(0, batch(&[&topic.id.to_string()]))]), 13).await?;
        assert_eq!(response.responses[0].partition_responses[0].base_offset, 0);
        promises.borrow_mut().fleeting.push((topic.id, Some(false)));
    }
    Some(())
}

/// Works until each partition has `until` records, or the node dies.
async fn work(
    machine: &Machine,
    shards: usize,
    until: usize,
    promises: &RefCell<Promises>,
) -> Option<SocketAddr> {
    let address =
        start(machine, settings(shards, &[("log.flush.offset.checkpoint.interval.ms", "20")]))
            .await?;
    let mut client = Client::try_connect(address).await?;
    let id = client.try_producer_id().await?;
    assert!(!promises.borrow().producer_ids.contains(&id), "producer id {id} was given twice");
    promises.borrow_mut().producer_ids.push(id);
    if promises.borrow().topic.is_none() {
        let created = client.try_create(new_topic(&fresh_name(), 3, &[])).await?;
        promises.borrow_mut().topic = Some(Topic { name: created.name, id: created.topic_id });
    }
    let (produced, churned) = join(
        join_all((0..3).map(|partition| produce(address, partition, until, promises))),
        churn(address, promises),
    )
    .await;
    produced.into_iter().chain([churned]).collect::<Option<()>>().map(|()| address)
}

async fn verify(machine: &Machine, shards: usize, promises: &RefCell<Promises>) {
    let mut client = restart(machine, shards).await;
    let (topic, acknowledged, fleeting) = {
        let promises = promises.borrow();
        (promises.topic.clone(), promises.acknowledged, promises.fleeting.clone())
    };
    for (partition, acknowledged) in acknowledged.into_iter().enumerate() {
        let Some(topic) = &topic else { break };
        let values = client.values(topic, partition as i32).await;
        assert!(
            values.len() >= acknowledged,
            "partition {partition} has {} of {acknowledged}",
            values.len()
        );
        assert!(
            values.iter().cloned().eq((0..values.len()).map(value)),
            "records are doubled or out of order"
        );
    }
    let listed = client.call(&MetadataRequest::default().with_topics(None), 13).await.topics;
    for (id, is_gone) in fleeting {
        let is_listed = listed.iter().any(|topic| topic.topic_id == id);
        assert_ne!(Some(is_listed), is_gone);
        if is_listed {
            assert_eq!(
                client.values(&Topic { name: text("fleeting").into(), id }, 0).await,
                [id.to_string()]
            );
        }
    }
    machine.kill();
}

/// Cuts the power at each of `cuts` in turn, and returns how many changes preceded the first.
async fn survive(world: World, cuts: Vec<u64>) -> u64 {
    let (machine, promises, mut rng) = (world.add_machine(), RefCell::default(), world.rng());
    let mut changes = None;
    for (life, cut) in (1..).zip(cuts) {
        machine.cut_power_at_disk_change(Some(cut));
        work(&machine, rng.usize(1..5), 15 * life, &promises).await;
        changes.get_or_insert(machine.disk_changes());
        machine.cut_power_at_disk_change(None);
        if rng.bool() {
            machine.cut_power()
        } else {
            machine.kill()
        }
        if rng.bool() {
            verify(&machine, rng.usize(1..5), &promises).await;
        }
    }
    let until = promises.borrow().acknowledged.into_iter().max().unwrap() + 6;
    work(&machine, rng.usize(1..5), until, &promises).await.expect("nothing stops the last life");
    machine.cut_power();
    verify(&machine, 2, &promises).await;
    changes.unwrap()
}

#[test]
fn nothing_acknowledged_is_lost_to_a_power_cut_between_any_two_disk_operations() {
    for seed in seeds(1) {
        let run = |cut| sim::run(seed, move |world| survive(world, vec![cut]));
        (0..run(u64::MAX)).for_each(|cut| assert_eq!(run(cut), cut));
    }
}

#[test]
fn nothing_acknowledged_is_lost_or_doubled_through_crashes_and_changing_shard_counts() {
    for seed in seeds(60) {
        sim::run(seed, async |world| {
            let mut rng = world.rng();
            survive(world, (0..5).map(|_| rng.u64(..400)).collect()).await
        });
    }
}

#[test]
fn the_weaker_promises_hold_through_a_kill_and_a_new_epoch_shows_what_a_power_cut_took() {
    let mut lost_some = false;
    for seed in 0..12 {
        lost_some |= sim::run(seed, async move |world| {
            let machine = world.add_machine();
            let mut client = restart(&machine, 2).await;
            let (acks, durability) = [(1, "disk"), (-1, "page-cache")][seed as usize % 2];
            let topic = client.create(1, &[("ack.durability", durability)]).await;
            client.call(&topic.produce(acks, [(0, batch(&["survives a kill"]))]), 13).await;
            let mut client = restart(&machine, 2).await;
            assert_eq!(client.values(&topic, 0).await.len(), 1);
            client.call(&topic.produce(acks, [(0, batch(&["may be lost"]))]), 13).await;

            machine.cut_power();
            let mut client = restart(&machine, 2).await;
            let kept = client.values(&topic, 0).await.len() as i64;
            client.produce(&topic, 0, batch(&["takes its place"])).await;
            // Each start takes two epochs: one in which the node is fenced, and one in which it leads.
            assert_eq!(end_of_epoch(&mut client, &topic, 2, 4).await.1, kept);
            let mut stale = topic.fetch(&[(0, 0)]);
            stale.topics[0].partitions[0].current_leader_epoch = 2;
            assert_eq!(error(client.fetch(&stale).await[0].error_code), Some(FencedLeaderEpoch));
            kept < 2
        });
    }
    assert!(lost_some);
}

#[test]
fn a_clean_stop_answers_a_waiting_poll_and_syncs_everything() {
    sim::run(1, async |world| {
        let machine = world.add_machine();
        let (stop, stopped) = oneshot::channel::<()>();
        let (address, ended) =
            start_until(&machine, settings(3, &[]), async { drop(stopped.await) }).await;
        let mut client = Client::connect(address.unwrap()).await;
        let topic = client.create(1, &[]).await;
        client.call(&topic.produce(1, [(0, batch(&["unsynced"]))]), 13).await;

        let stopping = async {
            sleep(Duration::from_secs(1)).await;
            drop(stop);
            ended.await
        };
        let (fetched, ended) =
            join(client.fetch(&topic.fetch(&[(0, 1)]).with_max_wait_ms(30_000)), stopping).await;
        assert_eq!((fetched[0].error_code, ended), (0, Some(Ok(()))));
        machine.cut_power();
        assert_eq!(restart(&machine, 1).await.values(&topic, 0).await, ["unsynced"]);
    });
}

#[test]
fn a_failed_sync_stops_the_node_and_is_never_acknowledged() {
    sim::run(1, async |world| {
        let machine = world.add_machine();
        let (address, ended) =
            start_until(&machine, settings(2, &[]), std::future::pending()).await;
        let mut client = Client::connect(address.unwrap()).await;
        let topic = client.create(1, &[]).await;
        client.produce(&topic, 0, batch(&["before"])).await;
        sleep(Duration::from_secs(1)).await;
        client.produce(&topic, 0, batch(&["through the journal"])).await;
        sleep(Duration::from_secs(1)).await;

        machine.fail_sync(0);
        let response = client.try_call(&topic.produce(-1, [(0, batch(&["x"]))]), 13).await;
        assert!(response.is_none_or(|response| {
            error(response.responses[0].partition_responses[0].error_code)
                .is_some_and(|error| error.is_retriable())
        }));
        assert!(ended.await.unwrap().unwrap_err().starts_with("cannot sync"));
    });
}

/// Leaves a partition whose recovery has to write and sync: its topic id is gone, and its tail torn.
async fn kill_and_tear(machine: &Machine) -> Topic {
    let mut client = restart(machine, 1).await;
    let topic = client.create(1, &[]).await;
    client.produce(&topic, 0, batch(&["before"])).await;
    restart(machine, 1).await.values(&topic, 0).await;
    sleep(Duration::from_secs(61)).await;
    machine.kill();
    let (disk, directory) = (machine.disk(), Path::new("data").join(format!("{}-0", *topic.name)));
    let segment = disk.open(&directory.join(format!("{:020}.log", 0)), Open::Existing).unwrap();
    segment.blocking_write(segment.blocking_size_bytes().unwrap(), "torn".into()).unwrap();
    disk.remove_file(&directory.join("partition.metadata")).unwrap();
    topic
}

#[test]
fn a_sync_that_fails_in_a_recovery_stops_the_node_and_leaves_no_partition_offline() {
    for count in 0..20 {
        sim::run(count, async move |world| {
            let machine = world.add_machine();
            let topic = kill_and_tear(&machine).await;
            machine.fail_sync(count);
            let (address, _) =
                start_until(&machine, settings(1, &[]), std::future::pending()).await;
            machine.mend();
            sleep(Duration::from_secs(1)).await;
            let running = async { Client::try_connect(address?).await };
            let mut client = match running.await {
                Some(client) => client,
                None => restart(&machine, 1).await,
            };
            assert_eq!(
                records(&client.fetch(&topic.fetch(&[(0, 0)]).with_max_wait_ms(1000)).await[0]),
                [(0, "before".into())]
            );
        });
    }
}

#[test]
fn a_partition_that_a_full_disk_kept_from_opening_is_served_once_there_is_room() {
    sim::run(1, async |world| {
        let machine = world.add_machine();
        let topic = kill_and_tear(&machine).await;
        machine.set_disk_full(true);
        let mut client = restart(&machine, 1).await;
        assert_eq!(
            error(client.fetch(&topic.fetch(&[(0, 0)])).await[0].error_code),
            Some(KafkaStorageError)
        );
        machine.set_disk_full(false);
        sleep(Duration::from_secs(2)).await;
        assert_eq!(client.values(&topic, 0).await, ["before"]);
    });
}

#[test]
fn on_a_full_disk_a_node_refuses_writes_and_still_reads_restarts_and_deletes() {
    sim::run(1, async |world| {
        let machine = world.add_machine();
        let mut client = restart(&machine, 2).await;
        let (kept, deleted) = (client.create(1, &[]).await, client.create(1, &[]).await);
        for topic in [&kept, &deleted] {
            client.produce(topic, 0, batch(&["before"])).await;
        }

        machine.set_disk_full(true);
        assert_eq!(
            error(client.produce(&kept, 0, batch(&["refused"])).await.error_code),
            Some(KafkaStorageError)
        );
        let mut client = restart(&machine, 2).await;
        assert_eq!(client.values(&kept, 0).await, ["before"]);
        let request = DeleteTopicsRequest::default().with_topic_names(vec![deleted.name.clone()]);
        assert_eq!(client.call(&request, 5).await.responses[0].error_code, 0);
        sleep(Duration::from_secs(1)).await;
        assert!(
            !machine
                .disk()
                .list(Path::new("data"))
                .unwrap()
                .iter()
                .any(|entry| entry.name.starts_with(&**deleted.name))
        );

        machine.set_disk_full(false);
        assert_eq!(client.produce(&kept, 0, batch(&["after"])).await.base_offset, 1);
    });
}

#[test]
fn a_damaged_partition_is_offline_while_the_rest_are_served_and_can_be_deleted() {
    sim::run(1, async |world| {
        let machine = world.add_machine();
        let mut client = restart(&machine, 2).await;
        let topic = client.create(2, &[]).await;
        client
            .call(&topic.produce(-1, [(0, batch(&["damaged"])), (1, batch(&["intact"]))]), 13)
            .await;
        sleep(Duration::from_secs(120)).await;
        let path = format!("data/{}-0/{:020}.log", &*topic.name, 0);
        machine
            .disk()
            .open(Path::new(&path), Open::Existing)
            .unwrap()
            .blocking_write(70, "?".into())
            .unwrap();

        let mut client = restart(&machine, 2).await;
        assert_eq!(
            error(client.fetch(&topic.fetch(&[(0, 0)])).await[0].error_code),
            Some(KafkaStorageError)
        );
        assert_eq!(
            error(client.produce(&topic, 0, batch(&["x"])).await.error_code),
            Some(KafkaStorageError)
        );
        assert_eq!(client.values(&topic, 1).await, ["intact"]);

        client
            .call(&DeleteTopicsRequest::default().with_topic_names(vec![topic.name.clone()]), 5)
            .await;
        let again = Topic {
            id: client.try_create(new_topic(&topic.name, 2, &[])).await.unwrap().topic_id,
            ..topic
        };
        client.produce(&again, 0, batch(&["a"])).await;
        assert_eq!(
            machine.disk().read(Path::new(&path), 1000).unwrap().unwrap().len(),
            batch(&["a"]).len()
        );
    });
}

#[test]
fn partitions_are_never_deleted_for_want_of_metadata() {
    sim::run(1, async |world| {
        let machine = world.add_machine();
        let mut client = restart(&machine, 1).await;
        let topic = client.create(1, &[]).await;
        client.produce(&topic, 0, batch(&["precious"])).await;
        machine.kill();

        machine.disk().rename(Path::new("data/quorum"), Path::new("data/mislaid")).unwrap();
        let refusal =
            start_until(&machine, settings(1, &[]), async {}).await.1.await.unwrap().unwrap_err();
        assert!(refusal.contains("has lost the metadata"), "{refusal}");
        machine.disk().rename(Path::new("data/mislaid"), Path::new("data/quorum")).unwrap();
        assert_eq!(restart(&machine, 1).await.values(&topic, 0).await, ["precious"]);
    });
}

#[test]
fn a_directory_that_no_topic_claims_is_kept_but_never_adopted() {
    sim::run(1, async |world| {
        let machine = world.add_machine();
        restart(&machine, 1).await;
        let backup = machine.disk().read(Path::new("data/quorum/log"), 1 << 20).unwrap().unwrap();
        let mut client = restart(&machine, 1).await;
        let topic = client.create(2, &[]).await;
        for partition in [0, 0, 1, 1] {
            client.call(&topic.produce(1, [(partition, batch(&["old"]))]), 13).await;
        }
        machine.kill();
        // The metadata has never heard of the topic, and one partition has lost its id.
        machine.disk().replace(Path::new("data/quorum/log"), backup).unwrap();
        machine
            .disk()
            .remove_file(Path::new(&format!("data/{}-1/partition.metadata", &*topic.name)))
            .unwrap();

        let mut client = restart(&machine, 1).await;
        let again = Topic {
            id: client.try_create(new_topic(&topic.name, 2, &[])).await.unwrap().topic_id,
            ..topic
        };
        client
            .call(&again.produce(-1, [0, 1].map(|partition| (partition, batch(&["new"])))), 13)
            .await;
        let mut client = restart(&machine, 1).await;
        for partition in [0, 1] {
            assert_eq!(client.values(&again, partition).await, ["new"]);
            assert!(
                machine
                    .disk()
                    .list(Path::new(&format!("data/{}-{partition}.1.stray", &*again.name)))
                    .is_ok()
            );
        }
    });
}
