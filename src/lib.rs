//! Ringwater: a log storage engine, and a broker on top of it that speaks Kafka's protocol.
//!
//! To keep logs in your own program, start with [`storage`]. To run a broker in it, see [`node`].
//!
//! The modules are listed from the top down, and each imports only from those below it.

// The node meets the world only through `runtime`; `clippy.toml` lists what that rules out.
#![deny(unsafe_code, clippy::disallowed_methods, clippy::disallowed_types)]

#[allow(clippy::disallowed_methods, clippy::disallowed_types)]
pub mod cli;

#[allow(clippy::disallowed_methods, clippy::disallowed_types)]
pub mod bench;

#[allow(clippy::disallowed_methods, clippy::disallowed_types)]
pub mod client;

pub mod node;

mod broker;

mod group;
mod transaction;

mod coordination;

pub mod controller;

pub mod replication;
pub mod zab;

pub mod storage;

mod protocol;
pub mod record;

pub mod config;
pub mod metrics;

#[allow(unsafe_code, clippy::disallowed_methods, clippy::disallowed_types)]
pub mod runtime;
