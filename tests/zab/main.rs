//! ZAB's state machine, as shipped, in a small world that has no I/O.
//!
//! The [`stories`] play one known danger each, the [`searches`] try everything within small bounds,
//! and the [`walk`] goes far at random. The long searches are ignored:
//! `cargo test --test zab -- --ignored --nocapture --test-threads 1` runs them.

mod audit;
mod cluster;
mod model;
mod node;
mod numbers;
mod searches;
mod shared;
mod starts;
mod stories;
mod walk;
mod witness;
mod world;
