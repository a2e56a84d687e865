//! Groups whose members crash, pause, leave and come back, and what they have been promised.

mod classic;
mod member;
mod stories;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::GroupId;
use ringwater::controller::OFFSETS_TOPIC;
use ringwater::runtime::{Instant, Task, now, spawn};

use self::member::{Member, Speaks};
use super::Cluster;
use crate::wire::client::*;

const PARTITIONS: i32 = 7;
const SESSION: Duration = Duration::from_millis(700);

pub const SETTINGS: [(&str, &str); 7] = [
    ("group.min.session.timeout.ms", "100"),
    ("group.initial.rebalance.delay.ms", "20"),
    ("group.consumer.min.session.timeout.ms", "100"),
    ("group.consumer.session.timeout.ms", "700"),
    ("group.consumer.min.heartbeat.interval.ms", "10"),
    ("group.consumer.heartbeat.interval.ms", "100"),
    ("offsets.commit.timeout.ms", "300"),
];

/// So that coordinators mostly load what has been compacted, and has lost its tombstones.
const BRISK_COMPACTION: [(&str, &str); 3] =
    [("segment.ms", "100"), ("delete.retention.ms", "200"), ("min.cleanable.dirty.ratio", "0.1")];

#[derive(Clone, Copy, Debug)]
struct Kind {
    /// Each life of a member draws one.
    protocols: &'static [Speaks],
    is_static: bool,
}

#[rustfmt::skip]
const KINDS: [Kind; 8] = [
    Kind { protocols: &[Speaks::Eager], is_static: false },
    Kind { protocols: &[Speaks::Eager], is_static: true },
    Kind { protocols: &[Speaks::Cooperative], is_static: false },
    Kind { protocols: &[Speaks::Kip848], is_static: false },
    Kind { protocols: &[Speaks::Kip848], is_static: true },
    Kind { protocols: &[Speaks::Eager, Speaks::Kip848], is_static: false },
    Kind { protocols: &[Speaks::Eager, Speaks::Kip848], is_static: true },
    Kind { protocols: &[Speaks::Cooperative, Speaks::Kip848], is_static: false },
];

pub struct Groups {
    pub offsets: Topic,
    ledgers: Vec<Rc<Ledger>>,
    _members: Vec<Task<()>>,
}

/// All that is known of one group. A *seat* is a process, whose lives are members.
struct Ledger {
    id: GroupId,
    kind: Kind,
    topic: Topic,
    nodes: Vec<SocketAddr>,
    /// Members misbehave only meanwhile.
    is_stormy: Cell<bool>,
    /// What each seat believes that it owns, and when any of that last changed.
    holdings: RefCell<Vec<BTreeSet<i32>>>,
    changed_at: Cell<Instant>,
    /// The seat that was given each partition in each generation.
    owners: RefCell<BTreeMap<(i32, i32), usize>>,
    commits: RefCell<BTreeMap<i32, Commits>>,
    /// Offsets and tenures are numbered from it, so a later one is always greater.
    counter: Cell<i64>,
}

/// Those of one partition.
#[derive(Default)]
struct Commits {
    /// In the order of their answers.
    confirmed: Vec<Confirmed>,
    /// They have had no answer that says what became of them, so they may land at any time.
    in_doubt: BTreeSet<i64>,
}

#[derive(Clone, Copy, Debug)]
struct Confirmed {
    offset: i64,
    /// A time for which one member has believed, without a break, that it owns the partition.
    tenure: i64,
    sent: Instant,
    answered: Instant,
}

impl Groups {
    /// Three groups of three or four seats.
    pub async fn start(cluster: &Cluster) -> Self {
        let mut kinds = KINDS;
        cluster.world.rng().shuffle(&mut kinds);
        Self::of(cluster, &kinds[..3]).await
    }

    async fn of(cluster: &Cluster, kinds: &[Kind]) -> Self {
        let mut client = cluster.client(1).await;
        let mut create = async |topic| {
            let created = client.try_create(topic).await.unwrap();
            assert_eq!(error(created.error_code), None);
            Topic { name: created.name, id: created.topic_id }
        };
        let offsets = create(new_topic(OFFSETS_TOPIC, 2, &BRISK_COMPACTION)).await;
        let topic = create(
            new_topic("events", PARTITIONS, &[])
                .with_replication_factor(2.min(cluster.seats.len() as i16)),
        )
        .await;
        cluster.until_all_in_sync().await;

        let (mut ledgers, mut _members) = (Vec::new(), Vec::new());
        for (number, &kind) in kinds.iter().enumerate() {
            let seats = cluster.world.rng().usize(3..=4);
            let ledger = Rc::new(Ledger {
                id: text(&format!("group-{number}")).into(),
                kind,
                topic: topic.clone(),
                nodes: cluster.nodes().map(|node| cluster.address(node)).collect(),
                is_stormy: Cell::new(false),
                holdings: vec![BTreeSet::new(); seats].into(),
                changed_at: Cell::new(now()),
                owners: RefCell::default(),
                commits: RefCell::default(),
                counter: Cell::new(0),
            });
            tracing::info!("{} is {kind:?}", *ledger.id);
            _members.extend(
                (0..seats).map(|seat| {
                    spawn(Member::keep_living(ledger.clone(), seat, cluster.world.rng()))
                }),
            );
            ledgers.push(ledger);
        }
        Self { offsets, ledgers, _members }
    }

