//! Parsers for the kinds of value that settings have. Letter case never matters in a keyword.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub trait Parser {
    type Value;

    fn parse(&self, text: &str) -> Option<Self::Value>;

    /// What is accepted, to follow the word "give".
    fn expected(&self) -> String;

    fn kind(&self) -> Kind {
        Kind::Text
    }

    /// A valid value as Kafka spells it. Clients compare what they read back, and copy it to Kafka.
    fn spelled(&self, text: &str) -> String {
        match self.kind() {
            Kind::Boolean => text.to_ascii_lowercase(),
            Kind::List => items(text).collect::<Vec<_>>().join(","),
            _ => text.to_owned(),
        }
    }
}

/// The type that clients are told a setting has. The numbers are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean = 1,
    Text = 2,
    Int = 3,
    Long = 5,
    Double = 6,
    List = 7,
}

pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// Kafka's largest `int` and `long`.
pub const MAX_INT: usize = i32::MAX as usize;
pub const MAX_LONG: u64 = i64::MAX as u64;

pub struct Number<T>(pub RangeInclusive<T>);

impl<T: FromStr + PartialOrd + Display> Parser for Number<T> {
    type Value = T;

    fn parse(&self, text: &str) -> Option<T> {
        text.parse().ok().filter(|number| self.0.contains(number))
    }

    fn expected(&self) -> String {
        match self.0.end().to_string() {
            end if end == MAX_LONG.to_string() => format!("a whole number from {}", self.0.start()),
            end => format!("a whole number from {} to {end}", self.0.start()),
        }
    }

    fn kind(&self) -> Kind {
        if self.0.end().to_string().parse::<i32>().is_ok() { Kind::Int } else { Kind::Long }
    }
}

/// A number that may have a fraction.
pub struct Real(pub RangeInclusive<f64>);

impl Parser for Real {
    type Value = f64;

    fn parse(&self, text: &str) -> Option<f64> {
        Number(self.0.clone()).parse(text)
    }

    fn expected(&self) -> String {
        match *self.0.end() {
            f64::MAX => format!("a number from {}", self.0.start()),
            end => format!("a number from {} to {end}", self.0.start()),
        }
    }

    fn kind(&self) -> Kind {
        Kind::Double
    }
}

/// A number of milliseconds, at least this one.
pub struct Millis(pub u64);

impl Parser for Millis {
    type Value = Duration;

    fn parse(&self, text: &str) -> Option<Duration> {
        Number(self.0..=MAX_LONG).parse(text).map(Duration::from_millis)
    }

    fn expected(&self) -> String {
        Number(self.0..=MAX_LONG).expected()
    }

    fn kind(&self) -> Kind {
        Kind::Long
    }
}

/// Like [`Millis`], where Kafka has an `int`.
pub struct IntMillis(pub u64);

impl Parser for IntMillis {
    type Value = Duration;

    fn parse(&self, text: &str) -> Option<Duration> {
        Number(self.0..=MAX_INT as u64).parse(text).map(Duration::from_millis)
    }

    fn expected(&self) -> String {
        Number(self.0..=MAX_INT as u64).expected()
    }

    fn kind(&self) -> Kind {
        Kind::Int
    }
}

/// A limit, or any negative number for none.
pub struct Limit;

impl Parser for Limit {
    type Value = Option<u64>;

    fn parse(&self, text: &str) -> Option<Self::Value> {
        Some(text.parse::<i64>().ok()?.try_into().ok())
    }

    fn expected(&self) -> String {
        "a whole number, negative for no limit".to_owned()
    }

    fn kind(&self) -> Kind {
        Kind::Long
    }
}

/// For a setting of a feature that we lack: that feature, and the one value that asks nothing of it.
pub struct Without(pub &'static str, pub &'static str);

impl Parser for Without {
    type Value = ();

    fn parse(&self, text: &str) -> Option<()> {
        text.eq_ignore_ascii_case(self.1).then_some(())
    }

    fn expected(&self) -> String {
        format!("{}, since this release has no {}", self.1, self.0)
    }

    fn kind(&self) -> Kind {
        if BOOLEAN.parse(self.1).is_some() { Kind::Boolean } else { Kind::Long }
    }
}

/// A number of seconds, at least one.
pub struct Seconds;

impl Parser for Seconds {
    type Value = Duration;

    fn parse(&self, text: &str) -> Option<Duration> {
        Number(1..=MAX_LONG).parse(text).map(Duration::from_secs)
    }

