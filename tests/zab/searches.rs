//! Where each search starts, and its bounds. The ignored ones take about four minutes in all.

use crate::model::Goal::{self, *};
use crate::model::Prompt::{self, Everything, Nothing, Notices};
use crate::model::{Budget, Search};
use crate::starts::*;
use crate::world::World;

/// The bounds are crashes, cuts, requests, stalls and epochs.
fn search(start: World, prompt: Prompt, bounds: [u8; 5], goals: &'static [Goal]) {
    let [crashes, cuts, requests, stalls, epochs] = bounds;
    let budget = Budget { crashes, cuts, requests, stalls };
    Search { start, prompt, budget, epochs: epochs.into(), goals }.run();
}

#[test]
fn three_empty_nodes_form_one_cluster() {
    search(cold(), Nothing, [0, 0, 0, 0, 1], &[Snap]);
    search(cold(), Everything, [1, 0, 1, 1, 2], &[Commit, SecondLeader]);
}

#[test]
fn commits_outlive_their_leader() {
    search(established(), Nothing, [0, 0, 2, 0, 0], &[Commit]);
    search(established(), Notices, [1, 0, 1, 0, 2], &[SecondLeader, Diff, Trunc, Inheritance]);
    search(established(), Everything, [2, 0, 1, 0, 3], &[ThirdLeader]);
}

#[test]
fn diverged_logs_become_one() {
    search(diverged(), Everything, [1, 0, 0, 1, 2], &[Trunc, Inheritance]);
    search(diverged(), Everything, [0, 1, 0, 2, 1], &[Trunc, Inheritance]);
}

#[test]
fn a_voter_that_lags_catches_up_and_erases_nothing() {
    search(lagging(), Everything, [2, 0, 0, 1, 2], &[Snap, ThirdLeader]);
}

#[test]
fn one_voter_grows_into_three() {
    search(growing_to_two(), Nothing, [1, 0, 1, 0, 2], &[VotersChanged, Commit, Inheritance]);
    search(growing_to_three(), Everything, [1, 0, 0, 1, 2], &[VotersChanged, Inheritance]);
}

#[test]
fn a_leader_can_remove_itself() {
    search(removing_the_leader(), Everything, [1, 0, 0, 1, 3], &[VotersChanged, ThirdLeader]);
}

#[test]
fn a_wiped_voter_is_replaced_by_itself() {
    search(wiped(), Everything, [1, 0, 0, 1, 2], &[Snap, SecondLeader, Inheritance]);
}

#[test]
#[ignore = "a long search"]
fn at_length_from_a_cold_start() {
    search(cold(), Nothing, [0, 0, 1, 0, 1], &[Commit]);
    search(cold(), Notices, [1, 0, 0, 0, 2], &[SecondLeader]);
}

#[test]
#[ignore = "a long search"]
fn at_length_from_an_established_leader() {
    search(established(), Nothing, [1, 0, 1, 0, 1], &[SecondLeader, Trunc, Inheritance]);
    search(established(), Everything, [1, 1, 1, 1, 2], &[ThirdLeader, Trunc, Inheritance]);
    search(established(), Everything, [3, 0, 2, 0, 3], &[ThirdLeader, Trunc, Inheritance]);
}

#[test]
#[ignore = "a long search"]
fn at_length_from_unequal_logs() {
    search(diverged(), Nothing, [0, 0, 0, 0, 1], &[Trunc, Inheritance]);
    search(diverged(), Everything, [0, 1, 0, 2, 2], &[Trunc, Inheritance]);
    search(lagging(), Everything, [2, 0, 1, 1, 2], &[Snap, Commit, ThirdLeader]);
}

#[test]
#[ignore = "a long search"]
fn at_length_while_the_voters_change() {
    search(growing_to_two(), Nothing, [1, 1, 1, 0, 3], &[VotersChanged, ThirdLeader]);
    search(growing_to_three(), Notices, [1, 0, 0, 0, 2], &[VotersChanged, Inheritance]);
    search(growing_to_three(), Everything, [2, 0, 0, 1, 2], &[VotersChanged, ThirdLeader]);
    search(removing_the_leader(), Notices, [1, 0, 0, 0, 2], &[VotersChanged, ThirdLeader]);
    search(removing_the_leader(), Everything, [1, 0, 1, 1, 3], &[VotersChanged, Commit]);
    search(wiped(), Notices, [0, 0, 1, 0, 2], &[Snap, Commit]);
    search(wiped(), Everything, [1, 0, 1, 1, 2], &[Snap, Commit, SecondLeader]);
}
