//! What the server says of a stream or a consumer. `docs/servers.md` says what each field means for a route.

use std::{collections::BTreeMap, time::Duration};

use sandpost_core::{subject::Pattern, transform::Transform};
use serde::{Deserialize, Deserializer};

#[derive(Clone, Debug, Deserialize)]
pub struct StreamInfo {
    pub config: StreamConfig,
    pub created: String,
    pub state: StreamState,
    /// When the server answered, a field that was added in 2.10.
    ts: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct StreamConfig {
    pub name: String,
    pub description: String,
    #[serde(deserialize_with = "patterns")]
    pub subjects: Vec<Pattern>,
    pub subject_transform: Option<Transform>,
    pub mirror: Option<Origin>,
    pub sources: Vec<Origin>,
    pub retention: String,
    pub storage: String,
    pub num_replicas: usize,
    pub max_bytes: i64,
    pub max_msg_size: i64,
    pub max_msgs_per_subject: i64,
    #[serde(deserialize_with = "nanoseconds")]
    pub max_age: Duration,
    #[serde(deserialize_with = "nanoseconds")]
    pub duplicate_window: Duration,
    pub no_ack: bool,
    pub allow_direct: bool,
    pub consumer_limits: ConsumerLimits,
}

/// A stream that another mirrors or sources.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Origin {
    pub name: String,
    filter_subject: String,
    pub subject_transforms: Vec<Transform>,
    /// Set if the origin is in another domain or account.
    pub external: Option<serde_json::Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ConsumerLimits {
    #[serde(deserialize_with = "nanoseconds")]
    pub inactive_threshold: Duration,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct StreamState {
    pub messages: u64,
    pub first_seq: u64,
    pub last_seq: u64,
    pub consumer_count: u64,
    pub num_subjects: usize,
    pub subjects: Option<BTreeMap<String, u64>>,
}

impl StreamInfo {
    /// Whether a 2.9 server holds the stream. Behind a leaf node, the connection's own version does not tell.
    pub fn is_before_2_10(&self) -> bool {
        self.ts.is_none()
    }

    pub fn is_work_queue(&self) -> bool {
        self.config.retention == "workqueue"
    }
}

impl Origin {
    pub fn filter(&self) -> Pattern {
        Pattern::trusted(if self.filter_subject.is_empty() { ">" } else { &self.filter_subject })
    }
}

impl StreamConfig {
    /// Whether the stream captures any subject that a route on `subject` would receive.
    pub fn overlaps(&self, subject: &Pattern) -> bool {
        self.subjects.iter().any(|theirs| theirs.overlaps(subject) && !subject.leaves_alone(theirs.as_str()))
    }

    pub fn origins(&self) -> impl Iterator<Item = &Origin> {
        self.mirror.iter().chain(&self.sources)
    }

    /// The size of the largest message that the stream could ever store, if it has a limit of its own.
    pub fn largest_message(&self) -> Option<usize> {
        [self.max_msg_size, self.max_bytes].into_iter().filter(|limit| *limit > 0).min().map(|limit| limit as usize)
    }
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
    #[serde(default)]
    pub paused: bool,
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
    /// In nanoseconds, as are `backoff` and `max_expires`.
    pub ack_wait: u64,
    pub backoff: Vec<u64>,
    pub max_deliver: i64,
    pub headers_only: bool,
    pub max_batch: usize,
    pub max_expires: u64,
    pub max_bytes: usize,
    #[serde(deserialize_with = "nanoseconds")]
    pub inactive_threshold: Duration,
    pub mem_storage: bool,
    pub priority_groups: Vec<String>,
    pub priority_policy: String,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Position {
    pub consumer_seq: u64,
    pub stream_seq: u64,
}

impl ConsumerConfig {
    /// How soon the server may deliver a message again. `backoff` sets a wait for each delivery.
    pub fn shortest_ack_wait(&self) -> Duration {
        Duration::from_nanos(self.backoff.iter().copied().fold(self.ack_wait, u64::min))
    }
}

impl ConsumerInfo {
    /// How many messages are undelivered or in flight.
    pub fn owed(&self) -> u64 {
        self.num_pending + self.num_ack_pending
    }

    pub fn filter(&self) -> Pattern {
        let ConsumerConfig { filter_subject, filter_subjects, .. } = &self.config;
        let filter = if filter_subjects.is_empty() { filter_subject.clone() } else { filter_subjects.join(", ") };
        Pattern::trusted(if filter.is_empty() { ">".to_owned() } else { filter })
    }

    /// The server reads only the sequences from an ack subject, so one can be made for a message that never arrived.
    pub fn ack_subject(&self, sequence: u64, consumer_sequence: u64) -> String {
        format!("$JS.ACK.{}.{}.1.{sequence}.{consumer_sequence}.0.0", self.stream_name, self.name)
    }

    /// Every event below this sequence has been acked. The ack floor can be 0 until the first ack.
    pub fn first_owed(&self) -> u64 {
        let settled = if self.num_ack_pending == 0 { self.delivered } else { self.ack_floor };
        (settled.stream_seq + 1).max(self.config.opt_start_seq)
    }
}

fn patterns<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Pattern>, D::Error> {
    Ok(Option::<Vec<String>>::deserialize(from)?.into_iter().flatten().map(Pattern::trusted).collect())
}

fn nanoseconds<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    Ok(Duration::from_nanos(i64::deserialize(from)?.max(0) as u64))
}
