//! Where an ordered route keeps the events of keys that are in backoff. They are in the work stream, but no
//! consumer reads them: the holder of the route's lease fetches them one by one.

use std::collections::BTreeSet;

use sandpost_core::{
    job::Job,
    lanes::Key,
    names::{Place, Queue},
    record::{Label, Parts},
};

use super::{
    ApiError, Nats,
    api::{absent_if, code},
    outbox::Backoff,
    read::{Size, Which},
    records::OpenError,
};
use crate::{
    broker::{Assurance, Broker},
    observe::hindrances::Hindrance,
};

pub struct Shelf<'a> {
    pub nats: &'a Nats,
    pub consumer: &'a str,
}

/// Where a job that was taken from a shelf still lies.
pub struct Slot {
    pub sequence: u64,
    subject: String,
    parts: Option<Parts>,
}

impl Nats {
    /// The consumer and key of every shelf, of one consumer or, with `*`, of all.
    pub async fn shelves(&self, consumer: &str) -> Result<BTreeSet<(String, Key)>, ApiError> {
        let prefix = self.names.subject("work.held.");
        let subjects = self.api.subjects(&self.names.work_stream(), &format!("{prefix}{consumer}.>")).await?;
        let shelf = |subject: &String| {
            let mut tokens = subject.strip_prefix(&prefix)?.split('.');
            Some((tokens.next()?.to_owned(), tokens.next()?.into()))
        };
        Ok(subjects.iter().filter_map(shelf).collect())
    }
}

impl Shelf<'_> {
    pub async fn keys(&self) -> Vec<Key> {
        self.insist(async || self.nats.shelves(self.consumer).await).await.into_iter().map(|(_, key)| key).collect()
    }

    pub async fn put(&self, key: &str, place: Place, job: Job) {
        // With confirmation, storing does not return until it has worked.
        let _ = self.nats.store(&job.into(), self.queue(key, place), Assurance::Confirmed).await;
    }

    pub async fn first(&self, key: &str) -> Option<(Job, Slot)> {
        let (stream, api) = (self.nats.names.work_stream(), &self.nats.api);
        let [front, back] =
            [Place::Front, Place::Back].map(|place| self.nats.names.queue_subject(self.queue(key, place)));
        let fetch = async || loop {
            let stored = match absent_if(
                &[code::STREAM_NOT_FOUND],
                api.message(&stream, Which::Last(&front), Size::Small).await,
            )? {
                None => None,
                Some(None) => api.message(&stream, Which::Next(&back, 1), Size::Small).await?,
                Some(retry) => retry,
            };
            let Some(stored) = stored else { return Ok::<_, OpenError>(None) };
            let label = Label::read(&stored.post.headers)?;
            let slot =
                Slot { sequence: stored.sequence, subject: stored.post.subject.clone(), parts: label.parts.clone() };
            match self.nats.open_record(&stream, label, stored.post).await {
                Err(OpenError::PartsGone) => self.remove(slot).await,
                opened => return Ok(Some((opened?.job, slot))),
            }
        };
        self.insist(fetch).await
    }

    pub async fn remove(&self, slot: Slot) {
        let stream = self.nats.names.work_stream();
        // A crash can leave an older retry of the same event in front, and it has to go too.
        let remove = async || match slot.subject.ends_with(".front") {
            true => self.nats.api.delete_messages(&stream, &slot.subject, slot.sequence, Size::Small).await,
            false => self.nats.api.delete_message(&stream, slot.sequence).await,
        };
        self.insist(remove).await;
        if let Some(parts) = &slot.parts {
            self.nats.discard_parts(&stream, parts).await;
        }
    }

    fn queue<'k>(&'k self, key: &'k str, place: Place) -> Queue<'k> {
        Queue::Held { consumer: self.consumer, key, place }
    }

    /// To go on without a shelf would be to go on out of order.
    async fn insist<T, E: std::fmt::Display>(&self, attempt: impl AsyncFn() -> Result<T, E>) -> T {
        let mut backoff = Backoff::default();
        let mut hindrance = Hindrance::default();
        loop {
            match attempt().await {
                Ok(done) => return done,
                Err(error) => hindrance.set(Some(self.consumer), format_args!("cannot reach its held events: {error}")),
            }
            backoff.pause().await;
        }
    }
}
