//! Posts outputs and stores records, and does not return until the server has them.

use std::time::Duration;

use async_nats::Message;
use sandpost_core::{
    event::Post,
    header,
    names::Queue,
    output::Checked,
    record::{Encoded, Record},
    text::quoted,
};
use serde::de::IgnoredAny;
use smallvec::SmallVec;

use super::{
    Nats,
    answers::Wants,
    api::{self, ApiError, StreamConfig, code},
    link::LinkError,
};
use crate::{
    broker::{Assurance, Broker, Refusal},
    observe::repeats,
};

/// The client's queue is bounded in count, so anything larger than this waits until the server has read it.
const UNWATCHED_BYTES: usize = 16 << 10;

/// Pauses that grow from a few milliseconds to a second.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    pub async fn pause(&mut self) {
        let longest_ms = (10u64 << self.0.min(7)).min(1_000);
        self.0 += 1;
        tokio::time::sleep(Duration::from_millis(fastrand::u64(longest_ms / 2..=longest_ms))).await;
    }
}

impl Broker for Nats {
    fn max_payload(&self) -> usize {
        self.link.client.max_payload()
    }

    fn admit(&self, outputs: &Checked) -> Result<(), String> {
        if !outputs.later.is_empty() && !self.directory.has_jetstream.get() {
            return Err("a delayed message needs JetStream; start the server with `-js`".into());
        }
        // A lone output is checked by posting it.
        let several = outputs.now.len() + outputs.later.len() > 1;
        for post in outputs.now.iter().filter(|_| several).chain(outputs.later.iter().map(|(_, post)| post)) {
            if let Some(stream) = self.directory.capturing(&post.subject)
                && (1..post.size() as i64).contains(&stream.config.max_msg_size)
            {
                let (subject, name, limit) = (quoted(&post.subject), &stream.config.name, stream.config.max_msg_size);
                return Err(format!(
                    "the message to {subject} is {} bytes; stream `{name}` takes at most {limit}",
                    post.size()
                ));
            }
        }
        Ok(())
    }

    async fn post(&self, posts: Vec<Post>, assurance: Assurance) -> Result<(), Refusal> {
        let is_loose =
            |post: &Post| post.size() <= UNWATCHED_BYTES && self.directory.capturing(&post.subject).is_none();
        if posts.is_empty() || (assurance == Assurance::Once && posts.iter().all(is_loose)) {
            for post in posts {
                self.link.publish(post, None).await.map_err(|error| Refusal::Final(error.to_string()))?;
            }
            return Ok(());
        }
        self.post_watched(posts, assurance).await
    }

    async fn store(&self, record: &Record, queue: Queue<'_>, assurance: Assurance) -> Result<(), Refusal> {
        let Encoded { parts, head } = record.encode(&self.names, queue, self.max_payload());
        for mut posts in [parts, vec![head]] {
            if assurance == Assurance::Once {
                self.post(posts, assurance).await?;
                continue;
            }
            let mut backoff = Backoff::default();
            while !posts.is_empty() {
                let Some(error) = self.try_posting(&mut posts, true).await else { break };
                repeats::warn(
                    &format!("cannot write to `{}`, so events stay unacknowledged", self.names.queue_store(queue).0),
                    &error,
                );
                if matches!(error, ApiError::Link(LinkError::NoResponders | LinkError::Timeout)) {
                    self.restore_stores().await;
                }
                backoff.pause().await;
            }
        }
        Ok(())
    }
}

impl Nats {
    async fn post_watched(&self, mut posts: Vec<Post>, assurance: Assurance) -> Result<(), Refusal> {
        let mut backoff = Backoff::default();
        while assurance != Assurance::Once
            && let Some(stream) = self.might_capture_unseen(&posts)
        {
            self.directory.is_unseen_awaited.set(true);
            repeats::warn(
                "outputs are waiting for the server",
                format_args!("stream `{stream}` is down, and might capture them"),
            );
            Box::pin(wait_or_refuse(assurance, &mut backoff)).await?;
        }
        while let Some(error) = self.try_posting(&mut posts, false).await {
            Box::pin(self.recover(&posts[0].subject, error, assurance, &mut backoff)).await?;
        }
        Ok(())
    }

