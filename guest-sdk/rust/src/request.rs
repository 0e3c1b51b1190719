//! Asks another NATS service, on a subject that `allow.request` grants.

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use crate::bindings::api::request::Response;
use crate::clock::whole_millis;
use crate::{CallError, Failure, Header, Result, host, json};

/// A question for a service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// A literal subject.
    pub subject: String,
    /// Names are case-sensitive and may repeat.
    pub headers: Vec<Header>,
    /// Any bytes.
    pub payload: Vec<u8>,
    /// How long to wait for the reply. Five seconds if `None`.
    pub timeout_ms: Option<u64>,
}

impl Request {
    /// A request with no headers.
    pub fn new(subject: impl Into<String>, payload: impl Into<Vec<u8>>) -> Self {
        Self { subject: subject.into(), headers: Vec::new(), payload: payload.into(), timeout_ms: None }
    }

    /// A request whose payload is `value` as JSON.
    pub fn json(subject: impl Into<String>, value: &(impl Serialize + ?Sized)) -> Result<Self> {
        Ok(Self::new(subject, json::write(value)?))
    }

    /// Waits this long for the reply, instead of five seconds.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout_ms: Some(whole_millis(timeout)), ..self }
    }

    /// Waits for one reply. A service's own error is a response like any other: see [`Response::success`].
    pub fn send(&self) -> Result<Response, CallError> {
        host::request::send(&self.subject, &self.headers, &self.payload, self.timeout_ms)
    }
}

impl Response {
    /// A response for a fake service to give.
    pub fn new(payload: impl Into<Vec<u8>>) -> Self {
        Self { headers: Vec::new(), payload: payload.into() }
    }

    /// Fails with a retry if the service answered with `Nats-Service-Error`.
    pub fn success(self) -> Result<Self> {
        match self.header("Nats-Service-Error") {
            Some(error) => Err(Failure::retry(format_args!("the service failed: {error}"))),
            None => Ok(self),
        }
    }

    /// The payload as JSON. One that does not fit fails with a retry, and names the field.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        json::parse_response(&self.payload)
    }
}
