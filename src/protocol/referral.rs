//! Where a client that has come to the wrong node should go (KIP-951).

use std::collections::BTreeMap;

use bytes::BufMut;

use super::wire::Writer;
use crate::config::HostPort;
use crate::record::LeaderEpoch;

/// The leaders of some of a request's partitions.
#[derive(Default)]
pub struct Referrals {
    /// By position in the request.
    pub leaders: BTreeMap<usize, (u32, LeaderEpoch)>,
    /// Each node's address and rack.
    pub nodes: BTreeMap<u32, (HostPort, Option<String>)>,
}

impl Referrals {
    /// The field for one partition, if it has one.
    pub(super) fn leader(&self, position: usize) -> Option<impl FnOnce(&mut Writer<'_>)> {
        let &(node, epoch) = self.leaders.get(&position)?;
        Some(move |writer: &mut Writer<'_>| {
            writer.out.put_u32(node);
            writer.out.put_i32(epoch.to_wire());
            writer.no_tags();
        })
    }

    /// The field for the whole response, if it has one.
    pub(super) fn endpoints(&self) -> Option<impl FnOnce(&mut Writer<'_>)> {
        (!self.nodes.is_empty()).then_some(|writer: &mut Writer<'_>| {
            writer.length(Some(self.nodes.len()));
            for (&node, (address, rack)) in &self.nodes {
                writer.out.put_u32(node);
                writer.string(Some(address.host.as_bytes()));
                writer.out.put_i32(address.port.into());
                writer.string(rack.as_deref().map(str::as_bytes));
                writer.no_tags();
            }
        })
    }
}
