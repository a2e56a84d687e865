//! Ringwater: a log storage engine, and a broker on top of it that speaks Kafka's protocol.

#![deny(
    unsafe_code,
    clippy::disallowed_macros,
    clippy::disallowed_methods,
    clippy::disallowed_types
)]

pub mod config;
pub mod metrics;
pub mod record;
#[allow(
    unsafe_code,
    clippy::disallowed_macros,
    clippy::disallowed_methods,
    clippy::disallowed_types
)]
pub mod runtime;
pub mod storage;
