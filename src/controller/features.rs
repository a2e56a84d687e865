//! Kafka's feature levels, by which clients and tools tell what a cluster does.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::decide::Decision;
use super::{Image, Outcome, Record, Refusal};

/// Until it is changed, a feature is at its highest level. Level 0 is off.
pub struct Feature {
    pub name: &'static str,
    pub levels: RangeInclusive<i16>,
}

const GROUPS: Feature = Feature { name: "group.version", levels: 0..=1 };

const TRANSACTIONS: Feature = Feature { name: "transaction.version", levels: 0..=2 };

pub const FEATURES: [Feature; 4] = [
    Feature { name: "eligible.leader.replicas.version", levels: 1..=1 },
    GROUPS,
    // That of Kafka 4.4. Tools take the broker's release from it.
    Feature { name: "metadata.version", levels: 33..=33 },
    TRANSACTIONS,
];

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FeatureUpdate {
    pub name: String,
    pub level: i16,
    pub is_downgrade: bool,
}

impl Image {
    pub fn level_of(&self, feature: &Feature) -> i16 {
        *self.features.get(feature.name).unwrap_or(feature.levels.end())
    }

    /// Whether groups may use the protocol of KIP-848.
    pub fn serves_consumer_protocol(&self) -> bool {
        self.level_of(&GROUPS) >= 1
    }

    /// From 1 on, the coordinator's records have tagged fields. From 2 on, clients use KIP-890.
    pub fn transaction_version(&self) -> i16 {
        self.level_of(&TRANSACTIONS)
    }

    pub(super) fn update_features(
        &self,
        updates: Vec<FeatureUpdate>,
        validate_only: bool,
    ) -> Decision {
        let records =
            updates.into_iter().filter_map(|update| self.update_feature(update).transpose());
        let records = records.collect::<Result<_, _>>().map_err(Refusal::Feature)?;
        Ok((if validate_only { Vec::new() } else { records }, Outcome::Done))
    }

    fn update_feature(&self, update: FeatureUpdate) -> Result<Option<Record>, String> {
        let FeatureUpdate { name, level, is_downgrade } = update;
        let feature = FEATURES.iter().find(|feature| feature.name == name);
        let feature = feature.ok_or_else(|| format!("this release has no feature {name:?}"))?;
        let (current, (least, most)) =
            (self.level_of(feature), feature.levels.clone().into_inner());
        if !feature.levels.contains(&level) {
            Err(format!("{name} cannot be {level}; this release has levels {least} to {most}"))
        } else if level == current {
            Ok(None)
        } else if is_downgrade == (level < current) {
            Ok(Some(Record::FeatureChanged(name, level)))
        } else {
            let direction = if is_downgrade { "an upgrade" } else { "a downgrade" };
            Err(format!("{name} is {current}, so ask for {level} as {direction}"))
        }
    }
}
