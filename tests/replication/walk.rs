//! Long random paths, with every kind of fault at once and any number of stalls.
//!
//! `SEEDS=500..5000 cargo test --test replication walk` takes other seeds. The
//! controller's images are never freed, so take a few thousand at a time.

use std::ops::Range;
use std::panic::catch_unwind;

use fastrand::Rng;

use crate::audit::Sight::*;
use crate::audit::Sights;
use crate::metadata::Topic;
use crate::model::Action;
use crate::world::{CAUSES, Cause, World};

const USUAL_SEEDS: Range<u64> = 0..300;
const STEPS: usize = 600;

#[test]
fn a_partition_stays_safe_through_random_faults_and_recovers_once_they_end() {
    let mut sights = Sights::default();
    for seed in seeds() {
        let world = catch_unwind(|| walk(seed));
        let world = world.unwrap_or_else(|_| panic!("repeat it with SEEDS={seed}..{}", seed + 1));
        sights.0 |= world.sights.0;
    }
    let goals = [Confirmed, Cut, SetAside, Shrink, Rejoin, Handover, FromEligible, FromRestarted];
    assert!(seeds() != USUAL_SEEDS || goals.into_iter().all(|goal| sights.has(goal)));
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return USUAL_SEEDS };
    let parse = |(from, to): (&str, &str)| Some(from.parse().ok()?..to.parse().ok()?);
    text.split_once("..").and_then(parse).expect("write SEEDS=FIRST..END")
}

fn walk(seed: u64) -> World {
    let mut rng = Rng::with_seed(seed);
    let mut world = World::new(if rng.bool() { Topic::Disk } else { Topic::PageCache });
    // There is one fault in about `calm` steps, of the kinds that this walk has.
    let (calm, mut stalled, mut path) = (8 << rng.u32(..4), Vec::new(), Vec::new());
    let (writes, mut faults): (Vec<_>, Vec<_>) =
        CAUSES.iter().copied().filter(|cause| !matches!(cause, Cause::Drop(..))).partition(
            |cause| matches!(cause, Cause::Produce(..) | Cause::Retry(_) | Cause::Leap(_)),
        );
    faults.retain(|_| rng.bool());

    for _ in 0..STEPS {
        let due: Vec<_> = world.due().filter(|step| !stalled.contains(step)).collect();
        let causes = if rng.u32(..calm) == 0 { &faults } else { &writes };
        let cause = rng.choice(causes).copied().filter(|&cause| world.allows(cause));
        match (rng.u32(..100), rng.choice(due), cause) {
            (roll, _, Some(cause)) if roll < 25 || faults.contains(&cause) => {
                path.push(Action::Cause(cause));
                world.suffer(cause);
            }
            (25..29, Some(step), _) => stalled.push(step),
            (29..32, ..) | (_, None, _) => stalled.retain(|_| rng.u32(..4) > 0),
            (_, Some(step), _) => {
                path.push(Action::Let(step));
                world.take(step);
            }
        }
        assert_eq!(world.audit.breach, None, "{:?}, after {path:?}", world.topic);
    }
    let world = world.settle();
    assert!(world.is_in_order(), "it comes to rest in {world:?}");
    world
}
