//! Message headers, and the ones that mean something to the server or to Sandpost.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::text::quoted;

pub const MESSAGE_ID: &str = "Nats-Msg-Id";
pub const SERVICE_ERROR: &str = "Nats-Service-Error";
pub const SERVICE_ERROR_CODE: &str = "Nats-Service-Error-Code";
pub const HOPS: &str = "Sandpost-Hops";
/// Marks a request that a plugin sends to its own top-level route, which must not wait behind its sender.
pub const REENTRY: &str = "Sandpost-Reentry";
pub const TRACE_PARENT: &str = "traceparent";
pub const TRACE_STATE: &str = "tracestate";
pub const BAGGAGE: &str = "baggage";

/// JetStream refuses a header block of 64 KiB.
pub const MAX_HEADER_BYTES: usize = 60 * 1024;

/// Older servers look for these anywhere in a header block, even inside a value, and obey what follows.
const DIRECTIVES: [&str; 4] = [MESSAGE_ID, "Nats-Expected-", "Nats-Rollup", "Nats-TTL"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    /// Most are short enough to need no allocation.
    pub name: CompactString,
    pub value: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HeaderError {
    #[error("header name {0} must be printable ASCII without spaces or colons")]
    Name(String),
    #[error("header {0} has a line break in its value")]
    LineBreak(String),
    #[error("header {0} contains `{1}`, which a server could mistake for its own header")]
    Directive(String, &'static str),
}

impl Header {
    pub fn new(name: impl Into<CompactString>, value: impl Into<String>) -> Self {
        Self { name: name.into(), value: value.into() }
    }

    pub fn has_prefix(&self, prefix: &str) -> bool {
        self.name.as_bytes().get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
    }

    /// Whether only the server or the host may set it.
    pub fn is_reserved(&self) -> bool {
        self.has_prefix("Nats-") || self.has_prefix("Sandpost-")
    }

    pub fn is_trace_context(&self) -> bool {
        self.name.eq_ignore_ascii_case(TRACE_PARENT) || self.name.eq_ignore_ascii_case(TRACE_STATE)
    }

    pub fn is_baggage(&self) -> bool {
        self.name.eq_ignore_ascii_case(BAGGAGE)
    }

    /// Checks that it can be written to the wire as one header.
    pub fn check_syntax(&self) -> Result<(), HeaderError> {
        if self.name.is_empty() || !self.name.bytes().all(is_name_byte) {
            return Err(HeaderError::Name(quoted(&self.name)));
        }
        if self.value.contains(['\r', '\n']) {
            return Err(HeaderError::LineBreak(quoted(&self.name)));
        }
        Ok(())
    }

    /// Checks that a stream would store it as mere text.
    pub fn check(&self) -> Result<(), HeaderError> {
        self.check_syntax()?;
        match directive_in(&self.name).or_else(|| directive_in(&self.value)) {
            Some(directive) => Err(HeaderError::Directive(quoted(&self.name), directive)),
            None => Ok(()),
        }
    }
}

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_graphic() && byte != b':'
}

fn directive_in(text: &str) -> Option<&'static str> {
    DIRECTIVES.into_iter().find(|directive| text.contains(directive))
}

/// Makes any text fit to be a header's value, for people to read.
pub fn as_value(text: &str, limit: usize) -> String {
    let line = crate::text::one_line(text);
    let line = crate::text::cut(&line, limit);
    if directive_in(&line).is_some() { line.replace("Nats-", "Nats_") } else { line.into_owned() }
}

pub fn first<'a>(headers: &'a [Header], name: &str) -> Option<&'a str> {
    headers.iter().find(|header| header.name == name).map(|header| header.value.as_str())
}

pub fn hops(headers: &[Header]) -> u32 {
    first(headers, HOPS).and_then(|count| count.parse().ok()).unwrap_or(0)
}

/// The NATS client loses the order between names, so every broker and record presents headers sorted by name.
pub fn sort(headers: &mut [Header]) {
    headers.sort_by(|a, b| a.name.cmp(&b.name));
}

/// The size of the block on the wire, which counts against the server's `max_payload`.
pub fn wire_size(headers: &[Header]) -> usize {
    if headers.is_empty() {
        return 0;
    }
    let lines: usize = headers.iter().map(|header| header.name.len() + ": \r\n".len() + header.value.len()).sum();
    "NATS/1.0\r\n\r\n".len() + lines
}
