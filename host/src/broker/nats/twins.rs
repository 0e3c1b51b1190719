//! Notices a deployment of the same name in another JetStream domain that leaf nodes join to this one.
//!
//! Subjects cross a leaf link, so each of the two would store the other's records and acknowledge the other's events.

use std::time::Duration;

use futures_util::StreamExt;
use sandpost_core::event::Post;

use super::{ApiError, Nats, PlaceError, placement::DELAYS};
use crate::observe::hindrances::Hindrance;

/// How often the host looks, and so how far away a twin may be.
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// How long a start is held up for a twin's answer, where the server has a domain.
const FIRST_LOOK_TAKES: Duration = Duration::from_millis(300);

impl Nats {
    pub(super) fn refuse_twin(&self) -> Result<(), PlaceError> {
        if self.has_twin.get() { Err(PlaceError::Refused(self.describe_twin())) } else { Ok(()) }
    }

    /// Looks before anything is made or read.
    pub(super) async fn look_for_twin(&self) {
        let has_domain = self.settings.domain.is_some() || self.link.client.server_info().domain.is_some();
        self.note_twin(if has_domain { FIRST_LOOK_TAKES } else { Duration::ZERO }).await;
    }

    /// Keeps looking for as long as it is polled, since a leaf node can join at any time.
    pub async fn watch_for_twin(self) {
        let mut hindrance = Hindrance::default();
        loop {
            if self.has_twin.get() {
                hindrance.set(None, self.describe_twin());
            } else {
                hindrance.clear();
            }
            let next = tokio::time::Instant::now() + LOOK_EVERY;
            if self.has_jetstream() && self.link.is_connected() {
                self.note_twin(LOOK_EVERY).await;
            }
            tokio::time::sleep_until(next).await;
        }
    }

    fn describe_twin(&self) -> String {
        format!(
            "another JetStream domain that is joined to this one also has a deployment named `{}`, and each would \
             acknowledge the other's events; give one of them another `name`, or both the same `nats.domain`",
            self.names.0
        )
    }

    async fn note_twin(&self, patience: Duration) {
        // Twice, because two nodes can both answer for a moment during an election.
        let heard = async { Ok::<_, ApiError>(self.hears_twin(patience).await? && self.hears_twin(patience).await?) };
        // If the server cannot be asked, the routes say so, and the last finding stands.
        if let Ok(found) = heard.await
            && self.has_twin.replace(found) != found
        {
            self.directory.changes.send_replace(());
        }
    }

    /// Every deployment has a consumer of delayed messages, which answers a keep-alive from anywhere.
    async fn hears_twin(&self, patience: Duration) -> Result<bool, ApiError> {
        let work = self.names.work_stream();
        let question: Post = super::acks::probe(&work, DELAYS);
        Ok(match self.survey(question, LOOK_EVERY, patience).await?.take(2).count().await {
            0 => false,
            1 => self.api.consumer(&work, DELAYS).await?.is_none(),
            _ => true,
        })
    }
}
