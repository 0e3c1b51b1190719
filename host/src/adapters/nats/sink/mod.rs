//! Publishes outputs and records, and finds out whether the server has them.
//!
//! Writes that are under way together are confirmed together: those to one stream in a batch with one reply subject,
//! and those that no stream captures by one round trip. Callers see none of that.

mod barrier;
mod check;
mod obstacle;
mod retained;
mod stream_batches;

use std::rc::Rc;

use async_nats::Message;
use sandpost_core::event::Post;
use serde::de::IgnoredAny;
use smallvec::SmallVec;

pub use self::check::check;
use self::{
    barrier::Barrier,
    obstacle::Obstacle,
    retained::{Retained, Retainer},
    stream_batches::StreamBatches,
};
use super::{
    admin::Admin,
    client::{
        ApiError, Client,
        answers::{Awaited, Wants},
        api,
        batch::Verdict,
        connection::{Checkpoint, ConnectionError},
        destination::Destination,
    },
};
use crate::engine::ports::{Guarantee, Outlook, Unaccepted};

/// The client's queue is bounded in count, so even a core route waits until the server has read anything larger.
const MOST_UNCONFIRMED_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Any write of a core route.
    AtMostOnce,
    Output,
    /// It is for one of the host's own streams, whether or not that is there just now.
    Record,
}

pub struct Publisher {
    client: Rc<Client>,
    admin: Rc<Admin>,
    batches: StreamBatches,
    barrier: Barrier,
    retainer: Retainer,
}

/// A message that has been sent, with a copy in case it is not accepted.
struct Sent {
    retained: Retained,
    confirmation: Confirmation,
}

enum Confirmation {
    Batch(Verdict<()>),
    /// The stream answers this message alone.
    Answer(Awaited),
    /// No stream captures it. It went after this checkpoint, and before this round trip.
    RoundTrip(Checkpoint, Verdict<ConnectionError>),
    Failed(Box<Obstacle>),
}

impl Purpose {
    pub fn output(guarantee: Guarantee) -> Self {
        if guarantee == Guarantee::AtMostOnce { Self::AtMostOnce } else { Self::Output }
    }

    pub fn record(guarantee: Guarantee) -> Self {
        if guarantee == Guarantee::AtMostOnce { Self::AtMostOnce } else { Self::Record }
    }
}

impl Publisher {
    pub fn new(client: Rc<Client>, admin: Rc<Admin>) -> Self {
        let barrier = Barrier::start(client.connection.clone());
        Self { client, admin, batches: StreamBatches::default(), barrier, retainer: Retainer::default() }
    }

    /// Thousands of these wait at once, so what only sending or failing needs is boxed.
    pub async fn publish(&self, posts: Vec<Post>, purpose: Purpose) -> Result<(), Box<Unaccepted>> {
        if posts.is_empty() {
            return Ok(());
        }
        let mut unconfirmed = Vec::new();
        for mut sent in Box::pin(self.send_all(posts, purpose)).await {
            if let Err(obstacle) = self.confirm(&mut sent).await {
                unconfirmed.push((sent.retained.restore(), obstacle));
            }
        }
        if unconfirmed.is_empty() { Ok(()) } else { Box::pin(self.find_refused(unconfirmed, purpose)).await }
    }

    async fn send_all(&self, posts: Vec<Post>, purpose: Purpose) -> SmallVec<[Sent; 1]> {
        let connection = &self.client.connection;
        let mut all = SmallVec::new();
        for post in posts {
            let destination = self.destination(&post.subject, purpose);
            let is_core = matches!(destination, Destination::Core);
            if is_core && purpose == Purpose::AtMostOnce && post.size() <= MOST_UNCONFIRMED_BYTES {
                // It fails only for a message that the checks on outputs refuse.
                let _ = connection.publish(post, None).await;
                continue;
            }
            if !connection.is_connected() {
                connection.connected().await;
            }
            let retained = self.retainer.retain(&post);
            let confirmation = self.send(post, destination, retained.is_packed()).await;
            let confirmation = confirmation.unwrap_or_else(|obstacle| Confirmation::Failed(Box::new(obstacle)));
            all.push(Sent { retained, confirmation });
        }
        all
    }

    async fn send(&self, post: Post, destination: Destination, may_batch: bool) -> Result<Confirmation, Obstacle> {
        let connection = &self.client.connection;
        let batch = match &destination {
            Destination::Stream(stream) if may_batch => self.batches.join(connection, stream, &post),
            _ => None,
        };
        match (batch, destination) {
            (Some((reply, verdict)), _) => {
                connection.publish(post, Some(reply)).await?;
                Ok(Confirmation::Batch(verdict))
            }
            (None, Destination::Stream(_) | Destination::SomeStream) => {
                Ok(Confirmation::Answer(connection.send(post, Wants::StreamAnswer).await?))
            }
            (None, Destination::Core) => {
                let checkpoint = connection.checkpoint();
                connection.publish(post, None).await?;
                Ok(Confirmation::RoundTrip(checkpoint, self.barrier.next_round_trip()))
            }
            (None, Destination::Missing(why)) => Err(Obstacle::Withheld(why)),
            (None, Destination::Unknown(why)) => {
                Err(Obstacle::Withheld(format!("{why}, and might capture them").into()))
            }
        }
    }

