//! The one place where our errors become Kafka's codes.

use crate::controller::Refusal;
use crate::protocol::{ErrorCode, Failure};
use crate::record::BatchError;
use crate::replication::ReplicaError;
use crate::storage::StorageError;

impl From<&StorageError> for ErrorCode {
    /// Where an append's outcome is unknown, the code is one that clients retry.
    fn from(error: &StorageError) -> Self {
        match error {
            StorageError::File(_) | StorageError::Unusable(_) => Self::KafkaStorageError,
            StorageError::Closed => Self::NotLeaderOrFollower,
            StorageError::Damaged { .. } | StorageError::BadCopy(_) => Self::CorruptMessage,
            StorageError::InvalidName(_) => Self::InvalidTopicException,
            StorageError::OutOfRange { .. } => Self::OffsetOutOfRange,
            StorageError::LargerThanSegment => Self::RecordListTooLarge,
            StorageError::OutOfSequence { .. } => Self::OutOfOrderSequenceNumber,
            StorageError::StaleProducer { .. } => Self::InvalidProducerEpoch,
            StorageError::StaleCoordinator { .. } => Self::TransactionCoordinatorFenced,
            StorageError::OutsideTransaction => Self::InvalidTxnState,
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
            BatchError::Keyless { index } => (ErrorCode::InvalidRecord, Some(index)),
            BatchError::TimestampType => (ErrorCode::InvalidTimestamp, None),
        };
        Self { code, message: Some(error.to_string().into()), record }
    }
}

impl From<ReplicaError> for Failure {
    fn from(error: ReplicaError) -> Self {
        let code = match error {
            ReplicaError::Storage(error) => return error.into(),
            ReplicaError::NotLeader | ReplicaError::HandingOver => ErrorCode::NotLeaderOrFollower,
            ReplicaError::ClientIsBehind => ErrorCode::FencedLeaderEpoch,
            ReplicaError::ClientIsAhead => ErrorCode::UnknownLeaderEpoch,
            ReplicaError::TooFewInSync => ErrorCode::NotEnoughReplicas,
            ReplicaError::TooFewAfterAppend => ErrorCode::NotEnoughReplicasAfterAppend,
            ReplicaError::TimedOut => ErrorCode::RequestTimedOut,
            ReplicaError::OffsetUnknown => ErrorCode::OffsetNotAvailable,
        };
        Self::new(code, error)
    }
}

impl From<ReplicaError> for ErrorCode {
    fn from(error: ReplicaError) -> Self {
        Failure::from(error).code
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::Unavailable => ErrorCode::RequestTimedOut,
            Refusal::TopicExists(_) => ErrorCode::TopicAlreadyExists,
            Refusal::NameCollides(_) => ErrorCode::InvalidTopicException,
            Refusal::NameReserved(_) | Refusal::Internal(_) | Refusal::NodeSetting(_) => {
                ErrorCode::InvalidRequest
            }
            Refusal::UnknownName | Refusal::UnknownPartition => ErrorCode::UnknownTopicOrPartition,
            Refusal::UnknownId => ErrorCode::UnknownTopicId,
            Refusal::NoPartitions | Refusal::NoMorePartitions(_) => ErrorCode::InvalidPartitions,
            Refusal::TooManyPartitions => ErrorCode::PolicyViolation,
            Refusal::StaleBrokerEpoch => ErrorCode::StaleBrokerEpoch,
            Refusal::ReplicationFactor(_) | Refusal::CountChanged(_) | Refusal::NoLiveBroker => {
                ErrorCode::InvalidReplicationFactor
            }
            Refusal::Assignment
            | Refusal::NewAssignments
            | Refusal::Target
            | Refusal::CannotGoBack => ErrorCode::InvalidReplicaAssignment,
            Refusal::Config(_) => ErrorCode::InvalidConfig,
            Refusal::UnknownBroker(_) => ErrorCode::BrokerIdNotRegistered,
            Refusal::ElectionNotNeeded => ErrorCode::ElectionNotNeeded,
            Refusal::PreferredUnavailable => ErrorCode::PreferredLeaderNotAvailable,
            Refusal::NobodyToElect => ErrorCode::EligibleLeadersNotAvailable,
            Refusal::TooManyGroupSettings => ErrorCode::PolicyViolation,
            Refusal::Feature(_) => ErrorCode::InvalidUpdateVersion,
            Refusal::StillRunning(_) | Refusal::StillVoting(_) | Refusal::StillHolding(..) => {
                ErrorCode::InvalidRequest
            }
            Refusal::NotMoving => ErrorCode::NoReassignmentInProgress,
        };
        Self::new(code, refusal)
    }
}
