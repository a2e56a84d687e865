//! The second half of a rebalance: the leader brings the assignment, and each member takes its part.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::{ClassicGroup, Phase};
use crate::group::{Reply, Text, Turn, keep};
use crate::protocol::{ErrorCode, Failure};

impl ClassicGroup {
    pub fn sync(
        &mut self,
        turn: &mut Turn<'_>,
        asked: &SyncGroupRequest,
        reply: Reply<SyncGroupResponse>,
    ) {
        if let Err(failure) = self.check_sync(turn, asked) {
            return drop(reply.send(Err(failure)));
        }
        let id = &asked.member_id;
        self.unsynced.remove(id);
        self.stop_waiting(id, ErrorCode::RebalanceInProgress);
        let Phase::Syncing { waiting } = &mut self.phase else {
            return drop(reply.send(Ok(self.part_of(id))));
        };
        waiting.insert(keep(id), reply);
        if self.leader.as_ref() == Some(id) {
            let waiting = std::mem::take(waiting);
            self.settle(turn, asked);
            for (id, reply) in waiting {
                self.roster.renew(turn, &id);
                drop(reply.send(Ok(self.part_of(&id))));
            }
        }
    }

    fn check_sync(&mut self, turn: &mut Turn<'_>, asked: &SyncGroupRequest) -> Result<(), Failure> {
        self.check_member(
            turn,
            &asked.member_id,
            asked.group_instance_id.as_ref(),
            asked.generation_id,
        )?;
        let differs = |theirs: &Option<Text>, ours: Option<&Text>| {
            theirs.as_ref().zip(ours).is_some_and(|(a, b)| a != b)
        };
        if differs(&asked.protocol_type, Some(&self.protocol_type))
            || differs(&asked.protocol_name, self.protocol.as_ref())
        {
            return Err(ErrorCode::InconsistentGroupProtocol.into());
        }
        if matches!(self.phase, Phase::Joining { .. }) {
            return Err(ErrorCode::RebalanceInProgress.into());
        }
        turn.ensure_fits(0, asked.assignments.iter().map(|it| it.assignment.len()).sum())
    }

    fn settle(&mut self, turn: &mut Turn<'_>, asked: &SyncGroupRequest) {
        let given: BTreeMap<_, _> =
            asked.assignments.iter().map(|it| (&it.member_id, &it.assignment)).collect();
        self.roster
            .assign(|id| given.get(id).map_or_else(Bytes::new, |it| Bytes::copy_from_slice(it)));
        self.phase = Phase::Stable;
        self.store(turn);
    }

    fn part_of(&self, id: &Text) -> SyncGroupResponse {
        SyncGroupResponse::default()
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(self.protocol.clone())
            .with_assignment(
                self.roster.get(id).map(|it| it.assignment.clone()).unwrap_or_default(),
            )
    }
}
