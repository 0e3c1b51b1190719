//! What a plugin's call comes to: messages, or a failure.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::header::Header;

pub type Outcome = Result<Vec<Message>, Box<Failure>>;

/// A message that a plugin returned, not yet checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub to: Destination,
    pub headers: Vec<Header>,
    pub payload: Vec<u8>,
    pub delay_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Subject(String),
    Reply,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Retry {
    #[default]
    Backoff,
    AfterMs(u64),
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// The plugin said so.
    Failed,
    Trap,
    Fuel,
    Memory,
    Timeout,
    /// What the plugin returned may not or cannot be posted.
    Output,
    Hops,
    /// The host could not read the event well enough to route it.
    Unreadable,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: Kind,
    pub reason: String,
    #[serde(skip)]
    pub retry: Retry,
    /// The handler or interceptor at fault, if any.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub plugin: String,
    /// The SHA-256 of that plugin's file.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub module: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub backtrace: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub stderr: String,
}

impl Failure {
    pub fn new(kind: Kind, reason: impl Into<String>) -> Box<Self> {
        let retry = if matches!(kind, Kind::Hops | Kind::Unreadable) { Retry::Never } else { Retry::Backoff };
        Box::new(Self {
            kind,
            reason: reason.into(),
            retry,
            plugin: String::new(),
            module: String::new(),
            backtrace: String::new(),
            stderr: String::new(),
        })
    }
}
