//! The static members of a group, of either protocol.

use std::collections::BTreeMap;

use kafka_protocol::messages::leave_group_request::MemberIdentity;

use super::Text;
use crate::protocol::ErrorCode;

/// The member id that each instance has at the moment.
#[derive(Default)]
pub struct Instances(BTreeMap<Text, Text>);

impl Instances {
    pub fn get(&self, instance: &Text) -> Option<&Text> {
        self.0.get(instance)
    }

    /// It does nothing for a dynamic member.
    pub fn add(&mut self, instance: Option<&Text>, id: &Text) {
        self.0.extend(instance.map(|instance| (instance.clone(), id.clone())));
    }

    pub fn remove(&mut self, instance: Option<&Text>) {
        instance.and_then(|instance| self.0.remove(instance));
    }

    /// A static member that comes with an old id has been replaced.
    pub fn check(&self, id: &Text, instance: Option<&Text>) -> Result<(), ErrorCode> {
        match instance.map(|instance| self.get(instance)) {
            Some(None) => Err(ErrorCode::UnknownMemberId),
            Some(Some(current)) if current != id => Err(ErrorCode::FencedInstanceId),
            _ => Ok(()),
        }
    }

    /// An administrator names a static member by its instance alone.
    pub fn id_of(&self, leaver: &MemberIdentity) -> Text {
        let instance = leaver.group_instance_id.as_ref().filter(|_| leaver.member_id.is_empty());
        instance.and_then(|it| self.get(it)).unwrap_or(&leaver.member_id).clone()
    }
}
