//! Buffered HTTP, to the origins that `allow.http` grants.

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use crate::bindings::api::http::{Request, Response};
use crate::clock::whole_millis;
use crate::{CallError, Failure, Result, host, json};

impl Request {
    /// A request with no headers and no body.
    pub fn new(method: impl Into<String>, url: impl Into<String>) -> Self {
        Self { method: method.into(), url: url.into(), headers: Vec::new(), body: Vec::new(), timeout_ms: None }
    }

    /// A `GET`.
    pub fn get(url: impl Into<String>) -> Self {
        Self::new("GET", url)
    }

    /// A `POST`.
    pub fn post(url: impl Into<String>) -> Self {
        Self::new("POST", url)
    }

    /// Sets the body.
    #[must_use]
    pub fn with_body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sets the body to `value` as JSON, and adds its `content-type`.
    pub fn with_json(self, value: &(impl Serialize + ?Sized)) -> Result<Self> {
        Ok(self.with_header("content-type", "application/json").with_body(json::write(value)?))
    }

    /// Allows this long for the whole exchange, instead of five seconds.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout_ms: Some(whole_millis(timeout)), ..self }
    }

    /// Any status is a response: see [`Response::success`]. A redirect is returned, not followed.
    pub fn send(&self) -> Result<Response, CallError> {
        host::http::send(self)
    }
}

impl Response {
    /// A response for a fake server to give.
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }

    /// Fails with a retry unless the status is 2xx.
    pub fn success(self) -> Result<Self> {
        match self.status {
            200..300 => Ok(self),
            status => Err(Failure::retry(format_args!("the server answered with HTTP status {status}"))),
        }
    }

    /// The body as JSON. One that does not fit fails with a retry, and names the field.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        json::parse_response(&self.body)
    }
}
