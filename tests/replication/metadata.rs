//! The shipped controller. Each image is kept once, and each decision is made once, so that a world
//! holds only pointers to them.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::{LazyLock, Mutex};

use ringwater::config::HostPort;
use ringwater::controller::{Broker, Command, Election, Image, NewTopic, Placement, Record};
use ringwater::replication::{BrokerEpoch, PartitionState, Petition};
use ringwater::storage::{Id, PartitionKey, TopicId, TopicName};
use ringwater::zab::{NodeId, State};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::node::{Life, NAMES, Name, id};

const KEY: PartitionKey = PartitionKey { topic: TopicId(Id(uuid::Uuid::from_u128(1))), index: 0 };

static IMAGES: LazyLock<Mutex<HashMap<Vec<Record>, Metadata>>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Disk,
    PageCache,
}

/// A [`Command`], in short. It names the broker epoch that is current.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    Register { name: Name, life: Life, disk: u8, was_clean: bool },
    Unfence(Name),
    Fence(Name),
    Retire(Name),
    Petition(Name, Life, Petition),
    Prefer,
}

#[derive(Clone, Copy)]
pub struct Metadata(&'static Interned);

pub struct Interned {
    pub partition: PartitionState,
    pub brokers: [Standing; 3],
    image: Image,
    hash: u64,
    successors: Mutex<FxHashMap<Order, Metadata>>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Standing {
    pub epoch: BrokerEpoch,
    pub life: Life,
    pub disk: u8,
    pub is_fenced: bool,
    pub is_leaving: bool,
}

impl Metadata {
    /// All are in sync, and the first leads.
    pub fn new(topic: Topic) -> Self {
        let durability = if topic == Topic::Disk { "disk" } else { "page-cache" };
        let create = Command::CreateTopic(NewTopic {
            id: KEY.topic,
            name: TopicName::new("orders").unwrap(),
            placement: Placement::Assigned(vec![NAMES.map(id).into_iter().collect()]),
            overrides: [("ack.durability".into(), durability.into())].into(),
            validate_only: false,
            voters: Vec::new(),
        });
        let start = |name| {
            let unfence = Command::UnfenceBroker(id(name), BrokerEpoch(0));
            [Command::RegisterBroker(broker(name, 0, 0), None), unfence]
        };
        Self::decide(&Image::default(), NAMES.into_iter().flat_map(start).chain([create]).collect())
    }

    pub fn after(self, order: Order) -> Self {
        let mut successors = self.0.successors.lock().unwrap();
        let decide = |order: &Order| Self::decide(&self.image, vec![self.command(order.clone())]);
        *successors.entry(order).or_insert_with_key(decide)
    }

    /// The life of a node that is not fenced.
    pub fn peer(self, name: Name) -> Option<Life> {
        Some(self.brokers[name]).filter(|it| !it.is_fenced).map(|it| it.life)
    }

    /// The broker epoch of a node that may join the ISR.
    pub fn life_of(self, node: NodeId) -> Option<BrokerEpoch> {
        let standing = self.brokers[node.0 as usize];
        (!standing.is_fenced && !standing.is_leaving).then_some(standing.epoch)
    }

    fn command(self, order: Order) -> Command {
        let epoch = |name: Name| self.brokers[name].epoch;
        match order {
            Order::Register { name, life, disk, was_clean } => {
                Command::RegisterBroker(broker(name, life, disk), was_clean.then(|| epoch(name)))
            }
            Order::Unfence(name) => Command::UnfenceBroker(id(name), epoch(name)),
            Order::Fence(name) => Command::FenceBroker(id(name), epoch(name)),
            Order::Retire(name) => Command::RetireBroker(id(name), epoch(name)),
            Order::Petition(name, life, petition) => {
                Command::Petition(id(name), numbered(life), KEY, petition)
            }
            Order::Prefer => Command::Elect(KEY, Election::Preferred),
        }
    }

    fn decide(image: &Image, commands: Vec<Command>) -> Self {
        let (records, mut image) = (image.decide(commands).0, image.clone());
        image.replay(&records.unwrap_or_default());
        *IMAGES.lock().unwrap().entry(image.snapshot()).or_insert_with_key(|snapshot| {
            let standing = |name| {
                let Broker { epoch, incarnation, directory, is_fenced, is_leaving, .. } =
                    image.brokers[&id(name)];
                let (life, disk) = (incarnation.0.as_u128() as u8, directory.0.as_u128() as u8);
                Standing { epoch, life, disk, is_fenced, is_leaving }
            };
            Self(Box::leak(Box::new(Interned {
                partition: image.partition(KEY).expect("it is never deleted").clone(),
                brokers: NAMES.map(standing),
                hash: FxBuildHasher.hash_one(snapshot),
                successors: Mutex::default(),
                image,
            })))
        })
    }
}

fn broker(name: Name, life: Life, disk: u8) -> Broker {
    Broker {
        id: id(name),
        epoch: BrokerEpoch(0),
        incarnation: numbered(life),
        directory: numbered(disk),
        address: HostPort { host: "localhost".into(), port: 9092 },
        peer_address: None,
        rack: None,
        topic_defaults: Default::default(),
        is_fenced: true,
        is_leaving: false,
    }
}

fn numbered(number: u8) -> Id {
    Id(uuid::Uuid::from_u128(number.into()))
}

impl Deref for Metadata {
    type Target = Interned;

    fn deref(&self) -> &Interned {
        self.0
    }
}

impl PartialEq for Metadata {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Hash for Metadata {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.0.hash);
    }
}

impl std::fmt::Debug for Metadata {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.partition.fmt(formatter)
    }
}
