//! Reads and empties the failed queue.

use sandpost_core::{
    header,
    job::Failed,
    record::{Label, Parts, Record},
};
use serde::Serialize;

use super::{
    ApiError, Nats,
    api::{absent_if, code},
    read::{Size, Which},
    records::OpenError,
    scan::{Scan, Start},
};

/// What an entry's headers say of it.
#[derive(Debug, Serialize)]
pub struct FailedEntry {
    /// Its sequence in the failed queue.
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
    /// With its headers.
    #[serde(skip)]
    size: usize,
    #[serde(skip)]
    parts: Option<Parts>,
}

impl Nats {
    /// The entries that `keep` wants, oldest first.
    pub async fn failed_entries(&self, keep: impl Fn(&FailedEntry) -> bool) -> Result<Vec<FailedEntry>, ApiError> {
        let (prefix, mut entries) = (self.names.subject("failed."), Vec::new());
        let take = |head: sandpost_core::event::Post, stamp: super::wire::Stamp| {
            let field = |name| header::first(&head.headers, name).unwrap_or_default().to_owned();
            let failed_at = std::time::UNIX_EPOCH + std::time::Duration::from_nanos(stamp.timestamp_ns);
            let entry = FailedEntry {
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
            entries.extend(Some(entry).filter(&keep));
            true
        };
        let stream = self.names.failed_stream();
        let scan = Scan { stream: &stream, filter: &format!("{prefix}>"), start: Start::At(1), with_payloads: false };
        absent_if(&[code::STREAM_NOT_FOUND], self.api.scan(scan, take).await)?;
        Ok(entries)
    }

    /// None if it has been retried or dropped since it was listed.
    pub async fn open_failed(&self, entry: &FailedEntry) -> Result<Option<Record>, OpenError> {
        let stream = self.names.failed_stream();
        let size = if entry.size <= self.api.largest_as_json() { Size::Small } else { Size::Any };
        let Some(stored) = self.api.message(&stream, Which::At(entry.id), size).await? else {
            return Ok(None);
        };
        self.open_record(&stream, Label::read(&stored.post.headers)?, stored.post).await.map(Some)
    }

    pub async fn remove_failed(&self, entry: &FailedEntry) -> Result<(), ApiError> {
        let stream = self.names.failed_stream();
        self.api.delete_message(&stream, entry.id).await?;
        if let Some(parts) = &entry.parts {
            self.discard_parts(&stream, parts).await;
        }
        Ok(())
    }
}
