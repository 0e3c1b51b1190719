//! Posts outputs and stores records, and does not return until the server has them.

use std::time::Duration;

use async_nats::Message;
use sandpost_core::{
    event::Post,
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
    api::{self, ApiError},
    destination::Destination,
    link::LinkError,
    obstacle::Obstacle,
};
use crate::{
    broker::{Assurance, Broker, Refusal},
    observe::hindrances::Hindrance,
};

/// The client's queue is bounded in count, so anything larger than this waits until the server has read it.
const UNWATCHED_BYTES: usize = 16 << 10;
/// After a post that is not waited for, how soon another would show that the obstacle is still there.
const NEXT_EVENT_WITHIN: Duration = Duration::from_secs(3);
const NEXT_DELAYED_WITHIN: Duration = Duration::from_secs(16);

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
            if let Some(stream) = self.directory.destinations().capturing(&post.subject)
                && let Some(limit) = stream.config.largest_message()
                && post.size() > limit
            {
                let subject = quoted(&post.subject);
                let name = &stream.config.name;
                return Err(format!(
                    "the message to {subject} is {} bytes; stream `{name}` takes at most {limit}",
                    post.size()
                ));
            }
        }
        Ok(())
    }

    async fn post(&self, posts: Vec<Post>, assurance: Assurance, consumer: Option<&str>) -> Result<(), Refusal> {
        let is_loose = |post: &Post| {
            post.size() <= UNWATCHED_BYTES && matches!(self.destination(&post.subject), Destination::Core)
        };
        if posts.is_empty() || (assurance == Assurance::Once && posts.iter().all(is_loose)) {
            for post in posts {
                self.link.publish(post, None).await.map_err(|error| Refusal::Final(error.to_string()))?;
            }
            return Ok(());
        }
        self.post_watched(posts, assurance, consumer).await
    }

    async fn store(&self, record: &Record, queue: Queue<'_>, assurance: Assurance) -> Result<(), Refusal> {
        let consumer = match queue {
            Queue::Retry { consumer } | Queue::Held { consumer, .. } => Some(consumer),
            _ => record.failed.as_ref().map(|failed| failed.consumer.as_str()).filter(|name| !name.is_empty()),
        };
        let (stream, _) = self.names.queue_store(queue);
        let Encoded { parts, head } = record.encode(&self.names, queue, self.largest_record(&stream));
        let mut hindrance = Hindrance::default();
        for mut posts in [parts, vec![head]] {
            if assurance == Assurance::Once {
                self.post(posts, assurance, consumer).await?;
                continue;
            }
            let mut backoff = Backoff::default();
            while !posts.is_empty() {
                let Some(obstacle) = self.try_posting(&mut posts, |_| Destination::SomeStream).await else { break };
                hindrance.set(
                    consumer,
                    format_args!("cannot write to `{stream}`, so events stay unacknowledged: {obstacle}"),
                );
                if obstacle.is_silence() {
                    self.restore_stores().await;
                }
                backoff.pause().await;
            }
        }
        Ok(())
    }
}

impl Nats {
    pub(super) fn destination(&self, subject: &str) -> Destination {
        self.directory.destinations().of(subject)
    }

    /// A larger record goes in parts, so that the stream takes it and a host behind a leaf node can read it back.
    fn largest_record(&self, stream: &str) -> usize {
        let limit = self.directory.named(stream).map(|stream| stream.config.max_msg_size).filter(|limit| *limit > 0);
        self.api.largest_as_json().min(limit.map_or(usize::MAX, |limit| limit as usize))
    }

