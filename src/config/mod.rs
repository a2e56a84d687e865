//! Typed settings. Each is declared once, in a table that gives its struct field, its parser, its
//! default and its row on the reference page.

mod description;
mod group;
mod node;
mod reference;
mod sources;
mod table;
mod topic;
mod values;

pub use description::{Described, Layers, Scope, Source, Synonym};
pub use group::{Assignor, GroupBounds, GroupConfig, Migration};
pub use node::{NodeConfig, PEER_PORT_DISTANCE};
pub use reference::reference_page;
pub use sources::Settings;
pub use topic::{CleanupPolicy, Durability, Overrides, TimestampType, TopicConfig};
pub use values::{HostPort, Kind, MAX_VOTERS, ReplicaSet, items};

const TIERED_STORAGE: &str = "tiered storage";
const SHARE_GROUPS: &str = "share groups";

/// Parts of the names of Kafka's settings for features that we lack.
const ABSENT: [(&str, &str); 5] = [
    ("remote", TIERED_STORAGE),
    ("tiered", TIERED_STORAGE),
    ("share", SHARE_GROUPS),
    ("deadletterqueue", SHARE_GROUPS),
    ("streams", "streams groups"),
];

/// A setting that cannot be used. Users' text is quoted and escaped, so that it stays one line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error("{name:?} is not a setting that this release has; {advice}")]
    Unknown { name: String, advice: String },
    #[error("{name} cannot be {value:?}; give {expected}")]
    Invalid { name: String, value: String, expected: String },
    #[error(
        "{0:?} asks for security that this release cannot give; remove it only if the broker may \
         run with no encryption, authentication or access control"
    )]
    Insecure(String),
    #[error("{0} cannot be changed while the node runs; set it where the node is started")]
    Fixed(String),
    #[error("{place}: {cause}")]
    At { place: String, cause: Box<ConfigError> },
    #[error("{0}")]
    Unreadable(String),
    /// Each of some settings is sound, and they cannot hold together.
    #[error("{0}")]
    Conflict(String),
}

impl ConfigError {
    fn unknown<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Self {
        let nearest = known.map(|known| (strsim::damerau_levenshtein(name, known), known)).min();
        let absent = ABSENT.iter().find(|(word, _)| name.split('.').any(|part| part == *word));
        let advice = match (absent, nearest) {
            (Some((_, feature)), _) => format!("it is for {feature}, which this release lacks"),
            (_, Some((..=3, known))) => format!("did you mean {known}?"),
            _ => "remove it, or look it up in docs/settings.md".to_owned(),
        };
        Self::Unknown { name: name.to_owned(), advice }
    }
}
