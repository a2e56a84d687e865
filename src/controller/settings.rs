//! Decisions about settings that are changed while the cluster runs.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::decide::Decision;
use super::election::SETTINGS;
use super::internal::with_fixed_settings;
use super::{Image, Outcome, Record, Refusal};
use crate::config::{
    ConfigError, GroupBounds, Layers, NodeConfig, Overrides, Scope, Source, TopicConfig, items,
};
use crate::storage::PartitionKey;
use crate::zab::NodeId;

/// For a name and its value together. A list may have as much as a string of Kafka's protocol.
const MAX_SETTING_BYTES: usize = 128;
const MAX_LIST_BYTES: usize = i16::MAX as usize;

pub(super) const MAX_CONFIGURED_GROUPS: usize = 10_000;
pub(super) const MAX_GROUP_ID_BYTES: usize = 1024;

/// All of its edits are made, or none.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reconfiguration {
    pub resource: Resource,
    pub edits: Vec<(String, Edit)>,
    /// The settings that the edits do not name go back to their defaults.
    pub replaces: bool,
    pub validate_only: bool,
    /// Those of the node that was asked.
    pub bounds: GroupBounds,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Resource {
    Topic(String),
    /// Without a node, all of them.
    Node(Option<NodeId>),
    Group(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Edit {
    Set(String),
    Delete,
    /// Items of a list, with commas between them.
    Append(String),
    Subtract(String),
}

impl Image {
    pub(super) fn configure(&self, change: Reconfiguration) -> Decision {
        let records = match &change.resource {
            Resource::Topic(name) => self.configure_topic(name, &change)?,
            Resource::Node(node) => self.configure_node(*node, &change)?,
            Resource::Group(id) => self.configure_group(id, &change)?,
        };
        Ok((if change.validate_only { Vec::new() } else { records }, Outcome::Done))
    }

    fn configure_topic(
        &self,
        name: &str,
        change: &Reconfiguration,
    ) -> Result<Vec<Record>, Refusal> {
        let topic = self.topic_named(name).ok_or(Refusal::UnknownName)?;
        let overrides = change.applied_to(Scope::Topic, Some(&topic.overrides))?;
        let overrides = with_fixed_settings(name, overrides)?;
        self.check_topic_settings(&overrides)?;
        if change.validate_only {
            return Ok(Vec::new());
        }
        let (configured, mut after) = (Record::TopicConfigured(topic.id, overrides), self.clone());
        after.apply(&configured);
        let keys =
            (0..topic.partitions.len() as u32).map(|index| PartitionKey { topic: topic.id, index });
        Ok([configured]
            .into_iter()
            .chain(keys.filter_map(|key| after.revise(key, |_| ())))
            .collect())
    }

    fn configure_node(
        &self,
        node: Option<NodeId>,
        change: &Reconfiguration,
    ) -> Result<Vec<Record>, Refusal> {
        if let Some(unknown) = node.filter(|node| !self.brokers.contains_key(node)) {
            return Err(Refusal::NodeSetting(Refusal::UnknownBroker(unknown).to_string()));
        }
        let overrides = change.applied_to(Scope::Node, self.node_overrides.get(&node))?;
        check_sizes(Scope::Node, &overrides)?;
        let mut config = NodeConfig::default();
        let set = |(name, value): (&String, &String)| config.set_while_running(name, value);
        overrides.iter().try_for_each(set).map_err(node_refusal)?;
        change.bounds.check_defaults(&overrides).map_err(node_refusal)?;

        let (configured, mut after) = (Record::NodeConfigured(node, overrides), self.clone());
        after.apply(&configured);
        after.check_with_each_default(&Overrides::new()).map_err(node_refusal)?;
        let mut records = vec![configured];
        if !change.validate_only && self.election_defaults().ne(after.election_defaults()) {
            records.extend(after.partitions().filter_map(|(key, _)| after.revise(key, |_| ())));
        }
        Ok(records)
    }

    fn configure_group(&self, id: &str, change: &Reconfiguration) -> Result<Vec<Record>, Refusal> {
        let earlier = self.group_overrides.get(id);
        let overrides = change.applied_to(Scope::Group, earlier)?;
        check_sizes(Scope::Group, &overrides)?;
        change.bounds.check(&overrides)?;
        let has_room =
            self.group_overrides.len() < MAX_CONFIGURED_GROUPS && id.len() <= MAX_GROUP_ID_BYTES;
        match earlier {
            None if overrides.is_empty() => Ok(Vec::new()),
            None if !has_room => Err(Refusal::TooManyGroupSettings),
            _ => Ok(vec![Record::GroupConfigured(id.to_owned(), overrides)]),
        }
    }

    pub(super) fn check_topic_settings(&self, overrides: &Overrides) -> Result<(), Refusal> {
        check_sizes(Scope::Topic, overrides)?;
        Ok(self.check_with_each_default(overrides)?)
    }

    /// A topic's settings must hold together on every node, and on one that is yet to come.
    fn check_with_each_default(&self, overrides: &Overrides) -> Result<(), ConfigError> {
        let defaults: BTreeSet<_> = self.scopes().map(|node| self.topic_defaults(node)).collect();
        defaults.iter().try_for_each(|defaults| TopicConfig::resolve(defaults, overrides)?.check())
    }

    fn election_defaults(&self) -> impl Iterator<Item = [Option<String>; SETTINGS.len()]> {
        let defaults = self.scopes().map(|node| self.topic_defaults(node));
        defaults.map(|mut defaults| SETTINGS.map(|name| defaults.remove(name)))
    }

    fn scopes(&self) -> impl Iterator<Item = Option<NodeId>> {
        self.brokers.keys().copied().map(Some).chain([None])
    }

    /// What a node has now for the settings that a topic leaves open.
    pub(super) fn topic_defaults(&self, node: Option<NodeId>) -> Overrides {
        let broker = node.and_then(|node| self.brokers.get(&node));
        let mut defaults = broker.map(|it| it.topic_defaults.clone()).unwrap_or_default();
        defaults.extend(self.changes_for(node).filter_map(|(twin, value)| {
            Some((TopicConfig::name_for_twin(twin)?.to_owned(), value.clone()))
        }));
        defaults
    }

    /// The settings of the node that was started with `config`, as they are now.
    pub fn running_config(&self, mut config: NodeConfig) -> NodeConfig {
        for (name, value) in self.changes_for(Some(NodeId(config.node_id))) {
            config
                .set_while_running(name, value)
                .expect("settings are checked before they are stored");
        }
        config
    }

    /// Where the settings come from, of the node that was started with `config`, or else of all.
    pub fn layers<'a>(&'a self, config: Option<&'a NodeConfig>) -> Layers<'a> {
        let own = config.and_then(|it| self.node_overrides.get(&Some(NodeId(it.node_id))));
        let layers = [
            (Source::Node, own),
            (Source::Cluster, self.node_overrides.get(&None)),
            (Source::Start, config.map(|it| &it.given)),
        ];
        Layers(layers.into_iter().filter_map(|(source, values)| Some((source, values?))).collect())
    }

    /// A later one overrides an earlier.
    fn changes_for(&self, node: Option<NodeId>) -> impl Iterator<Item = (&String, &String)> {
        [None, node].into_iter().filter_map(|scope| self.node_overrides.get(&scope)).flatten()
    }
}

impl Reconfiguration {
    fn applied_to(&self, scope: Scope, earlier: Option<&Overrides>) -> Result<Overrides, Refusal> {
        let mut overrides = earlier.filter(|_| !self.replaces).cloned().unwrap_or_default();
        for (name, edit) in &self.edits {
            let current = || match scope.default_list(name) {
                Some(default) => Ok(overrides.get(name).map_or(default, String::as_str)),
                None => Err(Refusal::Config(format!("{name:?} is not a list"))),
            };
            let value = match edit {
                Edit::Set(value) => Some(value.trim().to_owned()),
                Edit::Delete => None,
                Edit::Append(more) => Some(list(items(current()?).chain(items(more)), "")),
                Edit::Subtract(fewer) => Some(list(items(current()?), fewer)),
            };
            match value {
                Some(value) => overrides.insert(name.clone(), value),
                None => overrides.remove(name),
            };
        }
        Ok(overrides)
    }
}

/// In their order, and each once.
fn list<'a>(all: impl Iterator<Item = &'a str>, except: &str) -> String {
    let mut seen: BTreeSet<_> = items(except).map(str::to_ascii_lowercase).collect();
    all.filter(|item| seen.insert(item.to_ascii_lowercase())).collect::<Vec<_>>().join(",")
}

fn check_sizes(scope: Scope, overrides: &Overrides) -> Result<(), Refusal> {
    overrides.iter().try_for_each(|(name, value)| {
        let limit_bytes = scope.default_list(name).map_or(MAX_SETTING_BYTES, |_| MAX_LIST_BYTES);
        match name.len() + value.len() <= limit_bytes {
            true => Ok(()),
            false => Err(Refusal::Config(format!("such a setting may have {limit_bytes} bytes"))),
        }
    })
}

/// Kafka has another code for a broker's wrong value than for a topic's.
fn node_refusal(error: ConfigError) -> Refusal {
    match error {
        ConfigError::Unknown { .. } => error.into(),
        _ => Refusal::NodeSetting(error.to_string()),
    }
}

impl From<ConfigError> for Refusal {
    fn from(error: ConfigError) -> Self {
        Self::Config(error.to_string())
    }
}
