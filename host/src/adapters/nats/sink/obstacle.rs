//! Why the server has not accepted a message, and whether waiting can help.

use std::{fmt, rc::Rc};

use sandpost_core::event::Post;

use crate::adapters::nats::client::{
    api::{ApiError, Refused, code},
    connection::ConnectionError,
    info::StreamConfig,
};

#[derive(Clone)]
pub enum Obstacle {
    Answer(ApiError),
    /// It was not sent, because it would have gone unconfirmed. This says why.
    Withheld(Rc<str>),
}

impl Obstacle {
    /// Whether `post` would be refused however long it waited. `stream` is the one that captures it.
    pub fn is_final(&self, post: &Post, stream: Option<&StreamConfig>) -> bool {
        match self {
            Self::Answer(ApiError::Connection(ConnectionError::Denied(_) | ConnectionError::Unsendable(_))) => true,
            Self::Answer(ApiError::Refused(refused)) => match refused.err_code {
                code::STORE_FAILED => stream.is_some_and(|stream| never_fits(refused, post, stream)),
                // These are about the account, not the message.
                code::ACCOUNT_FULL | code::NO_TIER => false,
                _ => refused.code == 400,
            },
            _ => false,
        }
    }

    pub fn is_full_stream(&self) -> bool {
        matches!(self, Self::Answer(error) if error.is(&[code::STORE_FAILED]))
    }

    /// Whether the stream, the account or the server is full.
    pub fn is_full_storage(&self) -> bool {
        let codes = [code::STORE_FAILED, code::ACCOUNT_FULL, code::NO_RESOURCES, code::NO_STORAGE];
        matches!(self, Self::Answer(error) if error.is(&codes))
    }

    /// Whether the stream may be gone.
    pub fn is_silence(&self) -> bool {
        matches!(self, Self::Answer(ApiError::Connection(ConnectionError::NoResponders | ConnectionError::Timeout)))
    }
}

/// One code covers every failure to store, so only the words tell them apart.
fn never_fits(refused: &Refused, post: &Post, stream: &StreamConfig) -> bool {
    let says = |words| refused.description.contains(words);
    let overhead = if stream.storage == "memory" { 16 } else { 34 };
    let is_larger_than_stream = (1..(post.subject.len() + post.size() + overhead) as i64).contains(&stream.max_bytes);
    // One message for each subject, kept for good, is a rule that subjects are unique, not a queue that is full.
    let is_unique = stream.max_msgs_per_subject == 1 && stream.retention == "limits" && stream.max_age.is_zero();
    says("too large") || (says("maximum bytes") && is_larger_than_stream) || (says("per subject") && is_unique)
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Answer(ApiError::Connection(error)) => error.fmt(f),
            Self::Answer(error) => error.fmt(f),
            Self::Withheld(why) => why.fmt(f),
        }
    }
}