    async fn post_watched(
        &self,
        mut posts: Vec<Post>,
        assurance: Assurance,
        consumer: Option<&str>,
    ) -> Result<(), Refusal> {
        let destination = |subject: &str| match self.destination(subject) {
            // A core route does not wait, and must not fail for a stream that probably has nothing to do with it.
            Destination::Unknown(_) if assurance == Assurance::Once => Destination::Core,
            other => other,
        };
        let mut backoff = Backoff::default();
        let mut hindrance = Hindrance::default();
        while let Some(obstacle) = self.try_posting(&mut posts, destination).await {
            Box::pin(async {
                self.wait_or_refuse(&posts[0], &obstacle, assurance, consumer, &mut hindrance).await?;
                backoff.pause().await;
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// Says why `post` is held up, and fails unless it should be waited for here.
    async fn wait_or_refuse(
        &self,
        post: &Post,
        obstacle: &Obstacle,
        assurance: Assurance,
        consumer: Option<&str>,
        hindrance: &mut Hindrance,
    ) -> Result<(), Refusal> {
        let stream = self.directory.destinations().capturing(&post.subject);
        let stream = stream.as_ref().map(|stream| &stream.config);
        let for_good = || Refusal::Final(format!("cannot post to {}: {obstacle}", quoted(&post.subject)));
        if obstacle.is_final(post, stream) {
            return Err(for_good());
        }
        let fate = if assurance == Assurance::Once { "failing" } else { "waiting" };
        match stream {
            Some(stream) => {
                hindrance.set(consumer, format_args!("outputs are {fate} at stream `{}`: {obstacle}", stream.name))
            }
            None => hindrance.set(consumer, format_args!("outputs are {fate}: {obstacle}")),
        }
        if assurance == Assurance::Once {
            hindrance.linger(NEXT_EVENT_WITHIN);
            return Err(for_good());
        }
        if obstacle.is_silence() {
            // The stream may be gone. If the listing fails too, the next round asks again.
            let _ = self.refresh().await;
        }
        let is_own_stream_full =
            obstacle.is_full_stream() && stream.is_some_and(|stream| stream.name == self.names.events_stream());
        if assurance == Assurance::OrLater || is_own_stream_full {
            hindrance.linger(if assurance == Assurance::OrLater { NEXT_DELAYED_WITHIN } else { NEXT_EVENT_WITHIN });
            return Err(Refusal::NotNow);
        }
        Ok(())
    }

    /// Sends all of `posts` before waiting for any, and keeps those that were not accepted.
    /// Returns what was wrong with the first of them.
    async fn try_posting(&self, posts: &mut Vec<Post>, destination: impl Fn(&str) -> Destination) -> Option<Obstacle> {
        self.link.connected().await;
        let mark = self.link.mark();
        let mut sent = SmallVec::<[_; 1]>::with_capacity(posts.len());
        let unsent = |error: LinkError| Obstacle::Answer(error.into());
        for post in posts.iter() {
            sent.push(match destination(&post.subject) {
                Destination::Stream(_) | Destination::SomeStream => {
                    self.link.send(post.clone(), Wants::StreamAnswer).await.map(Some).map_err(unsent)
                }
                Destination::Core => {
                    Box::pin(self.link.publish(post.clone(), None)).await.map(|()| None).map_err(unsent)
                }
                Destination::Missing(why) => Err(Obstacle::Withheld(why)),
                Destination::Unknown(why) => Err(Obstacle::Withheld(format!("{why}, and might capture them").into())),
            });
        }

        let passed = if sent.iter().any(|sent| matches!(sent, Ok(None))) { self.barrier.pass().await } else { Ok(()) };
        let mut first_obstacle = None;
        let mut unaccepted = Vec::new();
        for (post, sent) in posts.drain(..).zip(sent) {
            let verdict = match sent {
                Ok(Some(awaited)) => read_acknowledgement(awaited.await).map_err(Obstacle::Answer),
                Ok(None) => passed.clone().and_then(|()| self.link.verify(&post.subject, mark)).map_err(unsent),
                Err(obstacle) => Err(obstacle),
            };
            if let Err(obstacle) = verdict {
                first_obstacle.get_or_insert(obstacle);
                unaccepted.push(post);
            }
        }
        *posts = unaccepted;
        first_obstacle
    }
}

fn read_acknowledgement(answer: Result<Box<Message>, LinkError>) -> Result<(), ApiError> {
    let answer = answer?;
    if answer.payload.starts_with(br#"{"stream""#) {
        Ok(())
    } else {
        api::read_answer::<IgnoredAny>(&answer.payload).map(drop)
    }
}