    fn expected(&self) -> String {
        Number(1..=MAX_LONG).expected()
    }

    fn kind(&self) -> Kind {
        Kind::Long
    }
}

/// A word that means "none", or what the other parser takes.
pub struct NoneOr<P>(pub &'static str, pub P);

impl<P: Parser> Parser for NoneOr<P> {
    type Value = Option<P::Value>;

    fn parse(&self, text: &str) -> Option<Self::Value> {
        if text.eq_ignore_ascii_case(self.0) { Some(None) } else { self.1.parse(text).map(Some) }
    }

    fn expected(&self) -> String {
        format!("{}, or {}", self.1.expected(), if self.0.is_empty() { "nothing" } else { self.0 })
    }

    fn kind(&self) -> Kind {
        self.1.kind()
    }

    fn spelled(&self, text: &str) -> String {
        if text.eq_ignore_ascii_case(self.0) { self.0.to_owned() } else { self.1.spelled(text) }
    }
}

pub struct OneOf<T: 'static>(pub &'static [(&'static str, T)]);

pub const BOOLEAN: OneOf<bool> = OneOf(&[("true", true), ("false", false)]);

impl<T: Copy> Parser for OneOf<T> {
    type Value = T;

    fn parse(&self, text: &str) -> Option<T> {
        self.0.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|&(_, value)| value)
    }

    fn expected(&self) -> String {
        let words: Vec<_> = self.0.iter().map(|&(word, _)| word).collect();
        words.join(" or ")
    }

    fn kind(&self) -> Kind {
        if self.expected() == BOOLEAN.expected() { Kind::Boolean } else { Kind::Text }
    }

    fn spelled(&self, text: &str) -> String {
        let mut words = self.0.iter().map(|&(word, _)| word);
        words.find(|word| word.eq_ignore_ascii_case(text)).unwrap_or(text).to_owned()
    }
}

/// Up to 255 bytes without control characters.
pub struct Label;

impl Parser for Label {
    type Value = String;

    fn parse(&self, text: &str) -> Option<String> {
        (text.len() <= 255 && !text.contains(char::is_control)).then(|| text.to_owned())
    }

    fn expected(&self) -> String {
        "a name of up to 255 bytes".to_owned()
    }
}

pub struct OneDirectory;

impl Parser for OneDirectory {
    type Value = PathBuf;

    fn parse(&self, text: &str) -> Option<PathBuf> {
        (!text.is_empty() && !text.contains(',')).then(|| text.into())
    }

    fn expected(&self) -> String {
        "one directory, with no comma in its path".to_owned()
    }

    fn kind(&self) -> Kind {
        Kind::List
    }
}

/// A name or an IP address, and a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HostPort {
    pub host: String,
    pub port: u16,
}

impl HostPort {
    /// Whether the host means "every address", which no client can connect to.
    pub fn is_wildcard(&self) -> bool {
        self.host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_unspecified())
    }
}

