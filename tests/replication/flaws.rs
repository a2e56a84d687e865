//! Breaks each rule that lives in the drivers, to show that the rule is needed, and that a search
//! would notice its absence.

use crate::audit::Sight;
use crate::log::Acks;
use crate::metadata::Topic::{Disk, PageCache};
use crate::model::Search;
use crate::model::Spend::{self, *};
use crate::node::{A, B, C};
use crate::starts::*;
use crate::world::{Cause, Step, World};

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Flaw {
    /// A follower begins each session by cutting its log there.
    CutsToHighWatermark,
    /// A producer goes on waiting when its leader's term ends.
    ConfirmsAcrossTerms,
    /// A leader remembers a follower's position when their session ends.
    KeepsPositions,
    HeedsOldPushes,
    HeedsOldReplies,
    /// A follower appends without looking at what the batch is meant to follow.
    IgnoresAfter,
    AcksOnReceipt,
    /// A leader counts its own copy as soon as that has its offset.
    SkipsOwnWrite,
    /// A node that restarts does not register again.
    ResumesEpoch,
    /// A follower gives its tip while writes are under way.
    GreetsUnflushed,
    /// A replica is proposed for the ISR by what it has written.
    JoinsUnsynced,
    /// A new leader asks for no sync of what it inherits.
    InheritsUnsynced,
    /// The tip that a replica tells the controller covers writes that are under way.
    TellsUnwritten,
    /// A follower that finds damage ends its session without a word.
    LeavesSilently,
}

fn with(flaw: Flaw, mut start: World) -> World {
    start.flaw = Some(flaw);
    start
}

#[track_caller]
fn catch(start: World, budget: &'static [Spend], stalls: u8) {
    assert!(Search { start, budget, stalls, goals: &[] }.first_breach().is_some());
}

#[test]
fn a_follower_must_not_cut_to_its_high_watermark() {
    catch(with(Flaw::CutsToHighWatermark, established(Disk)), &[AcksAll, Kill], 0);
}

#[test]
fn a_write_must_be_confirmed_in_its_own_term() {
    // A is deposed with a write that nobody else has.
    let world = with(Flaw::ConfirmsAcrossTerms, established(Disk));
    let world = world.then(Cause::Produce(A, Acks::All)).then(Cause::Suspect(A));
    let world = world.then(Cause::Break(A, B)).then(Cause::Break(A, C));
    catch(world, &[AcksAll, Leave], 0);
}

#[test]
fn a_position_must_end_with_its_session() {
    catch(with(Flaw::KeepsPositions, established(Disk)), &[AcksAll, Wipe], 0);
}

#[test]
fn a_follower_must_drop_what_an_earlier_session_sends() {
    catch(with(Flaw::HeedsOldPushes, established(PageCache)), &[AcksAll, AcksAll, Suspect], 1);
}

/// Links keep their order, so an old acknowledgement comes before the new tip, and only ends the
/// session. It is an old tip that does harm.
#[test]
fn a_leader_must_drop_what_an_earlier_session_replies() {
    let is_held = |step| keeps_fenced(step) || step == Step::Reply(A, C);
    // C gets a record that B lacks, and says so in a tip that is delayed.
    let mut world = with(Flaw::HeedsOldReplies, alone(PageCache));
    world.take(Step::Unfence(C));
    let world = world.settle_but(|step| keeps_fenced(step) || step == Step::Hear(A));
    let world = world.then(Cause::Break(A, C));
    let world = world.settle_but(|step| is_held(step) || step == Step::Hear(A));
    // B leads, and C gives that record up.
    let mut world = world.then(Cause::Suspect(A));
    world.take(Step::Unfence(B));
    let world = world.settle_but(|step| is_held(step) || step == Step::Hear(B));
    catch(world.then(Cause::Suspect(B)), &[], 2);
}

#[test]
fn what_an_append_follows_matters_only_if_a_link_can_drop_one() {
    let (sound, flawed) = (established(Disk), with(Flaw::IgnoresAfter, established(Disk)));
    let (budget, stalls) = (&[AcksAll, AcksAll, Drop], 0);
    catch(flawed.clone(), budget, stalls);
    Search { start: sound, budget, stalls, goals: &[Sight::Quit] }.run();
    Search { start: flawed, budget: &[AcksAll, AcksAll, Break], stalls, goals: &[] }.run();
}

#[test]
fn a_follower_must_store_a_batch_before_it_acknowledges() {
    catch(with(Flaw::AcksOnReceipt, established(PageCache)), &[AcksAll], 0);
}

#[test]
fn a_leader_must_wait_for_its_own_write() {
    catch(with(Flaw::SkipsOwnWrite, established(PageCache)), &[AcksAll], 1);
}

#[test]
fn a_leader_that_restarts_must_get_a_new_epoch() {
    catch(with(Flaw::ResumesEpoch, established(Disk)), &[AcksAll, AcksAll, Kill], 1);
}

#[test]
fn a_follower_must_finish_its_writes_before_it_gives_its_tip() {
    catch(with(Flaw::GreetsUnflushed, established(PageCache)), &[AcksAll, Break], 1);
}

#[test]
fn a_replica_must_sync_before_it_joins() {
    catch(with(Flaw::JoinsUnsynced, lagging(Disk)), &[], 1);
}

#[test]
fn a_new_leader_must_have_what_it_inherits_synced() {
    catch(with(Flaw::InheritsUnsynced, lagging(Disk)), &[Blackout], 0);
}

#[test]
fn a_retry_must_not_be_confirmed_by_syncs_that_nobody_asked_for() {
    // A and B happen to sync a record that was sent with `acks=1`, and C is about to copy it.
    let mut world = lagging(Disk).then(Cause::Produce(A, Acks::Leader));
    world = world.settle_but(keeps_fenced).then(Cause::Flush(A)).then(Cause::Flush(B));
    world = world.then(Cause::Break(A, B)).settle_but(keeps_fenced);

    Search { start: world, budget: &[Retry], stalls: 1, goals: &[Sight::Confirmed] }.run();
}

#[test]
fn a_replica_must_stand_for_election_only_with_what_it_has_written() {
    // B's write of a confirmed record is stuck, and it has left the ISR for that.
    let world = with(Flaw::TellsUnwritten, established(PageCache));
    let world = world.then(Cause::Produce(A, Acks::All)).settle_but(|it| it == Step::Write(B));
    let world = world.then(Cause::PowerCut(A)).then(Cause::Kill(C));
    catch(world, &[], 1);
}

#[test]
fn a_follower_that_finds_damage_must_say_that_it_quits() {
    // C has left the ISR, and a stuck write keeps it from answering a new leader.
    let story = |world: World| {
        let is_stuck = |step| step == Step::Write(C);
        let world = world.then(Cause::Produce(A, Acks::All)).settle_but(is_stuck);
        world.then(Cause::Suspect(A)).settle_but(is_stuck).then(Cause::Damage(C)).settle()
    };
    assert!(story(established(Disk)).is_in_order());
    assert!(!story(with(Flaw::LeavesSilently, established(Disk))).is_in_order());
}
