//! The decisions of replication and of the controller, as shipped, for one partition on three nodes
//! in a small world that has no I/O.
//!
//! The [`searches`] try everything within small bounds, the [`flaws`] show that they notice a broken
//! rule, and the [`walk`] goes far at random. The long searches are ignored:
//! `cargo test --test replication -- --ignored --nocapture` runs them.
//!
//! Left out: retention, compaction, reassignment, unclean elections, changes of settings, credit and
//! throttles, failed writes, a crash in the middle of a cut, and batches of several records.

mod audit;
mod flaws;
mod follower;
mod leader;
mod log;
mod metadata;
mod model;
mod node;
mod searches;
#[path = "../zab/shared.rs"]
mod shared;
mod starts;
mod walk;
mod world;
