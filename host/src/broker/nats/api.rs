//! The few JetStream API calls that the host makes, with only the fields that every server since 2.9 knows.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use sandpost_core::{event::Post, subject::Pattern};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Value, json};
use time::OffsetDateTime;

use super::{
    link::{Link, LinkError, PATIENCE},
    wire,
};

pub mod code {
    pub const NO_PEERS: u32 = 10005;
    pub const CONSUMER_NOT_FOUND: u32 = 10014;
    pub const NO_MESSAGE: u32 = 10037;
    pub const NOT_ENABLED_FOR_ACCOUNT: u32 = 10039;
    pub const SEQUENCE_NOT_FOUND: u32 = 10043;
    pub const NO_STORAGE: u32 = 10047;
    pub const GENERAL: u32 = 10051;
    pub const MESSAGE_TOO_LARGE: u32 = 10054;
    pub const DELETE_FAILED: u32 = 10057;
    pub const STREAM_EXISTS: u32 = 10058;
    pub const STREAM_NOT_FOUND: u32 = 10059;
    pub const WRONG_LAST_SEQUENCE: u32 = 10071;
    pub const NOT_ENABLED: u32 = 10076;
    pub const STORE_FAILED: u32 = 10077;
    pub const HEADERS_TOO_LARGE: u32 = 10097;
    pub const SEALED: u32 = 10109;
    pub const MAX_BYTES_REQUIRED: u32 = 10113;
    pub const MAX_BYTES_TOO_LARGE: u32 = 10122;
    pub const WRONG_LAST_SEQUENCE_IN_FLIGHT: u32 = 10164;
}

#[derive(Clone, Debug, Deserialize, thiserror::Error)]
#[error("{description}")]
pub struct Refused {
    pub code: u16,
    #[serde(default)]
    pub err_code: u32,
    #[serde(default)]
    pub description: String,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error(
        "the server has no JetStream for this account; start it with `nats-server -js`, or set `delivery = \"core\"`"
    )]
    NoJetStream,
    #[error("JetStream does not answer: {0}")]
    Link(#[from] LinkError),
    #[error("the server says: {0}")]
    Refused(Refused),
    #[error("the server's answer cannot be read: {0}")]
    Garbled(String),
}

