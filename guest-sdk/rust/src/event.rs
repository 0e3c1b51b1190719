//! Reading and changing an event.

use serde::Deserialize;

use crate::{Event, Failure, Header, Result, json};

impl Event {
    /// A first attempt at an event, for tests. Its id is `event-1`; set any field to change it.
    pub fn new(subject: impl Into<String>, payload: impl Into<Vec<u8>>) -> Self {
        Self { id: "event-1".into(), subject: subject.into(), payload: payload.into(), ..Self::default() }
    }

    /// The payload as JSON. One that does not fit is rejected, with the field's name.
    #[inline]
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        json::parse(&self.payload).map_err(|misfit| Failure::reject(misfit.describe("the payload")))
    }

    /// The payload as text. One that is not UTF-8 is rejected.
    pub fn text(&self) -> Result<&str> {
        str::from_utf8(&self.payload).map_err(|error| Failure::reject(format_args!("the payload is not text: {error}")))
    }

    /// Makes this the only header of that name.
    pub fn set_header(&mut self, name: &str, value: impl Into<String>) {
        self.remove_header(name);
        self.headers.push(Header::new(name, value));
    }

    /// Removes every header of that name.
    pub fn remove_header(&mut self, name: &str) {
        self.headers.retain(|header| header.name != name);
    }
}

impl Default for Event {
    fn default() -> Self {
        Self {
            id: String::new(),
            subject: String::new(),
            headers: Vec::new(),
            payload: Vec::new(),
            timestamp_ms: 0,
            sequence: None,
            attempt: 1,
        }
    }
}