    pub fn set_stormy(&self, is_stormy: bool) {
        self.ledgers.iter().for_each(|ledger| ledger.is_stormy.set(is_stormy));
    }

    pub fn confirmed_count(&self) -> usize {
        let count = |it: &Rc<Ledger>| {
            it.commits.borrow().values().map(|it| it.confirmed.len()).sum::<usize>()
        };
        self.ledgers.iter().map(count).sum()
    }

    /// Waits until every group has settled, and then reads each one's offsets.
    pub async fn verify(&self, cluster: &Cluster) {
        let calm_since = now();
        for ledger in &self.ledgers {
            let what = format!("{} has settled, which is {:?}", *ledger.id, ledger.kind);
            cluster.until(&what, || ledger.has_settled(calm_since)).await;
            let mut reader = Member::new(ledger.clone(), 0, cluster.world.rng());
            while reader.fetch_offsets((0..PARTITIONS).collect()).await.is_none() {}
            reader.check_fetched();
        }
    }
}

impl Ledger {
    fn next_number(&self) -> i64 {
        self.counter.replace(self.counter.get() + 1)
    }

    /// Every partition has one owner, who commits, and nothing has moved for over a session.
    fn has_settled(&self, calm_since: Instant) -> bool {
        let (holdings, since) = (self.holdings.borrow(), self.changed_at.get().max(calm_since));
        let sizes = || holdings.iter().map(BTreeSet::len);
        let is_fair = sizes().sum::<usize>() == PARTITIONS as usize
            && sizes().max() <= sizes().min().map(|it| it + 1);
        let is_consumed = |partition| {
            let last =
                self.commits.borrow().get(&partition).and_then(|it| it.confirmed.last().copied());
            holdings.iter().any(|it| it.contains(&partition))
                && last.is_some_and(|it| it.sent > since + SESSION)
        };
        is_fair && (0..PARTITIONS).all(is_consumed)
    }

    fn note_holding(&self, seat: usize, partitions: BTreeSet<i32>) {
        tracing::debug!("seat {seat} of {} holds {partitions:?} at {:?}", *self.id, now());
        if std::mem::replace(&mut self.holdings.borrow_mut()[seat], partitions.clone())
            != partitions
        {
            self.changed_at.set(now());
        }
    }

    /// A group that empties, and then changes its protocol, counts its generations anew.
    fn note_assignment(&self, seat: usize, generation: i32, partitions: &BTreeSet<i32>) {
        for &partition in partitions.iter().filter(|_| self.kind.protocols.len() == 1) {
            let owner = *self.owners.borrow_mut().entry((generation, partition)).or_insert(seat);
            assert_eq!(
                owner, seat,
                "{} gives partition {partition} to two in generation {generation}",
                *self.id
            );
        }
    }

    /// Once a later owner has committed, the coordinator must refuse the earlier one.
    fn note_confirmed(&self, partition: i32, commit: Confirmed) {
        let mut commits = self.commits.borrow_mut();
        let Commits { confirmed, in_doubt } = commits.entry(partition).or_default();
        let mut since = confirmed.iter().skip_while(|it| it.tenure != commit.tenure);
        if let Some(first) = since.next() {
            let is_between =
                |it: &&Confirmed| it.sent > first.answered && it.answered < commit.sent;
            let rival = since.filter(|it| it.tenure != commit.tenure).find(is_between);
            assert!(
                rival.is_none(),
                "partition {partition} of {} has two owners: {commit:?}, {rival:?}",
                *self.id
            );
        }
        in_doubt.remove(&commit.offset);
        confirmed.push(commit);
    }

    /// For an offset that was asked for at `asked`.
    fn check_fetched(&self, partition: i32, offset: i64, asked: Instant) {
        let mut commits = self.commits.borrow_mut();
        let Commits { confirmed, in_doubt } = commits.entry(partition).or_default();
        let fetched = confirmed.iter().find(|it| it.offset == offset);
        assert!(
            offset == -1 || fetched.is_some() || in_doubt.contains(&offset),
            "nobody committed {offset}"
        );
        let is_later =
            |it: &&Confirmed| fetched.map_or(offset == -1, |fetched| it.sent > fetched.answered);
        let lost = confirmed.iter().filter(|it| it.answered < asked).find(is_later);
        assert!(
            lost.is_none(),
            "{} is back at {offset} in partition {partition}, and has lost {lost:?}",
            *self.id
        );
    }
}
