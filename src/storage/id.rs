//! The names of topics, partitions and directories.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::StorageError;
use crate::runtime;

/// 128 random bits, written as Kafka writes them: 22 characters of URL-safe base64.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Id(pub Uuid);

impl Id {
    /// As in Kafka, it never starts with a dash, which a command line would take for a flag.
    pub fn random() -> Self {
        let draw =
            || Self(uuid::Builder::from_random_bytes(runtime::random().to_be_bytes()).into_uuid());
        std::iter::repeat_with(draw)
            .find(|id| !id.to_string().starts_with('-'))
            .expect("it is endless")
    }

    pub fn parse(text: &str) -> Option<Self> {
        Uuid::from_slice(&URL_SAFE_NO_PAD.decode(text).ok()?).ok().map(Self)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&URL_SAFE_NO_PAD.encode(self.0))
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Tells a topic from an earlier or later one of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicId(pub Id);

/// A name that follows Kafka's rules, and so is safe in a path, a log line and a metric's label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicName(Arc<str>);

impl TopicName {
    const MAX_BYTES: usize = 249;

    pub fn new(name: &str) -> Result<Self, StorageError> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let rule = match name {
            "" | "." | ".." => "cannot be empty, \".\" or \"..\"",
            _ if name.len() > Self::MAX_BYTES => "may have at most 249 characters",
            _ if !name.bytes().all(is_allowed) => {
                "may have only ASCII letters, digits, '.', '_' and '-'"
            }
            _ => return Ok(Self(name.into())),
        };
        Err(StorageError::InvalidName(format!("a topic's name {rule}")))
    }
}

impl Deref for TopicName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for TopicName {
    fn borrow(&self) -> &str {
        self
    }
}

impl fmt::Display for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

/// One partition of one topic. It is displayed as its directory is named.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartitionId {
    pub topic_id: TopicId,
    pub topic: TopicName,
    pub index: u32,
}

impl PartitionId {
    pub fn key(&self) -> PartitionKey {
        PartitionKey { topic: self.topic_id, index: self.index }
    }
}

/// A partition, as shards and nodes name it to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionKey {
    pub topic: TopicId,
    pub index: u32,
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_topic_name_can_leave_the_data_directory() {
        for name in ["", ".", "..", "../up", "/root", "a/b", "a\0", "a b", "é", &"x".repeat(250)] {
            assert!(TopicName::new(name).is_err(), "{name:?}");
        }
        for name in ["...", "a", "Orders_2.eu-west", &"x".repeat(249)] {
            assert!(TopicName::new(name).is_ok(), "{name:?}");
        }
    }
}
