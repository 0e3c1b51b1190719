//! Why a stream or a consumer could not be provisioned, by what the caller should do next.

use crate::adapters::nats::client::{ApiError, connection::ConnectionError};

#[derive(Clone, Debug, thiserror::Error)]
pub enum ProvisionError {
    /// The manifest asks for what this server cannot give.
    #[error("{0}")]
    Refused(String),
    /// Someone has to act, on the server or in the manifest.
    #[error("{0}")]
    Blocked(String),
    /// A host with another manifest has migrated the consumer, so this host must stop reading.
    #[error("{0}")]
    Superseded(String),
    /// Another try may well succeed.
    #[error("{0}")]
    Transient(ApiError),
}

impl From<ApiError> for ProvisionError {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::NoJetStream => Self::Refused(error.to_string()),
            ApiError::Connection(denied @ ConnectionError::Denied(_)) => Self::Blocked(denied.to_string()),
            other => Self::Transient(other),
        }
    }
}