impl From<std::net::SocketAddr> for HostPort {
    fn from(address: std::net::SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// `HOST:PORT`. As in Kafka, no host means every address.
pub struct Address;

impl Parser for Address {
    type Value = HostPort;

    fn parse(&self, text: &str) -> Option<HostPort> {
        let (host, port) = text.rsplit_once(':')?;
        let host = match host.strip_prefix('[') {
            Some(bracketed) => {
                bracketed.strip_suffix(']')?.parse::<std::net::Ipv6Addr>().ok()?.to_string()
            }
            None if host.is_empty() => "0.0.0.0".to_owned(),
            None => Label.parse(host).filter(|host| !host.contains([':', '/', ',', ' ']))?,
        };
        Some(HostPort { host, port: port.parse().ok()? })
    }

    fn expected(&self) -> String {
        "HOST:PORT".to_owned()
    }
}

/// An address that others can connect to.
pub struct Reachable;

impl Parser for Reachable {
    type Value = HostPort;

    fn parse(&self, text: &str) -> Option<HostPort> {
        Address.parse(text).filter(|address| !address.is_wildcard() && address.port != 0)
    }

    fn expected(&self) -> String {
        "a HOST:PORT that other nodes can reach".to_owned()
    }
}

/// Any number of what the other parser takes, with commas between them.
pub struct ListOf<P>(pub P);

impl<P: Parser> Parser for ListOf<P> {
    type Value = Vec<P::Value>;

    fn parse(&self, text: &str) -> Option<Self::Value> {
        items(text).map(|item| self.0.parse(item)).collect()
    }

    fn expected(&self) -> String {
        format!("{}, or several with commas between them", self.0.expected())
    }

    fn kind(&self) -> Kind {
        Kind::List
    }

    fn spelled(&self, text: &str) -> String {
        items(text).map(|item| self.0.spelled(item)).collect::<Vec<_>>().join(",")
    }
}

/// A list that has at least one item.
pub struct NonEmpty<P>(pub ListOf<P>);

impl<P: Parser> Parser for NonEmpty<P> {
    type Value = Vec<P::Value>;

    fn parse(&self, text: &str) -> Option<Self::Value> {
        self.0.parse(text).filter(|items| !items.is_empty())
    }

    fn expected(&self) -> String {
        self.0.expected()
    }

    fn kind(&self) -> Kind {
        Kind::List
    }

    fn spelled(&self, text: &str) -> String {
        self.0.spelled(text)
    }
}

/// Some of a topic's replicas, each as a partition and a node, or all of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReplicaSet {
    All,
    Only(BTreeSet<(u32, u32)>),
}

impl ReplicaSet {
    pub fn contains(&self, partition: u32, node: u32) -> bool {
        match self {
            Self::All => true,
            Self::Only(replicas) => replicas.contains(&(partition, node)),
        }
    }
}

/// `0:1,0:2,1:3`, or `*`.
pub struct SomeReplicas;

impl Parser for SomeReplicas {
    type Value = ReplicaSet;

    fn parse(&self, text: &str) -> Option<ReplicaSet> {
        if text == "*" {
            return Some(ReplicaSet::All);
        }
        let replica = |item: &String| {
            let (partition, node) = item.split_once(':')?;
            partition.trim().parse().ok().zip(node.trim().parse().ok())
        };
        ListOf(Label).parse(text)?.iter().map(replica).collect::<Option<_>>().map(ReplicaSet::Only)
    }

    fn expected(&self) -> String {
        "any number of PARTITION:NODE with commas between them, or *".to_owned()
    }

    fn kind(&self) -> Kind {
        Kind::List
    }
}

/// More would slow every commit, and add next to no safety.
pub const MAX_VOTERS: usize = 9;

/// `1@HOST:PORT,2@HOST:PORT`.
pub struct Voters;

impl Parser for Voters {
    type Value = Vec<(u32, HostPort)>;

    fn parse(&self, text: &str) -> Option<Self::Value> {
        let voter = |item: &String| {
            let (node, address) = item.split_once('@')?;
            Some((Number(0..=MAX_INT as u32).parse(node.trim())?, Reachable.parse(address.trim())?))
        };
        let voters: Vec<_> = ListOf(Label).parse(text)?.iter().map(voter).collect::<Option<_>>()?;
        let (nodes, addresses): (BTreeSet<_>, BTreeSet<_>) = voters.iter().cloned().unzip();
        let are_distinct = nodes.len() == voters.len() && addresses.len() == voters.len();
        (are_distinct && voters.len() <= MAX_VOTERS).then_some(voters)
    }

    fn expected(&self) -> String {
        format!(
            "up to {MAX_VOTERS} of ID@HOST:PORT with commas between them, no two with the same id or address"
        )
    }

    fn kind(&self) -> Kind {
        Kind::List
    }
}

/// One listener, of the only kind that there is.
pub struct Listener {
    /// Clients must be able to connect to what is advertised.
    pub advertised: bool,
}

impl Parser for Listener {
    type Value = HostPort;

    fn parse(&self, text: &str) -> Option<HostPort> {
        let (protocol, address) = text.split_once("://").unwrap_or(("PLAINTEXT", text));
        let is_usable =
            |address: &HostPort| !(self.advertised && (address.is_wildcard() || address.port == 0));
        Address
            .parse(address)
            .filter(|address| protocol.eq_ignore_ascii_case("PLAINTEXT") && is_usable(address))
    }

    fn expected(&self) -> String {
        let reachable = if self.advertised { " that clients can reach" } else { "" };
        format!("one PLAINTEXT://HOST:PORT{reachable} (this release has no TLS or SASL)")
    }

    fn kind(&self) -> Kind {
        Kind::List
    }

    fn spelled(&self, text: &str) -> String {
        format!("PLAINTEXT://{}", text.split_once("://").map_or(text, |(_, address)| address))
    }
}
