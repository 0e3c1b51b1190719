//! Making the messages that a plugin posts.

use std::time::Duration;

use serde::Serialize;

use crate::clock::whole_millis;
use crate::{Destination, Message, Result, json};

impl Message {
    /// A message for a subject that the route's `emits` allows.
    pub fn new(subject: impl Into<String>, payload: impl Into<Vec<u8>>) -> Self {
        Self::addressed(Destination::Subject(subject.into()), payload.into())
    }

    /// A message whose payload is `value` as JSON.
    pub fn json(subject: impl Into<String>, value: &(impl Serialize + ?Sized)) -> Result<Self> {
        Ok(Self::new(subject, json::write(value)?))
    }

    /// The answer to a request on a core route.
    pub fn reply(payload: impl Into<Vec<u8>>) -> Self {
        Self::addressed(Destination::Reply, payload.into())
    }

    /// An answer whose payload is `value` as JSON.
    pub fn reply_json(value: &(impl Serialize + ?Sized)) -> Result<Self> {
        Ok(Self::reply(json::write(value)?))
    }

    /// Posts it no sooner than this. The wait survives a restart.
    #[must_use]
    pub fn with_delay(self, delay: Duration) -> Self {
        Self { delay_ms: Some(whole_millis(delay)), ..self }
    }

    /// Where it goes, unless it is a reply.
    pub fn subject(&self) -> Option<&str> {
        match &self.to {
            Destination::Subject(subject) => Some(subject),
            Destination::Reply => None,
        }
    }

    fn addressed(to: Destination, payload: Vec<u8>) -> Self {
        Self { to, headers: Vec::new(), payload, delay_ms: None }
    }
}
