//! One-off exchanges with the server, for commands and for answering questions about the host.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{
    Stream, StreamExt,
    stream::{self, SelectAll},
};
use sandpost_core::{
    event::{Event, Post},
    route::Subscription,
    subject,
};

use super::{
    Nats, PlaceError,
    link::{self, LinkError},
    read::{Size, Which},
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
        self.directory.destinations().capturing(subject).map(|stream| stream.config.name.clone())
    }

    /// Whether a stream answers what is published to `subject`.
    pub fn is_captured(&self, subject: &str) -> bool {
        self.directory.destinations().capturing(subject).is_some()
    }

    /// Fails if the server refused a core publish to `subject` in `publish`.
    pub async fn confirming<T>(&self, subject: &str, publish: impl Future<Output = T>) -> Result<T, LinkError> {
        let mark = self.link.mark();
        let published = publish.await;
        self.link.round_trip().await?;
        self.link.verify(subject, mark).map(|()| published)
    }

    /// Asks everyone who listens. The first answer may take `patience`, and each later one `stragglers`.
    pub(super) async fn survey(
        &self,
        question: Post,
        patience: Duration,
        stragglers: Duration,
    ) -> Result<impl Stream<Item = Bytes>, LinkError> {
        let inbox = self.link.client.new_inbox();
        let replies = link::subscribe(&self.link.client, inbox.clone(), None).await;
        let subject = question.subject.clone();
        self.confirming(&subject, self.link.publish(question, Some(inbox.into()))).await??;
        Ok(stream::unfold((replies, patience), move |(mut replies, patience)| async move {
            let reply = tokio::time::timeout(patience, replies.next()).await.ok()??;
            reply.status.is_none().then_some((reply.payload, (replies, stragglers)))
        }))
    }

    /// Asks every running host of this name, through the services API.
    pub async fn ask_hosts(&self, verb: &str) -> Result<Vec<Bytes>, LinkError> {
        let question = Post { subject: format!("$SRV.{verb}.{}", self.names.0), ..Post::default() };
        Ok(self.survey(question, link::PATIENCE, STRAGGLERS).await?.collect().await)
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
            while let Some(stored) = self
                .api
                .message(name, Which::Next(filter, found.last().map_or(begin, |last| last + 1)), Size::Any)
                .await?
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
        let stored = self.api.message(&stream.config.name, Which::At(sequence), Size::Any).await?;
        Ok(stored.map(|stored| Event::stored(stored.post, &stream.config.name, sequence, stored.timestamp_ns)))
    }
}