impl ApiError {
    pub fn is(&self, codes: &[u32]) -> bool {
        matches!(self, Self::Refused(refused) if codes.contains(&refused.err_code))
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct StreamInfo {
    pub config: StreamConfig,
    pub created: String,
    pub state: StreamState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct StreamConfig {
    pub name: String,
    pub description: String,
    #[serde(deserialize_with = "patterns")]
    pub subjects: Vec<Pattern>,
    pub retention: String,
    pub num_replicas: usize,
    pub max_msg_size: i64,
    pub no_ack: bool,
    /// In nanoseconds.
    pub duplicate_window: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct StreamState {
    pub messages: u64,
    pub first_seq: u64,
    pub last_seq: u64,
    pub consumer_count: u64,
    pub subjects: Option<BTreeMap<String, u64>>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ConsumerInfo {
    pub stream_name: String,
    pub name: String,
    pub config: ConsumerConfig,
    pub delivered: Position,
    pub ack_floor: Position,
    pub num_ack_pending: u64,
    pub num_redelivered: u64,
    pub num_waiting: u64,
    pub num_pending: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct ConsumerConfig {
    pub description: String,
    pub filter_subject: String,
    pub filter_subjects: Vec<String>,
    pub deliver_subject: String,
    pub opt_start_seq: u64,
    pub ack_policy: String,
    /// In nanoseconds, as is `max_expires`.
    pub ack_wait: u64,
    pub max_deliver: i64,
    pub headers_only: bool,
    pub max_batch: usize,
    pub max_expires: u64,
    pub max_bytes: usize,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Position {
    pub consumer_seq: u64,
    pub stream_seq: u64,
}

impl ConsumerInfo {
    pub fn owed(&self) -> u64 {
        self.num_pending + self.num_ack_pending
    }

    pub fn filter(&self) -> Pattern {
        let ConsumerConfig { filter_subject, filter_subjects, .. } = &self.config;
        let filter = if filter_subjects.is_empty() { filter_subject.clone() } else { filter_subjects.join(", ") };
        Pattern::trusted(if filter.is_empty() { ">".to_owned() } else { filter })
    }

    /// The server reads only the sequences from it, so one can be made for a message that never arrived.
    pub fn acknowledgement_subject(&self, sequence: u64, consumer_sequence: u64) -> String {
        format!("$JS.ACK.{}.{}.1.{sequence}.{consumer_sequence}.0.0", self.stream_name, self.name)
    }

    /// No event below this sequence is owed. 2.9 reports a floor of 0 until the first acknowledgement.
    pub fn first_owed(&self) -> u64 {
        let settled = if self.num_ack_pending == 0 { self.delivered } else { self.ack_floor };
        (settled.stream_seq + 1).max(self.config.opt_start_seq)
    }
}

/// A message read through the JSON API, which can return even one that the client cannot parse.
pub struct Stored {
    pub post: Post,
    pub sequence: u64,
    pub timestamp_ns: u64,
    /// Why it cannot be delivered to the client, if it cannot.
    pub fault: Option<&'static str>,
}

#[derive(Clone)]
pub struct Api {
    pub link: Arc<Link>,
    prefix: String,
    pub has_domain: bool,
    /// Once JetStream has answered, silence means that it is down, not that there is none.
    has_answered: Arc<AtomicBool>,
}

impl Api {
    pub fn new(link: Arc<Link>, domain: Option<&str>) -> Self {
        let prefix = domain.map_or("$JS.API".to_owned(), |domain| format!("$JS.{domain}.API"));
        Self { link, prefix, has_domain: domain.is_some(), has_answered: Arc::default() }
    }

    pub fn subject(&self, call: &str) -> String {
        format!("{}.{call}", self.prefix)
    }

    pub async fn call<T: DeserializeOwned>(&self, call: &str, body: Value) -> Result<T, ApiError> {
        let payload = if body.is_null() { Default::default() } else { body.to_string().into() };
        // A leaf node can reach JetStream without having it, so the server's word alone is not enough.
        let unlikely = !self.has_domain
            && !self.has_answered.load(Relaxed)
            && self.link.is_connected()
            && !self.link.client.server_info().jetstream;
        // A cluster waits four seconds for its silent members before it answers with a list.
        let patience = if unlikely {
            Duration::from_secs(2)
        } else if call.contains(".LIST") {
            2 * PATIENCE
        } else {
            PATIENCE
        };
        match self.link.ask(Post { subject: self.subject(call), headers: Vec::new(), payload }, patience).await {
            Ok(answer) => read_answer(&answer.payload).inspect(|_| self.has_answered.store(true, Relaxed)),
            Err(LinkError::NoResponders | LinkError::Timeout) if unlikely => Err(ApiError::NoJetStream),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn stream(&self, name: &str) -> Result<Option<StreamInfo>, ApiError> {
        absent_if(&[code::STREAM_NOT_FOUND], self.call(&format!("STREAM.INFO.{name}"), Value::Null).await)
    }

    pub async fn streams(&self) -> Result<Listing<StreamInfo>, ApiError> {
        self.list("STREAM.LIST", "streams").await
    }

    pub async fn consumer(&self, stream: &str, name: &str) -> Result<Option<ConsumerInfo>, ApiError> {
        let info = self.call(&format!("CONSUMER.INFO.{stream}.{name}"), Value::Null).await;
        absent_if(&[code::CONSUMER_NOT_FOUND, code::STREAM_NOT_FOUND], info)
    }

    pub async fn consumers(&self, stream: &str) -> Result<Vec<ConsumerInfo>, ApiError> {
        let listed = self.list(&format!("CONSUMER.LIST.{stream}"), "consumers").await;
        match absent_if(&[code::STREAM_NOT_FOUND], listed)? {
            // One that is left out might be taken for one that is gone.
            Some(Listing { silent, .. }) if !silent.is_empty() => Err(LinkError::Timeout.into()),
            listing => Ok(listing.map(|listing| listing.items).unwrap_or_default()),
        }
    }

    pub async fn create_consumer(&self, stream: &str, config: Value) -> Result<ConsumerInfo, ApiError> {
        let call = match config["durable_name"].as_str() {
            Some(name) => format!("CONSUMER.DURABLE.CREATE.{stream}.{name}"),
            None => format!("CONSUMER.CREATE.{stream}"),
        };
        self.call(&call, json!({ "stream_name": stream, "config": config })).await
    }

    pub async fn delete_consumer(&self, stream: &str, name: &str) -> Result<(), ApiError> {
        let deleted = self.call::<Value>(&format!("CONSUMER.DELETE.{stream}.{name}"), Value::Null).await;
        match absent_if(&[code::CONSUMER_NOT_FOUND, code::STREAM_NOT_FOUND], deleted) {
            // 2.9 can fail to remove the folder of a consumer that it has deleted.
            Err(error) if error.is(&[code::GENERAL]) && self.consumer(stream, name).await?.is_none() => Ok(()),
            other => other.map(drop),
        }
    }

    /// The first message on `subject` at or after `sequence`.
    pub async fn next_message(&self, stream: &str, subject: &str, sequence: u64) -> Result<Option<Stored>, ApiError> {
        self.message(stream, json!({ "seq": sequence.max(1), "next_by_subj": subject })).await
    }

    pub async fn last_message(&self, stream: &str, subject: &str) -> Result<Option<Stored>, ApiError> {
        self.message(stream, json!({ "last_by_subj": subject })).await
    }

    pub async fn message(&self, stream: &str, which: Value) -> Result<Option<Stored>, ApiError> {
        #[derive(Deserialize)]
        struct Answer {
            message: Raw,
        }
        let answer = self.call::<Answer>(&format!("STREAM.MSG.GET.{stream}"), which).await;
        Ok(absent_if(&[code::NO_MESSAGE], answer)?.map(|answer| answer.message.into()))
    }

    /// Succeeds if the message is gone already.
    pub async fn delete_message(&self, stream: &str, sequence: u64) -> Result<(), ApiError> {
        match self
            .call::<Value>(&format!("STREAM.MSG.DELETE.{stream}"), json!({ "seq": sequence, "no_erase": true }))
            .await
        {
            Err(error) if error.is(&[code::SEQUENCE_NOT_FOUND, code::STREAM_NOT_FOUND]) => Ok(()),
            // This code covers both a message that is gone and one that may not be deleted.
            Err(error)
                if error.is(&[code::DELETE_FAILED])
                    && self.message(stream, json!({ "seq": sequence })).await?.is_none() =>
            {
                Ok(())
            }
            other => other.map(drop),
        }
    }

    /// Deletes the messages on `subject` up to sequence `last`, oldest first. A purge would take one call, but a node of
    /// a 2.9 cluster replays it after a crash without its filter, and so empties its copy of the whole stream.
    pub async fn delete_messages(&self, stream: &str, subject: &str, last: u64) -> Result<(), ApiError> {
        let mut from = 1;
        while from <= last
            && let Some(Some(next)) =
                absent_if(&[code::STREAM_NOT_FOUND], self.next_message(stream, subject, from).await)?
            && next.sequence <= last
        {
            self.delete_message(stream, next.sequence).await?;
            from = next.sequence + 1;
        }
        Ok(())
    }

    /// The subjects in a stream that match `filter` and hold a message.
    pub async fn subjects(&self, stream: &str, filter: &str) -> Result<Vec<String>, ApiError> {
        const PAGE: usize = 100_000;
        let mut subjects = Vec::new();
        loop {
            let asked = json!({ "subjects_filter": filter, "offset": subjects.len() });
            let info = absent_if(
                &[code::STREAM_NOT_FOUND],
                self.call::<StreamInfo>(&format!("STREAM.INFO.{stream}"), asked).await,
            )?;
            let page = info.and_then(|info| info.state.subjects).unwrap_or_default();
            let full = page.len() >= PAGE;
            subjects.extend(page.into_keys());
            if !full {
                return Ok(subjects);
            }
        }
    }

    async fn list<T: DeserializeOwned>(&self, call: &str, field: &str) -> Result<Listing<T>, ApiError> {
        let (mut listing, mut offset) = (Listing { items: Vec::new(), silent: Vec::new() }, 0);
        loop {
            let mut page: Value = self.call(call, json!({ "offset": offset })).await?;
            let items: Option<Vec<T>> = serde_json::from_value(page[field].take()).map_err(garbled)?;
            let silent: Option<Vec<String>> = serde_json::from_value(page["missing"].take()).map_err(garbled)?;
            listing.items.extend(items.into_iter().flatten());
            listing.silent.extend(silent.into_iter().flatten());
            let seen = listing.items.len() + listing.silent.len();
            if std::mem::replace(&mut offset, seen) == seen || seen as u64 >= page["total"].as_u64().unwrap_or(0) {
                return Ok(listing);
            }
        }
    }
}

pub struct Listing<T> {
    pub items: Vec<T>,
    /// The names of those that exist, but whose servers did not answer.
    pub silent: Vec<String>,
}

impl Listing<StreamInfo> {
    pub fn has(&self, name: &str) -> bool {
        self.items.iter().map(|stream| &stream.config.name).chain(&self.silent).any(|listed| listed == name)
    }
}

pub fn read_answer<T: DeserializeOwned>(payload: &[u8]) -> Result<T, ApiError> {
    #[derive(Deserialize)]
    struct Verdict {
        error: Option<Refused>,
    }
    match serde_json::from_slice::<Verdict>(payload).map_err(garbled)?.error {
        Some(refused) if matches!(refused.err_code, code::NOT_ENABLED | code::NOT_ENABLED_FOR_ACCOUNT) => {
            Err(ApiError::NoJetStream)
        }
        Some(refused) => Err(ApiError::Refused(refused)),
        None => serde_json::from_slice(payload).map_err(garbled),
    }
}

pub fn absent_if<T>(codes: &[u32], answer: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match answer {
        Err(error) if error.is(codes) => Ok(None),
        other => other.map(Some),
    }
}

fn garbled(error: serde_json::Error) -> ApiError {
    ApiError::Garbled(error.to_string())
}

fn patterns<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Pattern>, D::Error> {
    Ok(Option::<Vec<String>>::deserialize(from)?.into_iter().flatten().map(Pattern::trusted).collect())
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
