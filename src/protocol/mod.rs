//! Kafka's wire protocol. Produce and Fetch are coded here by hand, so that batches are never
//! copied; every other message comes from the `kafka-protocol` crate.

pub mod fetch;
mod header;
mod private;
pub mod produce;
mod referral;
mod wire;

pub use header::RequestHeader;
pub use kafka_protocol::ResponseError as ErrorCode;
pub use private::{Key, Private, PrivateRequest, PrivateResponse};
pub use referral::Referrals;
pub use wire::{Malformed, Reader, TopicKey, Topics, Writer};

#[cfg(test)]
mod tests;

/// Messages may quote what a client sent, so they are cut to this many characters.
const MAX_MESSAGE_CHARS: usize = 500;

/// An error code, and what the API has room to say about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub code: ErrorCode,
    pub message: Option<Box<str>>,
    /// The record that is to blame, counting from its batch's first.
    pub record: Option<u32>,
}

impl Failure {
    pub fn new(code: ErrorCode, message: impl ToString) -> Self {
        Self {
            code,
            message: Some(message.to_string().chars().take(MAX_MESSAGE_CHARS).collect()),
            record: None,
        }
    }
}

impl From<ErrorCode> for Failure {
    fn from(code: ErrorCode) -> Self {
        Self { code, message: None, record: None }
    }
}
