//! Where each search starts, and its bounds.

use crate::audit::Sight::{self, *};
use crate::metadata::Topic::{Disk, PageCache};
use crate::model::Spend::{self, *};
use crate::model::{ANY_ORDER, Search};
use crate::starts::*;
use crate::world::World;

fn search(start: World, budget: &'static [Spend], stalls: u8, goals: &'static [Sight]) {
    Search { start, budget, stalls, goals }.run();
}

#[test]
fn batches_in_flight_are_confirmed_in_any_order_of_events() {
    search(established(Disk), &[AcksAll, AcksOne], ANY_ORDER, &[Confirmed]);
}

#[test]
fn several_batches_outlive_a_broken_link() {
    search(established(Disk), &[AcksAll, AcksOne, Break], 1, &[Confirmed, Shrink, Rejoin]);
}

#[test]
fn confirmed_records_outlive_their_leader() {
    search(established(Disk), &[AcksAll, PowerCut], 1, &[FromInSync, Cut, Rejoin]);
    search(established(PageCache), &[AcksAll, Suspect], 1, &[FromInSync, Cut, Rejoin]);
}

#[test]
fn synced_records_outlive_a_power_cut_on_all_nodes() {
    search(established(Disk), &[AcksAll, AcksOne, Blackout], 0, &[FromRestarted, Rejoin]);
}

#[test]
fn page_caches_outlive_one_power_cut() {
    search(lagging(PageCache), &[Kill, PowerCut], 0, &[FromRestarted, Rejoin]);
}

#[test]
fn diverged_logs_become_one() {
    search(diverged(Disk), &[Suspect], 1, &[FromEligible, Cut, Rejoin]);
}

#[test]
fn a_wiped_replica_joins_only_with_what_it_has_copied_since() {
    search(lagging(Disk), &[Wipe, Echo], 1, &[Rejoin]);
}

#[test]
fn a_damaged_replica_is_copied_again() {
    search(lagging(Disk), &[Damage], 1, &[SetAside, Rejoin]);
    search(diverged(Disk), &[Damage], 1, &[SetAside, Rejoin]);
}

#[test]
fn a_handover_loses_nothing() {
    search(established(Disk), &[AcksAll, Leave], 1, &[Handover, Confirmed]);
}

#[test]
#[ignore = "a long search"]
fn at_length_in_any_order_of_events() {
    search(established(Disk), &[AcksAll, AcksAll, AcksOne], ANY_ORDER, &[Confirmed]);
    search(established(Disk), &[AcksAll, AcksOne, Break], ANY_ORDER, &[Confirmed]);
    search(established(Disk), &[AcksAll, Suspect], ANY_ORDER, &[FromInSync, Cut, Rejoin]);
}

#[test]
#[ignore = "a long search"]
fn at_length_on_a_topic_that_syncs() {
    search(established(Disk), &[AcksAll, Suspect], 2, &[FromInSync, Cut, Shrink, Rejoin]);
    search(established(Disk), &[AcksAll, AcksOne, Blackout], 1, &[FromRestarted, Cut]);
    search(established(Disk), &[AcksAll, Kill, PowerCut, Wipe], 0, &[FromRestarted, Cut]);
    search(lagging(Disk), &[AcksAll, Wipe, Echo], 1, &[Confirmed, Rejoin]);
    search(lagging(Disk), &[AcksOne, Flush, Flush, Retry], 1, &[Confirmed, Rejoin]);
    search(lagging(Disk), &[Damage, Kill, Suspect], 0, &[SetAside, FromEligible]);
    search(alone(Disk), &[Wipe, PowerCut, Retry], 0, &[FromEligible, FromRestarted, Cut]);
    search(diverged(Disk), &[AcksAll, Leave, PowerCut], 0, &[Handover, FromEligible, Cut]);
}

#[test]
#[ignore = "a long search"]
fn at_length_on_a_topic_that_does_not_sync() {
    search(established(PageCache), &[AcksAll, Kill, PowerCut], 1, &[FromRestarted, Cut, Shrink]);
    search(established(PageCache), &[AcksAll, AcksAll, Suspect], 1, &[FromInSync, Cut]);
    search(lagging(PageCache), &[Wipe, Kill, Suspect], 0, &[FromEligible, FromRestarted]);
    search(alone(PageCache), &[Kill, PowerCut, Suspect], 0, &[FromEligible, FromRestarted, Cut]);
    search(diverged(PageCache), &[AcksAll, Blackout], 0, &[FromRestarted, Cut]);
}
