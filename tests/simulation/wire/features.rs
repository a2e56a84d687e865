//! Feature levels.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::*;
use ringwater::runtime::sleep;

use super::client::*;
use super::like_kafka;
use super::settings::SETTLING;

pub const GROUPS: &str = "group.version";
pub const UP: i8 = 1;
pub const DOWN: i8 = 2;

pub fn update(changes: &[(&str, i16, i8)]) -> UpdateFeaturesRequest {
    let keys = changes.iter().map(|&(name, level, direction)| {
        FeatureUpdateKey::default()
            .with_feature(text(name))
            .with_max_version_level(level)
            .with_upgrade_type(direction)
    });
    UpdateFeaturesRequest::default().with_feature_updates(keys.collect())
}

async fn features(client: &mut Client, version: i16) -> ApiVersionsResponse {
    let request = ApiVersionsRequest::default()
        .with_client_software_name(text("a"))
        .with_client_software_version(text("1"));
    client.call(&request, version).await
}

fn level(features: &ApiVersionsResponse, name: &str) -> Option<i16> {
    Some(features.finalized_features.iter().find(|it| *it.name == *name)?.max_version_level)
}

#[test]
fn a_range_that_starts_at_zero_is_hidden_from_clients_that_would_fail_on_it() {
    like_kafka(async |mut client| {
        for (version, expected) in [(3, None), (4, Some((0, 1)))] {
            let features = features(&mut client, version).await;
            let groups = features.supported_features.iter().find(|it| *it.name == *GROUPS);
            assert_eq!(groups.map(|it| (it.min_version, it.max_version)), expected);
            assert_eq!(level(&features, "metadata.version"), Some(33));
        }
    });
}

#[test]
fn a_feature_is_turned_off_and_on_and_a_wrong_update_changes_nothing() {
    like_kafka(async |mut client| {
        let off = (GROUPS, 0, DOWN);
        for wrong in [
            update(&[(GROUPS, 0, UP)]),
            update(&[(GROUPS, 2, UP)]),
            update(&[(GROUPS, -1, DOWN)]),
            update(&[(GROUPS, 0, 0)]),
            update(&[off, ("no.such.feature", 1, UP)]),
            update(&[off, ("metadata.version", 20, DOWN)]),
        ] {
            for version in 1..=2 {
                let answer = client.call(&wrong, version).await;
                assert_eq!(
                    (error(answer.error_code), answer.results.len()),
                    (Some(InvalidUpdateVersion), 0),
                    "{wrong:?}"
                );
            }
        }
        assert_eq!(client.call(&update(&[off]).with_validate_only(true), 1).await.error_code, 0);
        sleep(SETTLING).await;
        let mut before = features(&mut client, 4).await;
        assert_eq!(level(&before, GROUPS), Some(1));

        for (change, version, expected) in [(off, 2, None), ((GROUPS, 1, UP), 0, Some(1))] {
            let answer = client.call(&update(&[change]), version).await;
            assert_eq!((answer.error_code, answer.results.len()), (0, usize::from(version < 2)));
            sleep(SETTLING).await;
            let after = features(&mut client, 4).await;
            assert_eq!(level(&after, GROUPS), expected);
            assert!(after.finalized_features_epoch > before.finalized_features_epoch);
            before = after;
        }
    });
}
