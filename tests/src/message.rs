//! A message as tests write and read it, whichever broker carries it.

use std::fmt;

use async_nats::HeaderMap;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Message {
    pub subject: String,
    /// Once received, sorted by name, with repeats in their order.
    pub headers: Vec<(String, String)>,
    pub payload: Vec<u8>,
}

impl Message {
    pub fn new(subject: impl Into<String>, payload: impl Into<Vec<u8>>) -> Self {
        Self { subject: subject.into(), headers: Vec::new(), payload: payload.into() }
    }

    pub fn json(subject: impl Into<String>, data: Value) -> Self {
        Self::new(subject, data.to_string())
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// The first value of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.header_values(name).first().copied()
    }

    pub fn header_values(&self, name: &str) -> Vec<&str> {
        self.headers.iter().filter(|(key, _)| key == name).map(|(_, value)| value.as_str()).collect()
    }

    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.payload).unwrap_or_else(|_| panic!("not text: {self:?}"))
    }

    pub fn data(&self) -> Value {
        serde_json::from_slice(&self.payload).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// A line for `sandpost pipe`, without its line end.
    pub fn to_line(&self) -> String {
        let values = |(name, _): &(String, String)| (name.clone(), json!(self.header_values(name)));
        let headers: Map<String, Value> = self.headers.iter().map(values).collect();
        json!({"subject": self.subject, "headers": headers, "base64": BASE64_STANDARD.encode(&self.payload)})
            .to_string()
    }

    /// Reads a line of `sandpost pipe`.
    pub fn from_line(line: &Value) -> Self {
        let string = |value: &Value| value.as_str().unwrap_or_else(|| panic!("bad line: {line}")).to_owned();
        let payload = match (line.get("data"), line.get("text"), line.get("base64")) {
            (Some(data), None, None) => data.to_string().into(),
            (None, Some(text), None) => string(text).into(),
            (None, None, Some(encoded)) => BASE64_STANDARD.decode(string(encoded)).unwrap(),
            _ => panic!("a line has one of data, text and base64: {line}"),
        };
        let mut message = Self::new(string(&line["subject"]), payload);
        for (name, values) in line["headers"].as_object().into_iter().flatten() {
            let values = values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice);
            message.headers.extend(values.iter().map(|value| (name.clone(), string(value))));
        }
        message.sorted()
    }

    pub(crate) fn header_map(&self) -> HeaderMap {
        let mut map = HeaderMap::new();
        self.headers.iter().for_each(|(name, value)| map.append(name.as_str(), value.as_str()));
        map
    }

    pub(crate) fn received(subject: &str, headers: Option<&HeaderMap>, payload: &[u8]) -> Self {
        let mut message = Self::new(subject, payload);
        for (name, values) in headers.into_iter().flat_map(HeaderMap::iter) {
            message.headers.extend(values.iter().map(|value| (name.to_string(), value.to_string())));
        }
        message.sorted()
    }

    fn sorted(mut self) -> Self {
        self.headers.sort_by(|left, right| left.0.cmp(&right.0));
        self
    }
}

impl From<async_nats::Message> for Message {
    fn from(message: async_nats::Message) -> Self {
        Self::received(&message.subject, message.headers.as_ref(), &message.payload)
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = String::from_utf8_lossy(&self.payload[..self.payload.len().min(500)]);
        write!(out, "{} {:?} {start:?} ({} bytes)", self.subject, self.headers, self.payload.len())
    }
}
