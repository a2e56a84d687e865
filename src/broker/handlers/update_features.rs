//! UpdateFeatures: changes the levels of all the features that it names, or of none.

use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::update_features_response::UpdatableFeatureResult;
use kafka_protocol::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};

use super::code_and_message;
use crate::broker::petition::patience;
use crate::broker::request::Request;
use crate::controller::{Command, FeatureUpdate, Refusal};
use crate::protocol::Failure;

pub async fn handle(request: &Request, asked: UpdateFeaturesRequest) -> UpdateFeaturesResponse {
    let updates: Result<_, _> = asked.feature_updates.iter().map(parse).collect();
    let command = updates
        .map(|updates| Command::UpdateFeatures { updates, validate_only: asked.validate_only });
    let outcome = request.petition_valid(vec![command], patience(asked.timeout_ms)).await.remove(0);

    let (code, message) = code_and_message(&outcome);
    let updated = asked.feature_updates.into_iter().filter(|_| outcome.is_ok());
    let results = updated.map(|it| {
        UpdatableFeatureResult::default().with_feature(it.feature).with_error_message(None)
    });
    UpdateFeaturesResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_results(results.collect())
}

/// No downgrade of ours loses anything, so a safe one and an unsafe one are the same.
fn parse(key: &FeatureUpdateKey) -> Result<FeatureUpdate, Failure> {
    let is_downgrade = match key.upgrade_type {
        1 => key.allow_downgrade,
        2 | 3 => true,
        other => return Err(Refusal::Feature(format!("there is no upgrade type {other}")).into()),
    };
    Ok(FeatureUpdate { name: key.feature.to_string(), level: key.max_version_level, is_downgrade })
}
