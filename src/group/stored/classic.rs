//! Kafka's `GroupMetadataValue`, versions 0 to 4.

use bytes::BufMut;

use crate::group::classic::{Profile, Protocol, Snapshot};
use crate::group::turn::millis;
use crate::protocol::{Malformed, Reader, Writer};
use crate::record::Timestamp;

const FIRST_WITH_REBALANCE_TIMEOUT: i16 = 1;
const FIRST_WITH_TIME: i16 = 2;
/// Kafka still writes this one.
const FIRST_WITH_INSTANCE_ID: i16 = 3;
const FIRST_FLEXIBLE: i16 = 4;

/// Of a member's protocols, only the chosen one is stored.
pub fn encode(value: &mut Writer<'_>, group: &Snapshot) {
    value.out.put_i16(FIRST_WITH_INSTANCE_ID);
    value.text(&group.protocol_type);
    value.out.put_i32(group.generation);
    value.text_or_null(group.protocol.as_deref());
    value.text_or_null(group.leader.as_deref());
    value.out.put_i64(group.changed.0);
    value.array(&group.members, |value, (id, profile, assignment)| {
        value.text(id);
        value.text_or_null(profile.instance_id.as_deref());
        value.text(&profile.client_id);
        value.text(&profile.host);
        value.out.put_i32(profile.rebalance_timeout.as_millis() as i32);
        value.out.put_i32(profile.session_timeout.as_millis() as i32);
        value.blob(&profile.metadata_for(group.protocol.as_ref()));
        value.blob(assignment);
    });
}

pub fn decode(value: &mut Reader<'_>, version: i16) -> Result<Snapshot, Malformed> {
    value.flexible = version >= FIRST_FLEXIBLE;
    let (protocol_type, generation) = (value.text()?, value.i32()?);
    let (protocol, leader) = (value.text_or_null()?, value.text_or_null()?);
    let changed = Timestamp(if version >= FIRST_WITH_TIME { value.i64()? } else { -1 });
    let members = value.array(|value| {
        let id = value.text()?;
        let instance_id =
            if version >= FIRST_WITH_INSTANCE_ID { value.text_or_null()? } else { None };
        let (client_id, host) = (value.text()?, value.text()?);
        let rebalance_ms = if version >= FIRST_WITH_REBALANCE_TIMEOUT { value.i32()? } else { -1 };
        let session_timeout = millis(value.i32()?);
        let profile = Profile {
            instance_id,
            client_id,
            host,
            rebalance_timeout: if rebalance_ms < 0 {
                session_timeout
            } else {
                millis(rebalance_ms)
            },
            session_timeout,
            protocols: vec![Protocol {
                name: protocol.clone().unwrap_or_default(),
                metadata: value.blob()?,
            }],
        };
        let assignment = value.blob()?;
        value.skip_tags().map(|()| (id, profile, assignment))
    })?;
    Ok(Snapshot { protocol_type, generation, protocol, leader, changed, members })
}