    fn destination(&self, subject: &str, purpose: Purpose) -> Destination {
        match (self.client.directory.destinations().of(subject), purpose) {
            (Destination::Stream(stream), _) => Destination::Stream(stream),
            (_, Purpose::Record) => Destination::SomeStream,
            // A core route does not wait, and must not fail for a stream that probably has nothing to do with it.
            (Destination::Unknown(_), Purpose::AtMostOnce) => Destination::Core,
            (other, _) => other,
        }
    }

    /// Fails with no obstacle if its batch is unconfirmed, which says nothing of this message.
    async fn confirm(&self, sent: &mut Sent) -> Result<(), Option<Obstacle>> {
        match &mut sent.confirmation {
            Confirmation::Batch(verdict) => verdict.await.map_err(|()| None),
            Confirmation::Answer(answer) => read_ack(answer.await).map_err(|error| Some(Obstacle::Answer(error))),
            Confirmation::RoundTrip(checkpoint, round_trip) => {
                let verify = |()| self.client.connection.verify(sent.retained.subject(), *checkpoint);
                round_trip.await.and_then(verify).map_err(|error| Some(error.into()))
            }
            Confirmation::Failed(obstacle) => Err(Some(Obstacle::clone(obstacle))),
        }
    }

    /// Sends the messages of unconfirmed batches again, each with a reply subject of its own. The stream drops those
    /// that it has.
    async fn find_refused(
        &self,
        unconfirmed: Vec<(Post, Option<Obstacle>)>,
        purpose: Purpose,
    ) -> Result<(), Box<Unaccepted>> {
        let mut all = Vec::new();
        for (post, obstacle) in unconfirmed {
            let retained = self.retainer.retain(&post);
            let confirmation = match obstacle {
                Some(obstacle) => Err(obstacle),
                None => {
                    self.client.connected().await;
                    let destination = self.destination(&post.subject, purpose);
                    self.send(post, destination, false).await
                }
            };
            let confirmation = confirmation.unwrap_or_else(|obstacle| Confirmation::Failed(Box::new(obstacle)));
            all.push(Sent { retained, confirmation });
        }
        let mut first_obstacle = None;
        let mut refused = Vec::new();
        for mut sent in all {
            if let Err(obstacle) = self.confirm(&mut sent).await {
                first_obstacle = first_obstacle.or(obstacle);
                refused.push(sent.retained.restore());
            }
        }
        match first_obstacle {
            Some(obstacle) => Err(self.explain(refused, obstacle, purpose).await),
            None => Ok(()),
        }
    }

    /// `obstacle` is that of the first of `posts`.
    async fn explain(&self, posts: Vec<Post>, obstacle: Obstacle, purpose: Purpose) -> Box<Unaccepted> {
        let stream = self.client.directory.destinations().capturing(&posts[0].subject);
        let stream = stream.as_ref().map(|stream| &stream.config);
        let is_own_stream = stream.is_some_and(|stream| stream.name == self.client.names.events_stream());
        let outlook = match purpose {
            Purpose::Record if obstacle.is_full_storage() => Outlook::NoRoom,
            Purpose::Record => Outlook::Later,
            _ if obstacle.is_final(&posts[0], stream) => Outlook::Never,
            _ if is_own_stream && obstacle.is_full_stream() => Outlook::NoRoom,
            _ => Outlook::Later,
        };
        // The stream may be gone. If asking fails too, the next try asks again.
        match purpose {
            Purpose::Record if obstacle.is_silence() => self.admin.streams().restore_stores().await,
            Purpose::Output if obstacle.is_silence() => drop(self.client.refresh().await),
            _ => {}
        }
        let stream = stream.map(|stream| stream.name.as_str().into());
        Box::new(Unaccepted { posts, why: obstacle.to_string(), stream, outlook })
    }
}

fn read_ack(answer: Result<Box<Message>, ConnectionError>) -> Result<(), ApiError> {
    let answer = answer?;
    if answer.payload.starts_with(br#"{"stream""#) {
        Ok(())
    } else {
        api::read_answer::<IgnoredAny>(&answer.payload).map(drop)
    }
}

impl From<ConnectionError> for Obstacle {
    fn from(error: ConnectionError) -> Self {
        Self::Answer(error.into())
    }
}
