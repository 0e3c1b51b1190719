//! One-off exchanges with the server, for commands and for answering questions about the host.

use std::time::Duration;

use futures_util::{StreamExt, stream::SelectAll};
use sandpost_core::{
    event::{Event, Post},
    route::Subscription,
    subject,
};

use super::{
    Nats, PlaceError,
    link::{self, LinkError},
    wire,
};

/// How long after the latest answer more are waited for.
const STRAGGLERS: Duration = Duration::from_millis(300);

impl Nats {
    pub async fn request(&self, request: Post, patience: Duration) -> Result<Post, LinkError> {
        self.link.ask(request, patience).await.map(wire::to_post)
    }

    /// The stream that would store a message on `subject`.
    pub fn stream_for(&self, subject: &str) -> Option<String> {
        self.directory.capturing(subject).map(|stream| stream.config.name.clone())
    }

    /// Fails if the server refused a core publish to `subject` in `publish`.
    pub async fn confirming<T>(&self, subject: &str, publish: impl Future<Output = T>) -> Result<T, LinkError> {
        let mark = self.link.mark();
        let published = publish.await;
        self.link.round_trip().await?;
        self.link.verify(subject, mark).map(|()| published)
    }

    /// Asks everyone who listens on `subject`, and returns their answers.
    pub async fn survey(&self, subject: String, patience: Duration) -> Result<Vec<bytes::Bytes>, LinkError> {
        let (client, inbox, mut answers) = (&self.link.client, self.link.client.new_inbox(), Vec::new());
        let mut replies = link::subscribe(client, inbox.clone(), None).await;
        let ask = client.publish_with_reply(subject.clone(), inbox, Default::default());
        self.confirming(&subject, ask).await?.map_err(|_| LinkError::Interrupted)?;
        while let Ok(Some(reply)) =
            tokio::time::timeout(if answers.is_empty() { patience } else { STRAGGLERS }, replies.next()).await
            && reply.status.is_none()
        {
            answers.push(reply.payload);
        }
        Ok(answers)
    }

    /// Answers requests on `subjects`, given the subject of each, for as long as it is polled.
    pub async fn respond(
        &self,
        subjects: impl Iterator<Item = String>,
        listening: impl FnOnce(),
        answer: impl AsyncFn(&str) -> Vec<u8>,
    ) {
        let (link, mut requests) = (self.open_link("services").await, SelectAll::new());
        for subject in subjects {
            requests.push(link::subscribe(&link.client, subject, None).await);
        }
        // A refusal is logged, and costs nothing but these answers.
        let _ = link.round_trip().await;
        listening();
        while let Some(request) = requests.next().await {
            // The asker picks the reply subject, and must not get the host to publish where it could not itself.
            let is_inbox =
                |reply: &str| reply.starts_with('_') || reply.starts_with(&format!("{}.", self.settings.inbox_prefix));
            if let Some(reply) = request.reply.filter(|reply| is_inbox(reply) && subject::check_literal(reply).is_ok())
            {
                let _ = link.client.publish(reply, answer(&request.subject).await.into()).await;
            }
        }
    }

    /// The sequences of the last `count` events that a durable route's stream holds for it, oldest first.
    pub async fn latest_sequences(&self, subscription: &Subscription, count: usize) -> Result<Vec<u64>, PlaceError> {
        let Some(stream) = self.find_stream(subscription)? else { return Ok(Vec::new()) };
        let (name, filter) = (&stream.config.name, subscription.route.subject.as_str());
        // A stream can only be read forwards, so ever longer stretches are read, each before the last.
        let (mut latest, mut end, mut stretch) = (Vec::new(), stream.state.last_seq + 1, count as u64);
        while latest.len() < count && end > stream.state.first_seq.max(1) {
            let (begin, mut found) = (end.saturating_sub(stretch).max(1), Vec::new());
            while let Some(stored) =
                self.api.next_message(name, filter, found.last().map_or(begin, |last| last + 1)).await?
                && stored.sequence < end
            {
                found.push(stored.sequence);
            }
            found.append(&mut latest);
            (latest, end, stretch) = (found, begin, stretch * 2);
        }
        Ok(latest.split_off(latest.len().saturating_sub(count)))
    }

    /// Reads an event of a durable route without consuming it.
    pub async fn stored_event(&self, subscription: &Subscription, sequence: u64) -> Result<Option<Event>, PlaceError> {
        let Some(stream) = self.find_stream(subscription)? else { return Ok(None) };
        let stored = self.api.message(&stream.config.name, serde_json::json!({ "seq": sequence })).await?;
        Ok(stored.map(|stored| Event::stored(stored.post, &stream.config.name, sequence, stored.timestamp_ns)))
    }
}
