//! Reads one stored message without consuming it.
//!
//! The JSON API returns any message, even one that async-nats cannot parse, but as base64. A leaf node that is sent
//! more than `max_payload` drops its link, for all of its clients. So over a leaf link, a message that may be large is
//! read through a short-lived consumer, which does not encode it.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use sandpost_core::event::Post;
use serde::{Deserialize, Deserializer};
use serde_json::json;
use time::OffsetDateTime;

use super::{
    api::{Api, ApiError, absent_if, code},
    connection::{Connection, ConnectionError},
    scan::{Scan, Start},
    wire,
};

/// What the JSON around a message takes, with its subject.
const JSON_OVERHEAD: usize = 2 << 10;
/// After a stream refuses a consumer, how long until one is asked for again.
const REFUSAL_HOLDS: Duration = Duration::from_secs(60);

pub struct Stored {
    pub post: Post,
    pub sequence: u64,
    pub timestamp_ns: u64,
    /// Why async-nats could not parse the message, if it could not.
    pub fault: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub enum Which<'a> {
    At(u64),
    /// The first message on these subjects at or after this sequence.
    Next(&'a str, u64),
    Last(&'a str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Size {
    Any,
    /// Expected to be within [`Api::largest_as_json`], as the host's own records are.
    Small,
}

/// The state of reads through consumers. They have their own connection, since an unparseable message drops it.
#[derive(Default)]
pub struct Reader {
    connection: Option<Arc<Connection>>,
    /// When each stream last refused a consumer.
    refusals: HashMap<String, Instant>,
}

impl Api {
    /// The largest message that still fits `max_payload` as base64.
    pub fn largest_as_json(&self) -> usize {
        let max_payload = self.connection.raw.max_payload();
        (max_payload.saturating_sub(JSON_OVERHEAD) / 4 * 3).max(max_payload / 2)
    }

    pub async fn message(&self, stream: &str, which: Which<'_>, size: Size) -> Result<Option<Stored>, ApiError> {
        if !self.may_cross_leaf() {
            return self.read_as_json(stream, which).await;
        }
        if size == Size::Small {
            match self.read_as_json(stream, which).await {
                // The message may have been large after all, and have dropped the leaf link.
                Err(ApiError::Connection(ConnectionError::Timeout)) => {}
                read => return read,
            }
        }
        match Box::pin(self.read_by_consumer(stream, which)).await? {
            Some(read) => Ok(read),
            None => self.read_as_json(stream, which).await,
        }
    }

    async fn read_as_json(&self, stream: &str, which: Which<'_>) -> Result<Option<Stored>, ApiError> {
        #[derive(Deserialize)]
        struct Answer {
            message: Raw,
        }
        let request = match which {
            Which::At(sequence) => json!({ "seq": sequence }),
            Which::Next(subject, from) => json!({ "seq": from.max(1), "next_by_subj": subject }),
            Which::Last(subject) => json!({ "last_by_subj": subject }),
        };
        let answer = self.call::<Answer>(&format!("STREAM.MSG.GET.{stream}"), request).await;
        Ok(absent_if(&[code::NO_MESSAGE], answer)?.map(|answer| answer.message.into()))
    }

    /// The outer none means that a consumer cannot read the message, and the inner that there is no such message.
    async fn read_by_consumer(&self, stream: &str, which: Which<'_>) -> Result<Option<Option<Stored>>, ApiError> {
        let (filter, start) = match which {
            Which::At(sequence) => ("", Start::At(sequence)),
            Which::Next(subject, from) => (subject, Start::At(from)),
            Which::Last(subject) => (subject, Start::Last),
        };
        let mut found = None;
        let take = |post, stamp: wire::Stamp| {
            found = Some(Stored { post, sequence: stamp.sequence, timestamp_ns: stamp.timestamp_ns, fault: None });
            matches!(which, Which::Last(_))
        };
        let is_read = self.scan_isolated(Scan { stream, filter, start, with_payloads: true }, take).await?;
        let is_wanted = |found: &Stored| !matches!(which, Which::At(sequence) if sequence != found.sequence);
        Ok(is_read.then(|| found.filter(is_wanted)))
    }

    /// Scans on the reader's connection. Returns false if the consumer is refused or a message is unparseable.
    pub async fn scan_isolated(
        &self,
        scan: Scan<'_>,
        take: impl FnMut(Post, wire::Stamp) -> bool,
    ) -> Result<bool, ApiError> {
        let mut reader = self.reader.lock().await;
        reader.refusals.retain(|_, refused| refused.elapsed() < REFUSAL_HOLDS);
        if reader.refusals.contains_key(scan.stream) {
            return Ok(false);
        }
        if reader.connection.is_none() {
            reader.connection =
                Connection::try_connect(&self.settings, &format!("{} reads", self.name), false).await.ok();
        }
        let Some(connection) = reader.connection.clone() else { return Ok(false) };
        match self.on(connection).scan(scan, take).await {
            Ok(()) => Ok(true),
            Err(ApiError::Connection(ConnectionError::Interrupted)) => Ok(false),
            Err(error) if error.is(&[code::STREAM_NOT_FOUND]) => Err(error),
            Err(ApiError::Connection(ConnectionError::Denied(_)) | ApiError::Refused(_)) => {
                reader.refusals.insert(scan.stream.to_owned(), Instant::now());
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// Succeeds if the message is gone already.
    pub async fn delete_message(&self, stream: &str, sequence: u64) -> Result<(), ApiError> {
        let request = json!({ "seq": sequence, "no_erase": true });
        match self.call::<serde_json::Value>(&format!("STREAM.MSG.DELETE.{stream}"), request).await {
            Err(error) if error.is(&[code::SEQUENCE_NOT_FOUND, code::STREAM_NOT_FOUND]) => Ok(()),
            // This code covers both a message that is gone and one that may not be deleted.
            Err(error)
                if error.is(&[code::DELETE_FAILED])
                    && self.message(stream, Which::At(sequence), Size::Small).await?.is_none() =>
            {
                Ok(())
            }
            other => other.map(drop),
        }
    }

    /// Deletes the messages on `subject` up to sequence `last`, oldest first. A purge would take one call, but a host
    /// would then need the right to empty the whole stream.
    pub async fn delete_messages(&self, stream: &str, subject: &str, last: u64, size: Size) -> Result<(), ApiError> {
        let oldest =
            async || absent_if(&[code::STREAM_NOT_FOUND], self.message(stream, Which::Next(subject, 1), size).await);
        let mut deleted = 0;
        while deleted < last
            && let Some(Some(next)) = oldest().await?
            && (deleted + 1..=last).contains(&next.sequence)
        {
            self.delete_message(stream, next.sequence).await?;
            deleted = next.sequence;
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct Raw {
    subject: String,
    seq: u64,
    #[serde(default, deserialize_with = "from_base64")]
    hdrs: Vec<u8>,
    #[serde(default, deserialize_with = "from_base64")]
    data: Vec<u8>,
    #[serde(with = "time::serde::rfc3339")]
    time: OffsetDateTime,
}

fn from_base64<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(from)?).map_err(serde::de::Error::custom)
}

impl From<Raw> for Stored {
    fn from(Raw { subject, seq, hdrs, data, time }: Raw) -> Self {
        let (headers, fault) = wire::parse_header_block(&hdrs);
        // JSON has turned any bytes that are not UTF-8 into the replacement character.
        let odd = subject.contains(char::REPLACEMENT_CHARACTER)
            || (!hdrs.is_empty() && subject.contains(char::is_whitespace));
        let fault = fault.or(odd.then_some("the subject is not UTF-8, or has a space in it"));
        Self {
            post: Post { subject, headers, payload: data.into() },
            sequence: seq,
            timestamp_ns: time.unix_timestamp_nanos() as u64,
            fault,
        }
    }
}
