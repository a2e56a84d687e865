//! Settings as clients are told of them: each value, where it comes from, and what it overrides.

use super::sources::ALIASES;
use super::table::Setting;
use super::{GroupConfig, Kind, NodeConfig, Overrides, TopicConfig};

/// Kafka lists no default among the synonyms of these, and its tools print the synonyms.
const UNLISTED_DEFAULTS: [&str; 6] = [
    "follower.replication.throttled.rate",
    "leader.replication.throttled.rate",
    "log.flush.interval.ms",
    "log.retention.ms",
    "log.roll.jitter.ms",
    "log.roll.ms",
];

/// Where a value comes from. The numbers are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    /// Changed while running, for this node.
    Node = 2,
    /// Changed while running, for all nodes.
    Cluster = 3,
    /// Given when the node was started.
    Start = 4,
    Default = 5,
    Group = 8,
}

/// A value that was given for a setting, under the name that it has there.
#[derive(Clone, Debug)]
pub struct Synonym {
    pub name: &'static str,
    pub value: String,
    pub source: Source,
}

#[derive(Clone, Debug)]
pub struct Described {
    pub name: &'static str,
    pub value: String,
    pub source: Source,
    /// In order of precedence. A default that no node can change is not among them.
    pub synonyms: Vec<Synonym>,
    pub kind: Kind,
    pub doc: &'static str,
    pub is_read_only: bool,
}

/// What has settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Topic,
    Node,
    Group,
}

impl Scope {
    /// The default of a setting whose value is a list, which can be added to and taken from.
    pub fn default_list(self, name: &str) -> Option<&'static str> {
        fn find<C>(
            table: &[Setting<C>],
            is_it: impl Fn(&Setting<C>) -> bool,
        ) -> Option<&'static str> {
            let setting = table.iter().find(|setting| is_it(setting))?;
            ((setting.kind)() == Kind::List).then_some(setting.default)
        }
        match self {
            Self::Topic => find(TopicConfig::TABLE, |it| it.name == name),
            Self::Group => find(GroupConfig::TABLE, |it| it.name == name),
            Self::Node => find(NodeConfig::TABLE, |it| it.name == name)
                .or_else(|| find(TopicConfig::TABLE, |it| it.node_twin == Some(name))),
        }
    }
}

/// The settings that were given for a node, in order of precedence.
pub struct Layers<'a>(pub Vec<(Source, &'a Overrides)>);

impl Layers<'_> {
    /// As in Kafka, a setting for tests is shown only where it is set.
    pub fn topic(&self, own: &Overrides) -> impl Iterator<Item = Described> {
        TopicConfig::TABLE
            .iter()
            .filter(|it| !it.name.starts_with("internal.") || own.contains_key(it.name))
            .map(|it| self.describe(it, Some((Source::Topic, own)), it.node_twin))
            .map(Described::without_unlisted_default)
    }

    pub fn group(&self, own: Option<&Overrides>) -> impl Iterator<Item = Described> {
        let own = own.map(|own| (Source::Group, own));
        GroupConfig::TABLE.iter().map(move |it| self.describe(it, own, it.node_twin))
    }

    /// Its own settings, its defaults for topics, and the other names of either.
    pub fn node(&self) -> Vec<Described> {
        let own = NodeConfig::TABLE.iter().map(|it| Described {
            is_read_only: !it.is_live,
            ..self.describe(it, None, Some(it.name))
        });
        let twins = TopicConfig::TABLE.iter().filter_map(|it| {
            Some(Described { name: it.node_twin?, ..self.describe(it, None, it.node_twin) })
        });
        let mut all: Vec<_> = own.chain(twins).collect();
        for (alias, name, factor) in ALIASES {
            all.extend(
                all.iter().find(|it| it.name == name).and_then(|it| it.as_alias(alias, factor)),
            );
        }
        all.into_iter().map(Described::without_unlisted_default).collect()
    }

    fn describe<C>(
        &self,
        setting: &Setting<C>,
        own: Option<(Source, &Overrides)>,
        name_on_node: Option<&'static str>,
    ) -> Described {
        let look_up = |name, (source, values): (_, &Overrides)| {
            Some(Synonym { name, value: setting.spell(values.get(name)?), source })
        };
        let default =
            |name| Synonym { name, value: setting.default.into(), source: Source::Default };
        let mut synonyms = Vec::from_iter(own.and_then(|own| look_up(setting.name, own)));
        if let Some(name) = name_on_node {
            synonyms.extend(self.0.iter().filter_map(|&layer| look_up(name, layer)));
            synonyms.push(default(name));
        }
        let Setting { name, doc, .. } = *setting;
        let Synonym { value, source, .. } =
            synonyms.first().cloned().unwrap_or_else(|| default(name));
        Described {
            name,
            value,
            source,
            synonyms,
            kind: (setting.kind)(),
            doc: doc.trim_start(),
            is_read_only: false,
        }
    }
}

impl Described {
    /// Clients read a numeric setting as a number, so they get what `auto` comes to.
    pub fn with_auto_as(mut self, number: impl Fn(&str) -> Option<usize>) -> Self {
        let synonyms = self.synonyms.iter_mut().map(|synonym| &mut synonym.value);
        for value in synonyms.chain([&mut self.value]) {
            if value.eq_ignore_ascii_case("auto")
                && let Some(number) = number(self.name)
            {
                *value = number.to_string();
            }
        }
        self
    }

    fn without_unlisted_default(mut self) -> Self {
        self.synonyms
            .pop_if(|it| it.source == Source::Default && UNLISTED_DEFAULTS.contains(&it.name));
        self
    }

    /// What the node was started with, in a unit that is `factor` times coarser, if that is exact.
    fn as_alias(&self, name: &'static str, factor: i64) -> Option<Self> {
        let is_from_start = |it: &&Synonym| matches!(it.source, Source::Start | Source::Default);
        let Synonym { value, source, .. } = self.synonyms.iter().find(is_from_start)?.clone();
        let value = match value.parse::<i64>() {
            Ok(number @ 1..) => (number % factor == 0).then(|| (number / factor).to_string())?,
            _ => value,
        };
        let synonyms = vec![Synonym { name, value: value.clone(), source }];
        let (kind, doc) = (self.kind, "Another name, which holds only when the node is started.");
        Some(Self { name, value, source, synonyms, kind, doc, is_read_only: true })
    }
}
