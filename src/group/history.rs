//! Why a group's last few rebalances began. It is not stored, since Kafka's records have no place for it.

use std::collections::VecDeque;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Text;
use crate::record::Timestamp;

const REMEMBERED_REBALANCES: usize = 10;
const MAX_CHARS: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rebalance {
    pub time: Timestamp,
    /// The generation or group epoch that it has ended.
    pub generation: i32,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Member {
        id: String,
        deed: Deed,
        /// In the client's own words.
        reason: Option<String>,
    },
    TopicsChanged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Deed {
    Joined,
    Rejoined,
    Restarted,
    ChangedSubscription,
    Left,
    FellSilent,
    TookTooLong,
}

impl Deed {
    pub(super) fn by(self, member: &str, reason: Option<&Text>) -> Cause {
        let shorten = |text: &str| text.chars().take(MAX_CHARS).collect();
        let reason = reason.filter(|reason| !reason.is_empty()).map(|reason| shorten(reason));
        Cause::Member { id: shorten(member), deed: self, reason }
    }
}

/// Clients' text is quoted and escaped, so that it stays one line.
impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Member { id, deed, reason } = self else {
            return f.write_str("a subscribed topic was made, deleted or given more partitions");
        };
        let deed = match deed {
            Deed::Joined => "joined",
            Deed::Rejoined => "asked for a new assignment",
            Deed::Restarted => "took the place of a static member",
            Deed::ChangedSubscription => "changed its subscription",
            Deed::Left => "left",
            Deed::FellSilent => "sent no heartbeat within its session timeout",
            Deed::TookTooLong => "did not do its part within the rebalance timeout",
        };
        write!(f, "member {id:?} {deed}")?;
        reason.iter().try_for_each(|reason| write!(f, ", saying {reason:?}"))
    }
}

/// Oldest first.
#[derive(Default)]
pub(super) struct History(pub VecDeque<Rebalance>);

impl History {
    pub fn add(&mut self, group_id: &Text, rebalance: Rebalance) {
        let Rebalance { generation, cause, .. } = &rebalance;
        let id: String = group_id.chars().take(MAX_CHARS).collect();
        tracing::info!("group {id:?} rebalances after generation {generation}: {cause}");
        if self.0.len() == REMEMBERED_REBALANCES {
            self.0.pop_front();
        }
        self.0.push_back(rebalance);
    }
}
