//! The engine and whole nodes in the simulator: the code that we ship, on virtual time, with disks
//! that lose what was not synced. A failure prints its seed; `SEEDS=7..8` runs just that one.

mod engine;
mod node;
mod wire;

use std::ops::Range;

/// The seeds that `SEEDS=FIRST..END` names, or else the first `count`.
fn seeds(count: u64) -> Range<u64> {
    let Ok(range) = std::env::var("SEEDS") else { return 0..count };
    let (first, end) = range.split_once("..").expect("write SEEDS=FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}
