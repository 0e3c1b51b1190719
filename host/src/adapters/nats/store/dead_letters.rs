//! Lists, reads and removes dead letters, which the manual calls entries of the failed queue.

use std::time::{Duration, UNIX_EPOCH};

use sandpost_core::{
    event::Post,
    header,
    job::Failed,
    record::{Label, Parts, Record},
};
use serde::Serialize;

use super::records::{OpenError, discard_parts, open_record};
use crate::adapters::nats::client::{
    Client,
    api::{ApiError, absent_if, code},
    read::{Size, Which},
    scan::{Scan, Start},
    wire::Stamp,
};

/// A dead letter as its headers describe it, without the event.
#[derive(Debug, Serialize)]
pub struct DeadLetter {
    /// The sequence in the dead-letter stream.
    pub id: u64,
    pub event_id: String,
    pub route: String,
    pub step: String,
    pub plugin: String,
    pub subject: String,
    pub kind: String,
    pub error: String,
    pub attempts: u32,
    pub failed_at: String,
    #[serde(skip)]
    pub failed_at_ms: u64,
    /// The stored message's size, headers included.
    #[serde(skip)]
    size: usize,
    #[serde(skip)]
    parts: Option<Parts>,
}

#[derive(Clone, Copy)]
pub struct DeadLetters<'a> {
    client: &'a Client,
}

impl<'a> DeadLetters<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client }
    }

    /// The dead letters that `keep` wants, oldest first.
    pub async fn list(self, keep: impl Fn(&DeadLetter) -> bool) -> Result<Vec<DeadLetter>, ApiError> {
        let prefix = self.client.names.subject("failed.");
        let mut entries = Vec::new();
        let take = |head: Post, stamp: Stamp| {
            let field = |name| header::first(&head.headers, name).unwrap_or_default().to_owned();
            let failed_at = UNIX_EPOCH + Duration::from_nanos(stamp.timestamp_ns);
            let entry = DeadLetter {
                id: stamp.sequence,
                event_id: field(Failed::EVENT_ID),
                route: head.subject.strip_prefix(&prefix).unwrap_or_default().to_owned(),
                step: field(Failed::STEP),
                plugin: field(Failed::PLUGIN),
                subject: field(Failed::SUBJECT),
                kind: field(Failed::ERROR_KIND),
                error: field(Failed::ERROR),
                attempts: field(Failed::ATTEMPTS).parse().unwrap_or(0),
                failed_at: humantime::format_rfc3339_seconds(failed_at).to_string(),
                failed_at_ms: stamp.timestamp_ns / 1_000_000,
                size: head.size() + field("Nats-Msg-Size").parse().unwrap_or(0),
                parts: Label::read(&head.headers).ok().and_then(|label| label.parts),
            };
            if keep(&entry) {
                entries.push(entry);
            }
            true
        };
        let stream = self.client.names.failed_stream();
        let scan = Scan { stream: &stream, filter: &format!("{prefix}>"), start: Start::At(1), with_payloads: false };
        absent_if(&[code::STREAM_NOT_FOUND], self.client.api.scan(scan, take).await)?;
        Ok(entries)
    }

    /// None if the dead letter has been retried or dropped since it was listed.
    pub async fn open(self, entry: &DeadLetter) -> Result<Option<Record>, OpenError> {
        let stream = self.client.names.failed_stream();
        let size = if entry.size <= self.client.api.largest_as_json() { Size::Small } else { Size::Any };
        let Some(stored) = self.client.api.message(&stream, Which::At(entry.id), size).await? else {
            return Ok(None);
        };
        open_record(&self.client.api, &stream, Label::read(&stored.post.headers)?, stored.post).await.map(Some)
    }

    pub async fn remove(self, entry: &DeadLetter) -> Result<(), ApiError> {
        let stream = self.client.names.failed_stream();
        self.client.api.delete_message(&stream, entry.id).await?;
        if let Some(parts) = &entry.parts {
            discard_parts(&self.client.api, &stream, parts).await;
        }
        Ok(())
    }
}
