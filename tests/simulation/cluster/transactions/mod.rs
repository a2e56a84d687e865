//! A bank whose tellers move money between accounts, while copiers consume, transform and produce
//! each entry. All of them crash, pause and are fenced, and their requests are delayed and repeated.

mod audit;
mod clerks;
mod session;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use ringwater::controller::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use ringwater::record::LeaderEpoch;
use ringwater::runtime::{Task, spawn};

use self::clerks::Job;
use self::session::Session;
use super::{Cluster, Seen};
use crate::keyed::Change;
use crate::wire::client::*;

/// Each is a partition of the entries, and of their copies.
const ACCOUNTS: i32 = 3;
const TELLERS: usize = 3;

/// So that most of what is read has been compacted, and has lost its markers.
const BRISK_COMPACTION: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("segment.ms", "100"),
    ("delete.retention.ms", "100"),
    ("min.cleanable.dirty.ratio", "0.1"),
];

pub struct Bank {
    books: Rc<Books>,
    internal: [Topic; 2],
    staff: Vec<Task<()>>,
}

/// All that the clients know.
struct Books {
    nodes: Vec<SocketAddr>,
    seen: Arc<Mutex<Seen>>,
    /// `transfer=amount`.
    entries: Topic,
    copies: Topic,
    /// One compacted partition, of `key=transfer`.
    latest: Topic,
    /// Clients misbehave only meanwhile.
    is_stormy: Cell<bool>,
    transfers: RefCell<Vec<Transfer>>,
    /// By account: where its copier last found nothing more to do.
    copied: RefCell<BTreeMap<i32, i64>>,
    /// By account.
    sightings: RefCell<BTreeMap<i32, Sightings>>,
    /// Rivals, and requests that are yet to be sent.
    stragglers: RefCell<Vec<Task<()>>>,
}

#[derive(Debug, Default)]
struct Transfer {
    fate: Fate,
    entry_count: usize,
    /// Its record among the latest, once that is acknowledged.
    latest: Option<Change>,
}

/// As far as its teller knows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Fate {
    #[default]
    NotCommitted,
    InDoubt,
    Committed,
}

/// What a reader of one account has been shown so far.
#[derive(Default)]
struct Sightings {
    position: i64,
    entries: Vec<Change>,
    /// Each last stable offset, with the high watermark that came with it, and the leader epoch by then.
    marks: BTreeSet<(i64, i64, LeaderEpoch)>,
}

impl Bank {
    pub async fn open(cluster: &Cluster) -> Self {
        let mut client = cluster.client(1).await;
        let mut create = async |name, partitions, settings| {
            let created = client.try_create(new_topic(name, partitions, settings)).await.unwrap();
            assert_eq!(error(created.error_code), None);
            Topic { name: created.name, id: created.topic_id }
        };
        let internal = [
            create(OFFSETS_TOPIC, 1, &BRISK_COMPACTION[..]).await,
            create(TRANSACTIONS_TOPIC, 2, &BRISK_COMPACTION).await,
        ];
        let books = Rc::new(Books {
            nodes: cluster.nodes().map(|node| cluster.address(node)).collect(),
            seen: cluster.seen.clone(),
            entries: create("entries", ACCOUNTS, &[("segment.ms", "200")]).await,
            copies: create("copies", ACCOUNTS, &[]).await,
            latest: create("latest", 1, &BRISK_COMPACTION).await,
            is_stormy: Cell::new(false),
            transfers: RefCell::default(),
            copied: RefCell::default(),
            sightings: RefCell::default(),
            stragglers: RefCell::default(),
        });
        cluster.until_all_in_sync().await;
        Self { books, internal, staff: Vec::new() }
    }

    pub fn start(&mut self, cluster: &Cluster) {
        self.books.is_stormy.set(true);
        self.staff.extend(
            self.employ(
                cluster,
                (0..TELLERS).map(Job::Teller).chain((0..ACCOUNTS).map(Job::Copier)),
            ),
        );
        let watch = |account| {
            spawn(Session::new(&self.books, "reader", cluster.world.rng()).keep_watching(account))
        };
        self.staff.extend((0..ACCOUNTS).map(watch));
    }

    /// Whatever they have begun stays open.
    pub fn stop(&mut self) {
        self.books.is_stormy.set(false);
        self.staff.clear();
        self.books.stragglers.take();
    }

    pub fn committed_count(&self) -> usize {
        self.books.transfers.borrow().iter().filter(|it| it.fate == Fate::Committed).count()
    }

    pub fn any_topic(&self, cluster: &Cluster) -> &Topic {
        cluster.world.rng().choice(self.topics()).unwrap()
    }

    fn topics(&self) -> [&Topic; 5] {
        let Books { entries, copies, latest, .. } = &*self.books;
        [entries, copies, latest, &self.internal[0], &self.internal[1]]
    }

    fn employ(&self, cluster: &Cluster, jobs: impl Iterator<Item = Job>) -> Vec<Task<()>> {
        jobs.map(|job| spawn(job.keep_doing(self.books.clone(), cluster.world.rng()))).collect()
    }
}
