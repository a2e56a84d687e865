//! Decisions about settings that are changed while the cluster runs.

use serde::{Deserialize, Serialize};

use super::decide::Decision;
use super::{Image, Outcome, Record, Refusal};
use crate::config::{ConfigError, NodeConfig, Overrides, TopicConfig};
use crate::storage::PartitionKey;
use crate::zab::NodeId;

/// For a name and its value together. A list may have as much as a string of Kafka's protocol.
const MAX_SETTING_BYTES: usize = 128;
const MAX_LIST_BYTES: usize = i16::MAX as usize;

/// All of its edits are made, or none.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reconfiguration {
    pub resource: Resource,
    pub edits: Vec<(String, Edit)>,
    pub validate_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Resource {
    Topic(String),
    /// Without a node, all of them.
    Node(Option<NodeId>),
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
        let records = match change.resource {
            Resource::Topic(name) => {
                self.configure_topic(&name, change.edits, change.validate_only)?
            }
            Resource::Node(node) => self.configure_node(node, change.edits)?,
        };
        Ok((if change.validate_only { Vec::new() } else { records }, Outcome::Done))
    }

    fn configure_topic(
        &self,
        name: &str,
        edits: Vec<(String, Edit)>,
        validate_only: bool,
    ) -> Result<Vec<Record>, Refusal> {
        let topic = self.topic_named(name).ok_or(Refusal::UnknownName)?;
        let overrides = edited(topic.overrides.clone(), edits)?;
        check_topic_settings(&overrides)?;
        if validate_only {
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
        edits: Vec<(String, Edit)>,
    ) -> Result<Vec<Record>, Refusal> {
        if let Some(unknown) = node.filter(|node| !self.brokers.contains_key(node)) {
            return Err(Refusal::UnknownBroker(unknown));
        }
        let overrides = edited(self.node_overrides.get(&node).cloned().unwrap_or_default(), edits)?;
        check_sizes(&overrides)?;
        let mut config = NodeConfig::default();
        overrides.iter().try_for_each(|(name, value)| config.set_while_running(name, value))?;
        Ok(vec![Record::NodeConfigured(node, overrides)])
    }

    /// The settings of the node that was started with `config`, as they are now.
    pub fn running_config(&self, mut config: NodeConfig) -> NodeConfig {
        let scopes = [None, Some(NodeId(config.node_id))];
        for (name, value) in
            scopes.iter().filter_map(|scope| self.node_overrides.get(scope)).flatten()
        {
            config
                .set_while_running(name, value)
                .expect("settings are checked before they are stored");
        }
        config
    }
}

pub(super) fn check_topic_settings(overrides: &Overrides) -> Result<(), Refusal> {
    check_sizes(overrides)?;
    Ok(TopicConfig::resolve(&Overrides::new(), overrides).map(drop)?)
}

fn check_sizes(overrides: &Overrides) -> Result<(), Refusal> {
    overrides.iter().try_for_each(|(name, value)| {
        let limit_bytes =
            if TopicConfig::is_list(name) { MAX_LIST_BYTES } else { MAX_SETTING_BYTES };
        match name.len() + value.len() <= limit_bytes {
            true => Ok(()),
            false => Err(Refusal::Config(format!("such a setting may have {limit_bytes} bytes"))),
        }
    })
}

fn edited(mut overrides: Overrides, edits: Vec<(String, Edit)>) -> Result<Overrides, Refusal> {
    for (name, edit) in edits {
        let value = match &edit {
            Edit::Set(value) => Some(value.trim().to_owned()),
            Edit::Delete => None,
            Edit::Append(given) | Edit::Subtract(given) if TopicConfig::is_list(&name) => {
                let none = Overrides::new();
                let current = TopicConfig::describe(&none, &overrides).find(|it| it.name == name);
                let (current, given) = (items(current.map_or("", |it| it.value)), items(given));
                let mut list: Vec<_> =
                    current.iter().copied().filter(|it| !given.contains(it)).collect();
                list.extend(given.iter().filter(|_| matches!(edit, Edit::Append(_))));
                Some(list.join(","))
            }
            _ => return Err(Refusal::Config(format!("{name:?} is not a list"))),
        };
        match value {
            Some(value) => overrides.insert(name, value),
            None => overrides.remove(&name),
        };
    }
    Ok(overrides)
}

fn items(list: &str) -> std::collections::BTreeSet<&str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
}

impl From<ConfigError> for Refusal {
    fn from(error: ConfigError) -> Self {
        match error {
            ConfigError::Fixed(_) => Self::FixedSetting(error.to_string()),
            _ => Self::Config(error.to_string()),
        }
    }
}
