//! Spreads the partitions as evenly as the subscriptions allow, and moves few of them.
//!
//! A partition stays where it was, and one that has no place goes to the emptiest subscriber. Then
//! partitions go from the fullest member to the emptiest, while those differ by more than one.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::{Candidate, Pool};
use crate::storage::PartitionKey;

/// One round balances one pool. Pools that share members take a few, and this bounds the worst case.
const MAX_ROUNDS: usize = 64;

/// Who has which of a pool's partitions.
struct Deal<'a> {
    pool: &'a Pool,
    /// For each of its members.
    hands: Vec<Vec<PartitionKey>>,
    undealt: Vec<PartitionKey>,
}

pub fn assign(candidates: &[Candidate<'_>], pools: &[Pool]) -> Vec<Vec<PartitionKey>> {
    let (mut deals, mut loads) = keep_what_can_stay(candidates, pools);
    // Those with the least choice go first.
    deals.sort_by_key(|deal| deal.pool.members.len());
    for _ in 0..MAX_ROUNDS {
        let moves: usize = deals.iter_mut().map(|deal| deal.balance(&mut loads)).sum();
        if moves == 0 || deals.len() == 1 {
            break;
        }
    }
    let mut targets = vec![Vec::new(); candidates.len()];
    for Deal { pool, hands, .. } in deals {
        pool.members.iter().zip(hands).for_each(|(&member, hand)| targets[member].extend(hand));
    }
    targets
}

/// Also returns how many partitions each candidate has.
fn keep_what_can_stay<'a>(
    candidates: &[Candidate<'_>],
    pools: &'a [Pool],
) -> (Vec<Deal<'a>>, Vec<usize>) {
    let deal = |pool: &'a Pool| Deal {
        pool,
        hands: vec![Vec::new(); pool.members.len()],
        undealt: Vec::new(),
    };
    let (mut deals, mut loads): (Vec<_>, _) =
        (pools.iter().map(deal).collect(), vec![0; candidates.len()]);
    // For each topic: its pool, and which of its partitions are taken.
    let mut topics = FxHashMap::default();
    for (place, pool) in pools.iter().enumerate() {
        topics.extend(
            pool.topics.iter().map(|&(topic, count)| (topic, (place, vec![false; count as usize]))),
        );
    }
    for (member, candidate) in candidates.iter().enumerate() {
        for keys in candidate.target.chunk_by(|a, b| a.topic == b.topic) {
            let Some((place, taken)) = topics.get_mut(&keys[0].topic) else { continue };
            let Ok(seat) = pools[*place].members.binary_search(&member) else { continue };
            for &key in keys {
                if taken
                    .get_mut(key.index as usize)
                    .is_some_and(|taken| !std::mem::replace(taken, true))
                {
                    deals[*place].hands[seat].push(key);
                    loads[member] += 1;
                }
            }
        }
    }
    for Deal { pool, undealt, .. } in &mut deals {
        for &(topic, _) in &pool.topics {
            let free = (0..).zip(&topics[&topic].1).filter(|(_, taken)| !**taken);
            undealt.extend(free.map(|(index, _)| PartitionKey { topic, index }));
        }
    }
    (deals, loads)
}

impl Deal<'_> {
    /// Returns how many partitions it has dealt or moved.
    fn balance(&mut self, loads: &mut [usize]) -> usize {
        let Self { pool: Pool { members, .. }, hands, undealt } = self;
        let by_load = |seat: usize| (loads[members[seat]], seat);
        let mut takers: BTreeSet<_> = (0..members.len()).map(by_load).collect();
        let mut givers: BTreeSet<_> =
            (0..members.len()).filter(|&it| !hands[it].is_empty()).map(by_load).collect();
        let (mut undealt, mut moves) = (std::mem::take(undealt).into_iter(), 0);
        while let Some(&(least, taker)) = takers.first() {
            let giver = givers.last().filter(|&&(most, _)| most > least + 1).map(|&(_, seat)| seat);
            let (key, giver) = match (undealt.next(), giver) {
                (Some(key), _) => (key, None),
                (None, Some(giver)) => (hands[giver].pop().expect("a giver has some"), Some(giver)),
                (None, None) => break,
            };
            hands[taker].push(key);
            for (seat, change) in giver.map(|seat| (seat, -1)).into_iter().chain([(taker, 1)]) {
                let load = &mut loads[members[seat]];
                takers.remove(&(*load, seat));
                givers.remove(&(*load, seat));
                *load = load.strict_add_signed(change);
                takers.insert((*load, seat));
                givers.extend(Some((*load, seat)).filter(|_| !hands[seat].is_empty()));
            }
            moves += 1;
        }
        moves
    }
}
