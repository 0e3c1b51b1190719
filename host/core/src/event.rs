//! What comes off the bus and what goes onto it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::header::{self, Header};

/// One message taken from the bus.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// The same on every attempt, route and step.
    pub id: String,
    pub subject: String,
    pub headers: Vec<Header>,
    pub payload: Bytes,
    pub timestamp_ms: u64,
    /// Its place in the stream; none on a core route.
    pub sequence: Option<u64>,
}

impl Event {
    /// Takes a message from outside, without the headers that only an interceptor or the host may set.
    pub fn arriving(message: Post, id: String, timestamp_ms: u64, sequence: Option<u64>) -> Self {
        let Post { subject, mut headers, payload } = message;
        headers.retain(|header| !header.has_prefix("Sandpost-Local-") && header.name != header::REENTRY);
        header::sort(&mut headers);
        Self { id, subject, headers, payload, timestamp_ms, sequence }
    }

    pub fn stored(message: Post, stream: &str, sequence: u64, timestamp_ns: u64) -> Self {
        Self::arriving(
            message,
            crate::ids::stored_event(stream, sequence, timestamp_ns),
            timestamp_ns / 1_000_000,
            Some(sequence),
        )
    }

    /// How many handlers came before it in its chain.
    pub fn hops(&self) -> u32 {
        header::hops(&self.headers)
    }

    pub fn size(&self) -> usize {
        self.subject.len() + header::wire_size(&self.headers) + self.payload.len()
    }

    /// About how much memory it takes, which with many small headers is far more than its size.
    pub fn memory(&self) -> usize {
        self.size() + self.headers.len() * size_of::<Header>()
    }

    pub fn to_post(&self) -> Post {
        Post { subject: self.subject.clone(), headers: self.headers.clone(), payload: self.payload.clone() }
    }
}

/// A message as it travels.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Post {
    pub subject: String,
    pub headers: Vec<Header>,
    pub payload: Bytes,
}

impl Post {
    /// What counts against the server's `max_payload`.
    pub fn size(&self) -> usize {
        header::wire_size(&self.headers) + self.payload.len()
    }

    /// About how much memory it takes, which with many small headers is far more than its size.
    pub fn memory(&self) -> usize {
        self.subject.len() + self.size() + self.headers.len() * size_of::<Header>()
    }
}
