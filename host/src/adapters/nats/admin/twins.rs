//! Detects a twin: a deployment of the same name in another JetStream domain that leaf nodes join to this one.
//!
//! Subjects cross a leaf link, so each deployment would store the other's records and ack the other's events.

use std::time::Duration;

use futures_util::StreamExt;

use super::{Admin, ProvisionError, consumers::DELAYS};
use crate::{
    adapters::nats::client::{ApiError, Client, acks, requests},
    observe::hindrances::Hindrance,
};

/// How often the host looks, and so the longest that a twin's reply may take.
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// How long a start is held up for a twin's answer, where the server has a domain.
const FIRST_LOOK_TAKES: Duration = Duration::from_millis(300);

pub struct Twins<'a> {
    pub(super) admin: &'a Admin,
    pub(super) client: &'a Client,
}

impl Twins<'_> {
    /// Fails if the latest look found a twin.
    pub(super) fn refuse(&self) -> Result<(), ProvisionError> {
        if self.admin.has_twin.get() { Err(ProvisionError::Refused(self.describe())) } else { Ok(()) }
    }

    /// Looks once, briefly, so that nothing is created or read beside a twin.
    pub(super) async fn look(&self) {
        let has_domain =
            self.client.settings.domain.is_some() || self.client.connection.raw.server_info().domain.is_some();
        self.update(if has_domain { FIRST_LOOK_TAKES } else { Duration::ZERO }).await;
    }

    /// Keeps looking for as long as it is polled, since a leaf node can join at any time.
    pub async fn watch(&self) {
        let mut hindrance = Hindrance::default();
        loop {
            if self.admin.has_twin.get() {
                hindrance.set(None, self.describe());
            } else {
                hindrance.clear();
            }
            let next = tokio::time::Instant::now() + LOOK_EVERY;
            if self.client.has_jetstream() && self.client.connection.is_connected() {
                self.update(LOOK_EVERY).await;
            }
            tokio::time::sleep_until(next).await;
        }
    }

    fn describe(&self) -> String {
        format!(
            "another JetStream domain that is joined to this one also has a deployment named `{}`, and each would \
             acknowledge the other's events; give one of them another `name`, or both the same `nats.domain`",
            self.client.names.0
        )
    }

    async fn update(&self, stall: Duration) {
        // Twice, because two nodes can both answer for a moment during an election.
        let probed = async { Ok::<_, ApiError>(self.probe(stall).await? && self.probe(stall).await?) };
        // If the server cannot be asked, the routes say so, and the last finding stands.
        if let Ok(found) = probed.await
            && self.admin.has_twin.replace(found) != found
        {
            self.client.directory.changes.send_replace(());
        }
    }

    /// Every deployment has a consumer of delayed messages, which replies to an ack probe from any domain.
    async fn probe(&self, stall: Duration) -> Result<bool, ApiError> {
        let work = self.client.names.work_stream();
        let probe = acks::probe(&work, DELAYS);
        let replies = requests::request_many(self.client, probe, LOOK_EVERY, stall).await?;
        Ok(match replies.take(2).count().await {
            0 => false,
            1 => self.client.api.consumer(&work, DELAYS).await?.is_none(),
            _ => true,
        })
    }
}
