//! Gathers a node's settings from a properties file, the environment and the command line.

use std::io::Read;

use java_properties::{LineContent, PropertiesIter};

use super::{ConfigError, NodeConfig, TopicConfig};

const ENVIRONMENT_PREFIX: &str = "RINGWATER_";

/// Kubernetes sets variables like these for a service that is named `ringwater`.
const NOT_SETTINGS: [&str; 2] = ["PORT", "SERVICE_"];

/// Kafka's other names for some settings, coarsest first, with the factor to the setting's unit.
pub(super) const ALIASES: [(&str, &str, i64); 7] = [
    ("log.retention.hours", "log.retention.ms", 3_600_000),
    ("log.roll.hours", "log.roll.ms", 3_600_000),
    ("log.roll.jitter.hours", "log.roll.jitter.ms", 3_600_000),
    ("log.retention.minutes", "log.retention.ms", 60_000),
    ("log.flush.scheduler.interval.ms", "log.flush.interval.ms", 1),
    ("broker.id", "node.id", 1),
    ("log.dir", "log.dirs", 1),
];

/// Parts of the names of Kafka's settings for TLS, authentication and access control.
const SECURITY_WORDS: [&str; 7] =
    ["ssl", "sasl", "security", "authorizer", "super", "acl", "principal"];

/// Builds a [`NodeConfig`]. Each source that is added overrides the earlier ones.
#[derive(Default)]
pub struct Settings {
    config: NodeConfig,
    has_node_id: bool,
}

/// One `name=value`, and where it was written.
struct Assignment {
    place: String,
    name: String,
    value: String,
}

impl Settings {
    /// Reads a `server.properties` file, which messages will call `file_name`.
    pub fn add_file(&mut self, file_name: &str, contents: impl Read) -> Result<(), ConfigError> {
        let mut assignments = Vec::new();
        for line in PropertiesIter::new_with_encoding(contents, encoding_rs::UTF_8) {
            let line = line.map_err(|error| {
                ConfigError::Unreadable(format!("cannot read {file_name}: {error}"))
            })?;
            let place = format!("{file_name}, line {}", line.line_number());
            if let LineContent::KVPair(name, value) = line.consume_content() {
                assignments.push(Assignment { place, name, value });
            }
        }
        self.add(assignments)
    }

