//! What can go wrong in talking to a broker, each worded with its cure.

use std::time::Duration;
use std::{fmt, io};

use kafka_protocol::ResponseError;

use super::Address;
use crate::protocol::Key;
use crate::zab::VoterRefusal;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("'{0}' is not HOST:PORT; write it like 127.0.0.1:9092")]
    BadAddress(String),
    #[error("cannot start the client's event loop: {0}; check the limit on open files")]
    EventLoop(io::Error),
    #[error("cannot reach {broker}: {cause}; check that a broker is running and listens there")]
    Unreachable { broker: Address, cause: io::Error },
    #[error(
        "lost the connection to {broker}: {cause}; see the broker's log, and check that the port \
         is a plaintext Kafka listener"
    )]
    Disconnected { broker: Address, cause: io::Error },
    #[error("{broker} did not respond in {timeout:?}; check the broker, or raise the timeout")]
    TimedOut { broker: Address, timeout: Duration },
    #[error("cannot read the answer from {broker}: {reason}; check that it is a Kafka listener")]
    Malformed { broker: Address, reason: String },
    #[error("{broker} serves no version of {api:?} that this client knows; use a newer broker")]
    Unsupported { broker: Address, api: Key },
    #[error("cannot encode a request as {api:?} v{version}: {reason}; use a newer broker")]
    Unencodable { api: Key, version: i16, reason: String },
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(
        "{0} hung up on a request that only Ringwater serves; check that it is a Ringwater broker"
    )]
    NotRingwater(Address),
    #[error(
        "the quorum did not answer in time, and a change may yet be made; see `ringwater quorum status`"
    )]
    NoQuorum,
    #[error(transparent)]
    Voters(#[from] VoterRefusal),
}

/// An error code in a response.
#[derive(Debug, thiserror::Error)]
pub struct Refusal {
    /// What was asked, worded to follow "cannot".
    action: String,
    code: ResponseError,
    message: Option<String>,
}

impl Refusal {
    pub fn new(action: impl fmt::Display, code: ResponseError, message: Option<&str>) -> Self {
        let message = message.filter(|message| !message.is_empty()).map(str::to_owned);
        Self { action: action.to_string(), code, message }
    }

    /// Fails unless `code` is zero. The `action` is formatted only then.
    pub fn check(action: impl fmt::Display, code: i16, message: Option<&str>) -> Result<(), Self> {
        ResponseError::try_from_code(code).map_or(Ok(()), |it| Err(Self::new(action, it, message)))
    }

    pub fn code(&self) -> ResponseError {
        self.code
    }

    /// Whether the same request may succeed later.
    pub fn is_retriable(&self) -> bool {
        self.code.is_retriable()
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}: {}", self.action, kafka_name(self.code))?;
        if let Some(message) = &self.message {
            write!(f, " ({message})")?;
        }
        cure(self.code).map_or(Ok(()), |cure| write!(f, "; {cure}"))
    }
}

/// The name by which Kafka's documentation knows a code, such as `MESSAGE_TOO_LARGE`.
fn kafka_name(code: ResponseError) -> String {
    if let ResponseError::Unknown(number) = code {
        return format!("error code {number}");
    }
    let mut name = String::new();
    for letter in code.to_string().chars() {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_uppercase());
    }
    name
}

fn cure(code: ResponseError) -> Option<&'static str> {
    use ResponseError::*;
    Some(match code {
        MessageTooLarge => "send smaller batches, or raise the topic's max.message.bytes",
        RecordListTooLarge => "send smaller batches, or raise the topic's segment.bytes",
        InvalidReplicationFactor => "ask for no more replicas than there are brokers",
        UnknownTopicOrPartition | UnknownTopicId => "check that the topic exists",
        OffsetOutOfRange => "check whether retention has deleted those records",
        RequestTimedOut => "check the broker, or raise the timeout",
        LeaderNotAvailable | NotLeaderOrFollower | NotEnoughReplicas => {
            "check that every broker is up, and try again"
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_gives_kafkas_name_for_the_code_and_the_cure() {
        let refusal = Refusal::check("write to orders-0", 10, Some("2 MB")).unwrap_err();
        assert_eq!(
            refusal.to_string(),
            "cannot write to orders-0: MESSAGE_TOO_LARGE (2 MB); send smaller batches, or raise \
             the topic's max.message.bytes"
        );
    }

    #[test]
    fn only_code_zero_is_success() {
        assert!(Refusal::check("write", 0, None).is_ok());
        let unheard_of = Refusal::check("write", 9_999, None).unwrap_err();
        assert_eq!(unheard_of.to_string(), "cannot write: error code 9999");
    }
}
