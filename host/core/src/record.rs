//! The one stored form of a retry, a delayed message, a parked event and a dead letter.
//!
//! A record is a NATS message: the event's payload, its headers, and JSON in `Sandpost-Record`. One too large
//! for a message is stored as parts that hold the JSON, a line break and the payload, and a head that points to them.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    event::{Event, Post},
    header::{self, Header, MAX_HEADER_BYTES},
    ids,
    job::{Failed, Job, Progress},
    names::{Names, Queue},
};

const VERSION: u32 = 1;
const RECORD: &str = "Sandpost-Record";
const RENAMED: &str = "Sandpost-Original-";
/// Room in a part for its own id.
const PART_HEADER_BYTES: usize = 128;

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("it is not a Sandpost record")]
    Foreign,
    #[error("its format is version {0}, and this release reads version {VERSION}")]
    Version(u32),
    #[error("it is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub job: Job,
    pub failed: Option<Failed>,
}

/// What `Sandpost-Record` holds.
#[derive(Debug, Serialize, Deserialize)]
pub struct Label {
    v: u32,
    pub due_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parts: Option<Parts>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    body: Option<Body>,
}

/// Parts are stored under `<subject>.<index>`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parts {
    pub subject: String,
    pub count: usize,
}

impl Parts {
    pub fn subjects(&self) -> impl Iterator<Item = String> {
        (0..self.count).map(|index| format!("{}.{index}", self.subject))
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct Body {
    id: String,
    subject: String,
    timestamp_ms: u64,
    sequence: Option<u64>,
    /// Those of the event's headers that the message itself does not show.
    headers: Vec<Header>,
    progress: Progress,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failed: Option<Failed>,
}

/// The messages to store: the parts, if any, before the head.
#[derive(Debug)]
pub struct Encoded {
    pub parts: Vec<Post>,
    pub head: Post,
}

impl From<Job> for Record {
    fn from(job: Job) -> Self {
        Self { job, failed: None }
    }
}

impl Record {
    pub fn encode(&self, names: &Names, queue: Queue<'_>, max_payload: usize) -> Encoded {
        let event = &self.job.event;
        // A core event can have a hundred thousand headers, and sorting them into shown and hidden would be in vain.
        if header::wire_size(&event.headers) > MAX_HEADER_BYTES {
            return self.encode_in_parts(names, queue, max_payload);
        }
        let mut hidden = Vec::new();
        let mut head =
            Post { subject: names.queue_subject(queue), headers: Vec::new(), payload: event.payload.clone() };
        for same_name in event.headers.chunk_by(|a, b| a.name == b.name) {
            match same_name.iter().map(shown).collect::<Option<Vec<_>>>() {
                Some(shown) => head.headers.extend(shown),
                None => hidden.extend_from_slice(same_name),
            }
        }
        head.headers.extend(self.own_headers(
            self.id(&head.subject, queue),
            None,
            Some(self.body(hidden)),
            max_payload,
        ));
        if head.size() <= max_payload && header::wire_size(&head.headers) <= MAX_HEADER_BYTES {
            return Encoded { parts: Vec::new(), head };
        }
        self.encode_in_parts(names, queue, max_payload)
    }

    fn encode_in_parts(&self, names: &Names, queue: Queue<'_>, max_payload: usize) -> Encoded {
        let subject = names.queue_subject(queue);
        let (_, prefix) = names.queue_store(queue);
        let mut whole = to_json(&self.body(self.job.event.headers.clone())).into_bytes();
        whole.push(b'\n');
        whole.extend_from_slice(&self.job.event.payload);
        let whole = Bytes::from(whole);
        // Random, so that parts from two tries at the same record never mix.
        let id = ids::random();
        let chunks = whole.chunks(max_payload.saturating_sub(PART_HEADER_BYTES).max(1));
        let pointer = Parts { subject: format!("{prefix}.{id}"), count: chunks.len() };
        let part = |(index, chunk)| Post {
            subject: format!("{}.{index}", pointer.subject),
            headers: vec![Header::new(header::MESSAGE_ID, format!("{id}.{index}"))],
            payload: whole.slice_ref(chunk),
        };
        let parts = chunks.enumerate().map(part).collect();
        let headers = self.own_headers(self.id(&subject, queue), Some(pointer), None, max_payload);
        Encoded { parts, head: Post { subject, headers, payload: Bytes::new() } }
    }

    fn body(&self, headers: Vec<Header>) -> Body {
        let Event { ref id, ref subject, timestamp_ms, sequence, .. } = *self.job.event;
        let progress = self.job.progress.clone();
        let failed = self.failed.clone();
        Body { id: id.clone(), subject: subject.clone(), timestamp_ms, sequence, headers, progress, failed }
    }

    fn own_headers(&self, id: String, parts: Option<Parts>, body: Option<Body>, max_payload: usize) -> Vec<Header> {
        let label = Label { v: VERSION, due_ms: self.job.due_ms(), parts, body };
        // The escape reads back the same, and hides any `Nats-…` in the JSON from the server.
        let label = Header::new(RECORD, to_json(&label).replace("Nats-", "Nats\\u002d"));
        let summary =
            self.failed.iter().flat_map(|failed| failed.headers(&self.job.event, (max_payload / 16).min(2048)));
        summary.chain([label, Header::new(header::MESSAGE_ID, id)]).collect()
    }

    /// The same if the same work is redone after a crash, and new for every later wait or failure.
    fn id(&self, subject: &str, queue: Queue<'_>) -> String {
        // If a stream dropped some of a key's repeated events and not others, an old one could run alone.
        if matches!(queue, Queue::Parked { .. }) {
            return ids::random();
        }
        let Progress { generation, chain, round, .. } = &self.job.progress;
        let stage = self.failed.as_ref().map_or_else(|| round.to_string(), |failed| format!("{round} {}", failed.step));
        ids::derive(&[subject, &self.job.event.id, &generation.to_string(), chain, &stage])
    }
}

impl Label {
    pub fn read(headers: &[Header]) -> Result<Self, RecordError> {
        #[derive(Deserialize)]
        struct Versioned {
            v: u32,
        }
        let json = header::first(headers, RECORD).ok_or(RecordError::Foreign)?;
        match serde_json::from_str::<Self>(json) {
            Ok(label) if label.v == VERSION => Ok(label),
            other => match serde_json::from_str::<Versioned>(json)?.v {
                VERSION => Ok(other?),
                version => Err(RecordError::Version(version)),
            },
        }
    }

    /// Makes the record whole from its head and, if it has any, its parts joined together.
    pub fn open(self, head: Post, parts: Bytes) -> Result<Record, RecordError> {
        let (body, shown, payload) = match self.body {
            Some(body) => (body, head.headers, head.payload),
            None => {
                let end = parts.iter().position(|&byte| byte == b'\n').ok_or(RecordError::Foreign)?;
                (serde_json::from_slice(&parts[..end])?, Vec::new(), parts.slice(end + 1..))
            }
        };
        let Body { id, subject, timestamp_ms, sequence, mut headers, progress, failed } = body;
        headers.extend(shown.into_iter().filter_map(original));
        header::sort(&mut headers);
        let event = Arc::new(Event { id, subject, headers, payload, timestamp_ms, sequence });
        Ok(Record { job: Job { event, progress }, failed })
    }
}

/// An event's header as the record's message shows it, unless it would be obeyed, mistaken for ours, or altered.
fn shown(header: &Header) -> Option<Header> {
    let shown = match header.name.strip_prefix("Nats-") {
        Some(rest) => Header::new(format!("{RENAMED}{rest}"), &header.value),
        None if header.is_reserved() => return None,
        None => header.clone(),
    };
    (shown.check().is_ok() && shown.value.trim() == shown.value).then_some(shown)
}

fn original(shown: Header) -> Option<Header> {
    match shown.name.strip_prefix(RENAMED) {
        Some(rest) => Some(Header::new(format!("Nats-{rest}"), shown.value)),
        None => (!shown.is_reserved()).then_some(shown),
    }
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("records hold only strings, numbers and lists")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outcome::{Failure, Kind};

    fn random_record(rng: &mut fastrand::Rng) -> Record {
        let names =
            ["A", "a", "Nats-Msg-Id", "Nats-Rollup", "nats-x", "X-Nats-Rollup", RECORD, "Sandpost-Original-X", "a b"];
        let values = ["", "v", " padded ", "Nats-Expected-Stream: x", "é\r\nNats-Rollup: all", &"h".repeat(30_000)];
        let mut headers: Vec<_> =
            (0..rng.usize(..6)).map(|_| Header::new(rng.choice(names).unwrap(), rng.choice(values).unwrap())).collect();
        header::sort(&mut headers);
        let payload = (0..rng.choice([0, 10, 4096, 100_000]).unwrap()).map(|_| rng.u8(..)).collect();
        let event =
            Event { id: "S-1-2".into(), subject: "a.b".into(), headers, payload, timestamp_ms: 5, sequence: Some(1) };
        let failure = *Failure::new(Kind::Trap, rng.choice(values).unwrap());
        let failed = Failed { route: "r".into(), consumer: "c".into(), step: "s".into(), attempts: 2, failure };
        Record { job: Job::fresh(event), failed: rng.bool().then_some(failed) }
    }

    #[test]
    fn any_record_fits_the_server_is_not_obeyed_and_reads_back_whole() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..300 {
            let record = random_record(&mut rng);
            let max_payload = rng.choice([1024, 4096, 100_000, 1 << 20]).unwrap();
            let Encoded { parts, head } = record.encode(&Names("n".into()), Queue::Failed { route: "r" }, max_payload);
            for post in parts.iter().chain([&head]) {
                assert!(post.size() <= max_payload && header::wire_size(&post.headers) <= MAX_HEADER_BYTES);
                let obeyed: Vec<_> = post.headers.iter().filter(|h| h.check().is_err()).map(|h| &h.name).collect();
                assert_eq!(obeyed, [header::MESSAGE_ID]);
            }
            let joined = parts.iter().flat_map(|part| part.payload.clone()).collect();
            assert_eq!(Label::read(&head.headers).unwrap().open(head, joined).unwrap(), record);
        }
    }

    #[test]
    fn a_later_format_is_named_and_not_guessed_at() {
        let error = Label::read(&[Header::new(RECORD, r#"{"v":2,"due_ms":"soon"}"#)]).unwrap_err();
        assert!(matches!(error, RecordError::Version(2)));
    }
}
