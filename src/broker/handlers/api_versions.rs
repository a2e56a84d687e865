//! ApiVersions: what this broker serves.

use bytes::BytesMut;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use crate::broker::api::{APIS, Api};
use crate::broker::request::{Fault, Request};
use crate::controller::FEATURES;
use crate::protocol::ErrorCode;
use crate::protocol::Key::Kafka;

pub async fn handle(mut request: Request, body: BytesMut) -> Result<(), Fault> {
    let response = ApiVersionsResponse::default();
    let own =
        APIS.iter().find(|api| api.key == Kafka(ApiKey::ApiVersions)).expect("it was dispatched");
    if !own.versions.contains(&request.version()) {
        // Every client can read version 0, and tries again with a version from this one entry.
        request.header.version = 0;
        return request.respond_with(
            &response
                .with_error_code(ErrorCode::UnsupportedVersion.code())
                .with_api_keys(vec![describe(own)]),
        );
    }
    request.respond_with(&match check(&request, &request.decode(body)?) {
        Ok(()) => {
            let public = APIS.iter().filter(|api| matches!(api.key, Kafka(_)));
            with_features(response, &request).with_api_keys(public.map(describe).collect())
        }
        Err(error) => response.with_error_code(error.code()),
    })
}

fn with_features(response: ApiVersionsResponse, request: &Request) -> ApiVersionsResponse {
    let metadata = request.shard().metadata();
    // Clients from before version 4 fail on a range that starts at 0.
    let supported = FEATURES.iter().filter(|it| request.version() >= 4 || *it.levels.start() > 0);
    let supported = supported.map(|feature| {
        SupportedFeatureKey::default()
            .with_name(feature.name.into())
            .with_min_version(*feature.levels.start())
            .with_max_version(*feature.levels.end())
    });
    let levels = FEATURES.iter().map(|feature| (feature.name, metadata.image.level_of(feature)));
    let finalized = levels.filter(|&(_, level)| level > 0).map(|(name, level)| {
        FinalizedFeatureKey::default()
            .with_name(name.into())
            .with_min_version_level(level)
            .with_max_version_level(level)
    });
    let (epoch, counter) = (metadata.version.epoch().0, metadata.version.counter());
    response
        .with_supported_features(supported.collect())
        .with_finalized_features_epoch(i64::from(epoch) << 32 | i64::from(counter))
        .with_finalized_features(finalized.collect())
}

fn check(request: &Request, asked: &ApiVersionsRequest) -> Result<(), ErrorCode> {
    let software = [&asked.client_software_name, &asked.client_software_version];
    if request.version() >= 3 && !software.iter().all(|word| is_software_word(word)) {
        return Err(ErrorCode::InvalidRequest);
    }
    // A client that says whom it expects is told if somebody else has the address now (KIP-1242).
    let shard = request.shard();
    match (&asked.cluster_id, asked.node_id) {
        (None, -1) => Ok(()),
        (None, _) | (_, -1) => Err(ErrorCode::InvalidRequest),
        (Some(cluster), node)
            if **cluster == shard.metadata().cluster_id.to_string()
                && node as u32 == shard.config.node_id =>
        {
            Ok(())
        }
        _ => Err(ErrorCode::RebootstrapRequired),
    }
}

/// Letters and digits, with '-' and '.' allowed between them.
fn is_software_word(word: &str) -> bool {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "-.".contains(character);
    !word.is_empty() && word.chars().all(is_allowed) && word.trim_matches(['-', '.']) == word
}

fn describe(api: &Api) -> ApiVersion {
    let (min, max) = api.advertised_versions().into_inner();
    ApiVersion::default().with_api_key(api.key.code()).with_min_version(min).with_max_version(max)
}
