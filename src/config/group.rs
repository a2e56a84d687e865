//! The settings of consumer groups. Those of a single group hold for the KIP-848 protocol only,
//! since classic members bring their own timers.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::table::{self, settings};
use super::values::*;
use super::{ConfigError, NodeConfig, Overrides};

/// How a coordinator deals partitions to the members of a KIP-848 group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Assignor {
    Uniform,
    Range,
}

/// Which ways a group that has members may change its protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Migration {
    pub upgrades: bool,
    pub downgrades: bool,
}

pub(super) const ASSIGNORS: OneOf<Assignor> =
    OneOf(&[("uniform", Assignor::Uniform), ("range", Assignor::Range)]);

pub(super) const MIGRATIONS: OneOf<Migration> = OneOf(&[
    ("bidirectional", Migration { upgrades: true, downgrades: true }),
    ("upgrade", Migration { upgrades: true, downgrades: false }),
    ("downgrade", Migration { upgrades: false, downgrades: true }),
    ("disabled", Migration { upgrades: false, downgrades: false }),
]);

impl Assignor {
    pub fn name(self) -> &'static str {
        ASSIGNORS.0[self as usize].0
    }
}

settings! {
    /// The timers of one KIP-848 group.
    GroupConfig {
        /// The least time between two computations of the group's assignment.
        "consumer.assignment.interval.ms" | "group.consumer.assignment.interval.ms" => assignment_interval: Duration = "0", IntMillis(0);
        /// How often the members of a settled group heartbeat.
        "consumer.heartbeat.interval.ms" | "group.consumer.heartbeat.interval.ms" => heartbeat_interval: Duration = "5000", IntMillis(1);
        /// How long a member may be silent before it is removed.
        "consumer.session.timeout.ms" | "group.consumer.session.timeout.ms" => session_timeout: Duration = "45000", IntMillis(1);
    }
}

impl GroupConfig {
    /// The node's defaults, changed by a group's own settings.
    pub fn resolve(node: &NodeConfig, group: Option<&Overrides>) -> Self {
        let mut config = Self {
            assignment_interval: node.consumer_assignment_interval,
            heartbeat_interval: node.consumer_heartbeat_interval,
            session_timeout: node.consumer_session_timeout,
        };
        for setting in Self::TABLE {
            if let Some(value) = group.and_then(|group| group.get(setting.name)) {
                (setting.store)(&mut config, value)
                    .expect("settings are checked before they are stored");
            }
        }
        config
    }
}

/// What a node allows groups: the least, the default and the most of each row of [`GroupConfig`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GroupBounds([[Duration; 3]; GroupConfig::TABLE.len()]);

impl GroupBounds {
    #[rustfmt::skip]
    pub fn of(node: &NodeConfig) -> Self {
        Self([
            [node.min_consumer_assignment_interval, node.consumer_assignment_interval, node.max_consumer_assignment_interval],
            [node.min_consumer_heartbeat_interval, node.consumer_heartbeat_interval, node.max_consumer_heartbeat_interval],
            [node.min_consumer_session_timeout, node.consumer_session_timeout, node.max_consumer_session_timeout],
        ])
    }

    /// Judges a group's own settings.
    pub fn check(&self, group: &Overrides) -> Result<(), ConfigError> {
        let mut config = GroupConfig::default();
        for (name, value) in group {
            table::set(GroupConfig::TABLE, &mut config, name, value)?;
        }
        self.check_values(group, |setting| setting.name)
    }

    /// Judges the defaults for groups, where `node` may have others.
    pub fn check_defaults(&self, node: &Overrides) -> Result<(), ConfigError> {
        self.check_values(node, |setting| setting.node_twin.expect("a group's setting has a twin"))
    }

    fn check_values(
        &self,
        values: &Overrides,
        name_of: fn(&table::Setting<GroupConfig>) -> &'static str,
    ) -> Result<(), ConfigError> {
        let mut config = GroupConfig::default();
        for (setting, bounds) in GroupConfig::TABLE.iter().zip(self.0) {
            let (name, [least, default, most]) =
                (name_of(setting), bounds.map(|it| it.as_millis()));
            let value = values.get(name).cloned().unwrap_or(default.to_string());
            let allowed = Number(least..=most);
            if allowed.parse(&value).is_none() {
                let expected = allowed.expected() + ", the node's bounds for it";
                return Err(ConfigError::Invalid { name: name.to_owned(), value, expected });
            }
            setting.apply(&mut config, name, &value)?;
        }
        if config.heartbeat_interval >= config.session_timeout {
            return Err(ConfigError::Conflict(
                "consumer.heartbeat.interval.ms must be less than consumer.session.timeout.ms"
                    .into(),
            ));
        }
        Ok(())
    }
}
