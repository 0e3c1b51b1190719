//! One pull request, within its consumer's limits, and the status message that ends it.

use std::time::Duration;

use async_nats::Message;
use serde::Serialize;

use super::info::ConsumerConfig;

#[derive(Serialize)]
pub struct Pull {
    pub batch: usize,
    /// 0 for no limit.
    pub max_bytes: usize,
    /// In nanoseconds.
    expires: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<String>,
}

impl Pull {
    /// Asks for no more than the consumer allows, since the server would refuse the whole request.
    pub fn new(consumer: &ConsumerConfig, batch: usize, max_bytes: usize, expires: Duration) -> Self {
        let at_most = |wanted: usize, limit: usize| if limit == 0 { wanted } else { wanted.min(limit) };
        Self {
            batch: at_most(batch, consumer.max_batch),
            max_bytes: at_most(max_bytes, consumer.max_bytes),
            expires: at_most(expires.as_nanos() as usize, consumer.max_expires as usize) as u64,
            group: consumer.priority_groups.first().cloned(),
        }
    }

    pub fn lasts(&self) -> Duration {
        Duration::from_nanos(self.expires)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("numbers and a string are always JSON")
    }
}

/// Why a pull request ended.
pub enum End {
    /// The request expired, or its batch is complete.
    Done,
    /// The next message is larger than what was left of `max_bytes`.
    TooLarge,
    /// The status, in words.
    Refused(String),
}

impl End {
    pub fn of(status: &Message) -> Self {
        let code = status.status.map_or(0, |code| code.as_u16());
        match (code, status.description.as_deref().unwrap_or_default()) {
            (404 | 408, _) | (409, "Batch Completed") => Self::Done,
            (409, "Message Size Exceeds MaxBytes") => Self::TooLarge,
            (503, "") => Self::Refused("the consumer is gone or has no leader".into()),
            (code, description) => Self::Refused(format!("{code} {description}")),
        }
    }
}
