//! Gives each member one run of each topic's partitions. Topics of one size that have the same
//! subscribers are cut alike, so that they can be joined.

use super::{Candidate, Pool};
use crate::storage::PartitionKey;

pub fn assign(candidates: &[Candidate<'_>], pools: Vec<Pool>) -> Vec<Vec<PartitionKey>> {
    let mut targets = vec![Vec::new(); candidates.len()];
    for Pool { topics, mut members } in pools {
        // Static members go by their instance ids, so that a restart moves nothing.
        members.sort_by_key(|&member| candidates[member].instance_id.ok_or(()));
        for (topic, count) in topics {
            let (share, extra) = (count as usize / members.len(), count as usize % members.len());
            let mut keys = (0..count).map(|index| PartitionKey { topic, index });
            for (rank, &member) in members.iter().take(count as usize).enumerate() {
                targets[member].extend(keys.by_ref().take(share + usize::from(rank < extra)));
            }
        }
    }
    targets
}
