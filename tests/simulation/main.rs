//! The engine and whole nodes in the simulator: the code that we ship, on virtual time, with disks
//! that lose what was not synced. A failure prints its seed; `SEEDS=7..8` runs just that one.

mod cluster;
mod engine;
mod keyed;
mod node;
mod quorum;
mod transactional;
mod wire;

use std::time::Instant;

/// The seeds that `SEEDS=FIRST..END` names, or else the first `count`. `MINUTES=60` ends them early.
fn seeds(count: u64) -> impl Iterator<Item = u64> {
    let range = std::env::var("SEEDS").unwrap_or(format!("0..{count}"));
    let (first, end) = range.split_once("..").expect("write SEEDS=FIRST..END");
    let minutes = std::env::var("MINUTES").map_or(u64::MAX, |minutes| minutes.parse().unwrap());
    let start = Instant::now();
    (first.parse().unwrap()..end.parse().unwrap())
        .take_while(move |_| start.elapsed().as_secs() / 60 < minutes)
}
