//! The events of an ordered route's keys that are in backoff.
//!
//! They are in the work stream, on subjects that no consumer reads. The holder of the route's lease fetches them one
//! by one.

use std::{collections::BTreeSet, fmt::Display, rc::Rc};

use sandpost_core::{
    job::Job,
    lanes::Key,
    names::{Position, Queue},
    record::{Label, Parts},
};

use super::records::{OpenError, discard_parts, open_record};
use crate::adapters::nats::client::{
    ApiError, Client,
    api::{absent_if, code},
    read::{Size, Stored, Which},
};

/// Where a parked event lies.
pub struct ParkedRecord {
    client: Rc<Client>,
    pub sequence: u64,
    /// Its subject and its job, if it is in front.
    front: Option<(String, Job)>,
    parts: Option<Parts>,
}

/// The consumer and key of each key that has parked events: of one consumer or, with `*`, of all.
pub async fn keys(client: &Client, consumer: &str) -> Result<BTreeSet<(String, Key)>, ApiError> {
    let prefix = client.names.subject("work.held.");
    let subjects = client.api.subjects(&client.names.work_stream(), &format!("{prefix}{consumer}.>")).await?;
    let consumer_and_key = |subject: &String| {
        let mut tokens = subject.strip_prefix(&prefix)?.split('.');
        Some((tokens.next()?.to_owned(), tokens.next()?.into()))
    };
    Ok(subjects.iter().filter_map(consumer_and_key).collect())
}

/// There is no job if the record is finished, and only its deletion was lost.
pub(in crate::adapters::nats) async fn first(
    client: &Rc<Client>,
    consumer: &str,
    key: &str,
) -> Result<Option<(Option<Job>, ParkedRecord)>, OpenError> {
    let subject = |position| client.names.queue_subject(Queue::Parked { consumer, key, position });
    let front = subject(Position::Front);
    let stored = match latest(client, &front).await? {
        None => next(client, &subject(Position::Back), 1).await?,
        retry => retry,
    };
    let Some(stored) = stored else { return Ok(None) };
    let is_in_front = stored.post.subject == front;
    let (job, mut record) = open(client, stored).await?;
    if is_in_front {
        record.front = job.clone().map(|job| (front, job));
    }
    Ok(Some((job, record)))
}

/// It does not ask for the subject's last message, since 2.9 finds none once a later one has been deleted.
async fn latest(client: &Client, subject: &str) -> Result<Option<Stored>, ApiError> {
    let mut latest: Option<Stored> = None;
    while let Some(later) = next(client, subject, latest.as_ref().map_or(1, |known| known.sequence + 1)).await? {
        latest = Some(later);
    }
    Ok(latest)
}

/// The first record on `subject` at sequence `from` or later.
async fn next(client: &Client, subject: &str, from: u64) -> Result<Option<Stored>, ApiError> {
    let read = client.api.message(&client.names.work_stream(), Which::Next(subject, from), Size::Small).await;
    Ok(absent_if(&[code::STREAM_NOT_FOUND], read)?.flatten().filter(|stored| stored.sequence >= from))
}

async fn open(client: &Rc<Client>, stored: Stored) -> Result<(Option<Job>, ParkedRecord), OpenError> {
    let label = Label::read(&stored.post.headers)?;
    let record =
        ParkedRecord { client: client.clone(), sequence: stored.sequence, front: None, parts: label.parts.clone() };
    match open_record(&client.api, &client.names.work_stream(), label, stored.post).await {
        Err(OpenError::PartsGone) => Ok((None, record)),
        opened => Ok((Some(opened?.job), record)),
    }
}

impl ParkedRecord {
    pub(in crate::adapters::nats) async fn delete(&self) -> Result<(), String> {
        self.delete_earlier_rounds().await.map_err(unreachable)?;
        self.delete_alone().await.map_err(unreachable)
    }

    /// A crash can leave an earlier round of its job in front too. Another job there stays: this one may be a late
    /// write of a former holder, and that one still owed.
    async fn delete_earlier_rounds(&self) -> Result<(), OpenError> {
        let Some((front, job)) = &self.front else { return Ok(()) };
        let mut from = 1;
        while let Some(earlier) = next(&self.client, front, from).await?
            && earlier.sequence < self.sequence
        {
            from = earlier.sequence + 1;
            let (earlier_job, record) = open(&self.client, earlier).await?;
            if earlier_job.is_none_or(|earlier| earlier.is_round_of(job)) {
                record.delete_alone().await?;
            }
        }
        Ok(())
    }

    async fn delete_alone(&self) -> Result<(), ApiError> {
        let api = &self.client.api;
        let stream = self.client.names.work_stream();
        api.delete_message(&stream, self.sequence).await?;
        if let Some(parts) = &self.parts {
            discard_parts(api, &stream, parts).await;
        }
        Ok(())
    }
}

pub(in crate::adapters::nats) fn unreachable(error: impl Display) -> String {
    format!("cannot reach its held events: {error}")
}
