//! The one place where our errors become Kafka's codes.

use crate::controller::Refusal;
use crate::protocol::{ErrorCode, Failure};
use crate::record::BatchError;
use crate::replication::EpochMismatch;
use crate::storage::StorageError;

impl From<&StorageError> for ErrorCode {
    /// Where an append's outcome is unknown, the code is one that clients retry.
    fn from(error: &StorageError) -> Self {
        match error {
            StorageError::File(_) | StorageError::Unusable(_) => Self::KafkaStorageError,
            StorageError::Closed => Self::NotLeaderOrFollower,
            StorageError::Damaged { .. } => Self::CorruptMessage,
            StorageError::InvalidName(_) => Self::InvalidTopicException,
            StorageError::OutOfRange { .. } => Self::OffsetOutOfRange,
            StorageError::LargerThanSegment => Self::RecordListTooLarge,
            StorageError::OutOfSequence { .. } => Self::OutOfOrderSequenceNumber,
            StorageError::StaleProducer { .. } => Self::InvalidProducerEpoch,
        }
    }
}

impl From<StorageError> for Failure {
    /// The node's paths are for its log, and not for clients.
    fn from(error: StorageError) -> Self {
        let code = ErrorCode::from(&error);
        let names_a_path = matches!(code, ErrorCode::KafkaStorageError | ErrorCode::CorruptMessage);
        Self { code, message: (!names_a_path).then(|| error.to_string().into()), record: None }
    }
}

impl From<BatchError> for Failure {
    fn from(error: BatchError) -> Self {
        let (code, record) = match error {
            BatchError::Corrupt(_) => (ErrorCode::CorruptMessage, None),
            BatchError::Invalid(_) | BatchError::ExpandsTooFar { .. } => {
                (ErrorCode::InvalidRecord, None)
            }
            BatchError::TooLarge { .. } => (ErrorCode::MessageTooLarge, None),
            BatchError::Timestamp { index, .. } => (ErrorCode::InvalidTimestamp, Some(index)),
            BatchError::TimestampType => (ErrorCode::InvalidTimestamp, None),
        };
        Self { code, message: Some(error.to_string().into()), record }
    }
}

impl From<EpochMismatch> for ErrorCode {
    fn from(mismatch: EpochMismatch) -> Self {
        match mismatch {
            EpochMismatch::ClientIsBehind => Self::FencedLeaderEpoch,
            EpochMismatch::ClientIsAhead => Self::UnknownLeaderEpoch,
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::Unavailable => ErrorCode::RequestTimedOut,
            Refusal::TopicExists(_) => ErrorCode::TopicAlreadyExists,
            Refusal::NameCollides(_) => ErrorCode::InvalidTopicException,
            Refusal::NameReserved(_) => ErrorCode::InvalidRequest,
            Refusal::UnknownName => ErrorCode::UnknownTopicOrPartition,
            Refusal::UnknownId => ErrorCode::UnknownTopicId,
            Refusal::NoPartitions => ErrorCode::InvalidPartitions,
            Refusal::TooManyPartitions => ErrorCode::PolicyViolation,
            Refusal::StaleBrokerEpoch => ErrorCode::StaleBrokerEpoch,
            Refusal::ReplicationFactor(_) | Refusal::Unreplicated | Refusal::NoLiveBroker => {
                ErrorCode::InvalidReplicationFactor
            }
            Refusal::Assignment => ErrorCode::InvalidReplicaAssignment,
            Refusal::Config(_) => ErrorCode::InvalidConfig,
        };
        Self::new(code, refusal)
    }
}