    /// Takes `RINGWATER_NUM_PARTITIONS` for `num.partitions`, and so on.
    pub fn add_environment(
        &mut self,
        variables: impl Iterator<Item = (String, String)>,
    ) -> Result<(), ConfigError> {
        let assignments = variables.filter_map(|(variable, value)| {
            let name = variable.strip_prefix(ENVIRONMENT_PREFIX)?;
            let is_setting = !NOT_SETTINGS.iter().any(|other| name.starts_with(other));
            let name = name.replace('_', ".");
            is_setting.then(|| Assignment {
                place: format!("the variable {}", variable.escape_debug()),
                name,
                value,
            })
        });
        self.add(assignments.collect())
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<(), ConfigError> {
        let name = name.trim().to_ascii_lowercase();
        match ALIASES.iter().find(|(alias, ..)| *alias == name) {
            Some(&(_, target, factor)) => self.store(target, &name, &scaled(value, factor)),
            None => self.store(&name, &name, value),
        }
    }

    /// Whether this would join a cluster under the default id, which some node there has already.
    pub fn joins_unnamed(&self) -> bool {
        !self.config.join.is_empty() && !self.has_node_id
    }

    pub fn finish(self) -> NodeConfig {
        self.config
    }

    /// Within one source, as in Kafka, the finer unit wins wherever it stands.
    fn add(&mut self, mut assignments: Vec<Assignment>) -> Result<(), ConfigError> {
        let rank =
            |name: &str| ALIASES.iter().position(|(alias, ..)| alias.eq_ignore_ascii_case(name));
        assignments.sort_by_key(|assignment| rank(&assignment.name).unwrap_or(ALIASES.len()));
        assignments.into_iter().try_for_each(|Assignment { place, name, value }| {
            self.set(&name, &value).map_err(|cause| ConfigError::At { place, cause: cause.into() })
        })
    }

    fn store(&mut self, name: &str, given_as: &str, value: &str) -> Result<(), ConfigError> {
        self.has_node_id |= name == "node.id";
        let spelled = self.config.set(name, given_as, value)?;
        self.config.given.insert(name.to_owned(), spelled);
        Ok(())
    }
}

/// `value` in a unit that is `factor` times finer. What is not a positive number stays as it is.
fn scaled(value: &str, factor: i64) -> String {
    match value.trim().parse::<i64>() {
        Ok(number @ 1..) => number.saturating_mul(factor).to_string(),
        _ => value.to_owned(),
    }
}

pub(super) fn refusal(name: &str) -> ConfigError {
    if name.split('.').any(|word| SECURITY_WORDS.contains(&word)) {
        return ConfigError::Insecure(name.to_owned());
    }
    let topic_setting = TopicConfig::TABLE.iter().find(|setting| setting.name == name);
    if let Some(twin) = topic_setting.and_then(|setting| setting.node_twin) {
        let advice = format!("a topic has it, and its default for a whole node is {twin}");
        return ConfigError::Unknown { name: name.to_owned(), advice };
    }
    let known = NodeConfig::TABLE.iter().map(|setting| setting.name);
    let twins = TopicConfig::TABLE.iter().filter_map(|setting| setting.node_twin);
    ConfigError::unknown(name, known.chain(twins).chain(ALIASES.map(|(alias, ..)| alias)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_file(contents: impl AsRef<[u8]>) -> Result<NodeConfig, String> {
        let mut settings = Settings::default();
        settings
            .add_file("server.properties", contents.as_ref())
            .map_err(|error| error.to_string())?;
        Ok(settings.finish())
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let clean = from_file("num.partitions=3\nauto.create.topics.enable=false\nlog.dirs=/tmp/é");
        let messy = "\u{feff}Num.Partitions = 3 \r\n\r\n# a note\r\n  auto.create.topics.enable: FALSE\r\nlog.dirs=/tmp/é\t\r\n";
        assert_eq!(from_file(messy), clean);
        assert_eq!(clean.unwrap().num_partitions, 3);
    }

    #[test]
    fn later_sources_win_and_within_one_the_finer_unit_does() {
        let mut settings = Settings::default();
        let file = "log.retention.ms=5\nlog.retention.hours=1\nlog.roll.hours=2\nnum.partitions=2\nnode.id=2";
        settings.add_file("file", file.as_bytes()).unwrap();
        let variables = [
            ("RINGWATER_NUM_PARTITIONS", "3"),
            ("RINGWATER_NODE_ID", "3"),
            ("RINGWATER_PORT", "x"),
        ];
        settings
            .add_environment(variables.map(|(k, v)| (k.to_owned(), v.to_owned())).into_iter())
            .unwrap();
        settings.set("node.id", "4").unwrap();

        let config = settings.finish();
        assert_eq!((config.num_partitions, config.node_id), (3, 4));
        assert_eq!(config.topic_defaults["retention.ms"], "5");
        assert_eq!(config.topic_defaults["segment.ms"], "7200000");
    }

    #[test]
    fn a_mistake_is_named_with_its_place_and_its_cure() {
        for (line, expected) in [
            (
                "num.partition=3",
                "line 2: \"num.partition\" is not a setting that this release has; did you mean num.partitions?",
            ),
            ("num.partitions=many", "cannot be \"many\"; give a whole number from 1 to 10000"),
            ("retention.ms=1", "log.retention.ms"),
            ("log.cleanup.policy=shred", "give compact or delete"),
            ("log.local.retention.ms=1", "give -2, since this release has no tiered storage"),
            ("group.share.enable=true", "it is for share groups"),
            ("log.dirs=/a,/b", "one directory"),
            ("advertised.listeners=PLAINTEXT://0.0.0.0:9092", "that clients can reach"),
            ("listeners=SASL_SSL://:9093", "no TLS or SASL"),
            ("authorizer.class.name=Standard", "asks for security"),
        ] {
            let error = from_file(format!("\n{line}")).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn defaults_must_lie_within_their_bounds() {
        assert_eq!(NodeConfig::default().check(), Ok(()));
        for (lines, expected) in [
            ("group.consumer.session.timeout.ms=100", "give a whole number from 45000 to 60000"),
            ("group.consumer.max.heartbeat.interval.ms=10", "group.consumer.heartbeat.interval.ms"),
            (
                "group.consumer.min.session.timeout.ms=1\ngroup.consumer.session.timeout.ms=5000",
                "less than",
            ),
            ("group.max.session.timeout.ms=1", "group.min.session.timeout.ms"),
            (
                "log.cleaner.min.compaction.lag.ms=2\nlog.cleaner.max.compaction.lag.ms=1",
                "may not exceed",
            ),
        ] {
            let error = from_file(lines).unwrap().check().unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn a_refused_secret_is_not_repeated() {
        assert!(!from_file("ssl.keystore.password=hunter2").unwrap_err().contains("hunter2"));
    }
}