    /// Returns when it is worth posting again, or fails if it is not.
    async fn recover(
        &self,
        subject: &str,
        error: ApiError,
        assurance: Assurance,
        backoff: &mut Backoff,
    ) -> Result<(), Refusal> {
        let (stream, cause) =
            (self.stream_for(subject).unwrap_or_default(), format!("{}: {}", quoted(subject), describe(&error)));
        if assurance == Assurance::Once || is_final(&error) {
            return Err(Refusal::Final(format!("cannot post to {cause}")));
        }
        if error.is(&[code::STORE_FAILED]) && stream == self.names.events_stream() {
            return Err(Refusal::NotNow);
        }
        repeats::warn(&format!("outputs are waiting for the server (stream `{stream}`)"), cause);
        if matches!(error, ApiError::Link(LinkError::NoResponders | LinkError::Timeout)) {
            // The stream may be gone. If the listing fails too, the next round asks again.
            let _ = self.refresh().await;
        }
        wait_or_refuse(assurance, backoff).await
    }

    fn might_capture_unseen(&self, posts: &[Post]) -> Option<String> {
        self.directory
            .unseen
            .borrow()
            .clone()
            .filter(|_| posts.iter().any(|post| self.directory.capturing(&post.subject).is_none()))
    }

    /// On 2.9 each replica drops repeats by itself, and one that restarts forgets the ids of deleted messages. It then
    /// stores a repeat that the others drop, numbers all later messages differently, and deletes the wrong ones.
    /// So a replicated stream that deletes as it goes gets no ids there: a repeat is better than a loss.
    pub(super) fn would_drift(&self, stream: &StreamConfig, is_record: bool) -> bool {
        self.directory.is_old_cluster.get() && stream.num_replicas > 1 && (is_record || stream.retention != "limits")
    }

    /// Sends all of `posts` before waiting for any, and keeps those that were not accepted.
    /// Returns what was wrong with the first of them.
    async fn try_posting(&self, posts: &mut Vec<Post>, must_be_stored: bool) -> Option<ApiError> {
        self.link.connected().await;
        let (mark, mut sent) = (self.link.mark(), SmallVec::<[_; 1]>::with_capacity(posts.len()));
        for post in posts.iter_mut() {
            let stream = self.directory.capturing(&post.subject);
            if stream.as_ref().is_some_and(|stream| self.would_drift(&stream.config, must_be_stored)) {
                post.headers.retain(|header| header.name != header::MESSAGE_ID);
            }
            sent.push(match must_be_stored || stream.is_some() {
                true => self.link.send(post.clone(), Wants::StreamAnswer).await.map(Some),
                false => Box::pin(self.link.publish(post.clone(), None)).await.map(|()| None),
            });
        }

        let passed = if sent.iter().any(|sent| matches!(sent, Ok(None))) { self.barrier.pass().await } else { Ok(()) };
        let (mut first_error, mut unaccepted) = (None, Vec::new());
        for (post, sent) in posts.drain(..).zip(sent) {
            let verdict = match sent {
                Ok(Some(awaited)) => read_acknowledgement(awaited.await),
                Ok(None) => passed.clone().and_then(|()| self.link.verify(&post.subject, mark)).map_err(Into::into),
                Err(error) => Err(error.into()),
            };
            if let Err(error) = verdict {
                first_error.get_or_insert(error);
                unaccepted.push(post);
            }
        }
        *posts = unaccepted;
        first_error
    }
}

async fn wait_or_refuse(assurance: Assurance, backoff: &mut Backoff) -> Result<(), Refusal> {
    if assurance == Assurance::OrLater {
        return Err(Refusal::NotNow);
    }
    backoff.pause().await;
    Ok(())
}

fn read_acknowledgement(answer: Result<Box<Message>, LinkError>) -> Result<(), ApiError> {
    let answer = answer?;
    if answer.payload.starts_with(br#"{"stream""#) {
        Ok(())
    } else {
        api::read_answer::<IgnoredAny>(&answer.payload).map(drop)
    }
}

fn is_final(error: &ApiError) -> bool {
    matches!(error, ApiError::Link(LinkError::Denied(_) | LinkError::Unsendable(_)))
        || error.is(&[code::MESSAGE_TOO_LARGE, code::HEADERS_TOO_LARGE, code::SEALED])
}

fn describe(error: &ApiError) -> String {
    if let ApiError::Link(error) = error { error.to_string() } else { error.to_string() }
}
