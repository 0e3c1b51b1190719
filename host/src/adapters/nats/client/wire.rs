//! Converts between the messages of async-nats and the host's own.

use async_nats::{HeaderMap, HeaderName, HeaderValue, Message, header::NATS_MESSAGE_ID};
use bytes::Bytes;
use sandpost_core::{
    event::Post,
    header::{self, Header},
};

/// A larger payload fills most of the read buffer that it keeps alive, so a copy would free little.
const COPIED_BELOW: usize = 32 << 10;

pub fn to_post(message: Message) -> Post {
    let mut post = to_pinning_post(message);
    unpin(&mut post.payload);
    post
}

/// The payload stays a slice of the connection's read buffer, and keeps all of that alive until [`unpin`].
pub fn to_pinning_post(Message { subject, headers, payload, .. }: Message) -> Post {
    let mut post = Post { subject: subject.into_string(), headers: Vec::new(), payload };
    if let Some(headers) = headers {
        post.headers.reserve_exact(headers.len());
        for (name, values) in headers.iter() {
            post.headers.extend(values.iter().map(|value| Header::new(AsRef::<str>::as_ref(name), value.as_str())));
        }
    }
    post
}

pub fn unpin(payload: &mut Bytes) {
    if payload.len() < COPIED_BELOW {
        *payload = Bytes::copy_from_slice(payload);
    }
}

/// None if a header cannot be written, which the checks on outputs and records rule out.
pub fn to_header_map(headers: Vec<Header>) -> Option<HeaderMap> {
    const HOPS: HeaderName = HeaderName::from_static(header::HOPS);
    let mut map = HeaderMap::new();
    for Header { name, value } in headers {
        let name = match name.as_str() {
            header::HOPS => HOPS,
            header::MESSAGE_ID => NATS_MESSAGE_ID,
            other => other.parse().ok()?,
        };
        map.append(name, HeaderValue::try_from(value).ok()?);
    }
    Some(map)
}

/// A JetStream message's metadata, from its ack subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub sequence: u64,
    pub consumer_sequence: u64,
    pub timestamp_ns: u64,
    /// How many messages the consumer has yet to deliver.
    pub pending: u64,
}

impl Stamp {
    pub fn parse(subject: &str) -> Option<Self> {
        let rest = subject.strip_prefix("$JS.ACK.")?.as_bytes();
        // The longer form has a domain and an account in front of the stream, the consumer and the delivery count.
        let names = if rest.iter().filter(|&&byte| byte == b'.').count() == 6 { 3 } else { 5 };
        let mut numbers = rest.split(|&byte| byte == b'.').skip(names).map(atoi::atoi);
        let mut next = || numbers.next().flatten();
        Some(Self { sequence: next()?, consumer_sequence: next()?, timestamp_ns: next()?, pending: next()? })
    }
}

/// Reads a header block that the JSON API returned. Also says why async-nats could not parse it, if so.
pub fn parse_header_block(block: &[u8]) -> (Vec<Header>, Option<&'static str>) {
    let text = String::from_utf8_lossy(block);
    let mut fault = str::from_utf8(block).is_err().then_some("a header is not UTF-8");
    let mut lines = text.lines();
    let mut headers = Vec::<Header>::new();
    let status = lines
        .next()
        .map(|first| first.strip_prefix("NATS/1.0").map(|rest| rest.trim().split(' ').next().unwrap_or_default()));
    if status.is_some_and(|status| {
        status.is_none_or(|code| !code.is_empty() && code.parse::<async_nats::StatusCode>().is_err())
    }) {
        fault = fault.or(Some("the header block does not begin with `NATS/1.0` and a valid status"));
    }
    let mut continuable = false;
    for line in lines {
        match (line.split_once(':'), headers.last_mut()) {
            (_, Some(last)) if continuable && line.starts_with(char::is_whitespace) => {
                last.value.push_str(line.trim_end())
            }
            _ if line.is_empty() => {}
            (Some((name, value)), _) => {
                if name.parse::<HeaderName>().is_err() {
                    fault = fault.or(Some("a header's name has a space or a character outside printable ASCII"));
                }
                headers.push(Header::new(name, value.trim()));
            }
            (None, _) => {
                fault = fault.or(Some("a header line has no colon"));
                headers.push(Header::new(line, ""));
            }
        }
        continuable = !line.is_empty();
    }
    (headers, fault)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_the_ack_subject_are_read() {
        let stamp = Some(Stamp { sequence: 7, consumer_sequence: 8, timestamp_ns: 9, pending: 10 });
        assert_eq!(Stamp::parse("$JS.ACK.S.c.1.7.8.9.10"), stamp);
        assert_eq!(Stamp::parse("$JS.ACK.hub.ACCOUNT.S.c.1.7.8.9.10.token"), stamp);
        assert_eq!(Stamp::parse("_INBOX.x"), None);
    }

    #[test]
    fn a_block_that_the_client_refuses_is_still_read() {
        assert_eq!(parse_header_block(b"NATS/1.0\r\nA: 1\r\n 2\r\n\r\n"), (vec![Header::new("A", "1 2")], None));
        assert_eq!(parse_header_block(b""), (vec![], None));
        for block in [
            &b"NATS/1.0\r\nA b: 1\r\n\r\n"[..],
            b"NATS/1.0\r\nA: caf\xe9\r\n\r\n",
            b"HTTP\r\nA: 1\r\n",
            b"NATS/1.0\r\nA\r\n",
        ] {
            let (headers, fault) = parse_header_block(block);
            assert!(headers.len() == 1 && fault.is_some(), "{block:?}");
        }
    }
}
