//! Checks a call's messages as a set and stamps them for posting.

use crate::{
    baggage,
    event::{Event, Post},
    header::{self, Header, HeaderError, MAX_HEADER_BYTES},
    ids,
    outcome::{Destination, Message},
    route::Route,
    subject::{self, SubjectError},
    text::quoted,
};

pub const MAX_OUTPUTS: usize = 1_000;

/// A message that waits this long starts a new chain: it is a schedule, not a runaway loop.
const NEW_CHAIN_DELAY_MS: u64 = 1_000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum OutputError {
    #[error("returned {0} messages; the limit is {MAX_OUTPUTS}")]
    TooMany(usize),
    #[error(transparent)]
    Subject(#[from] SubjectError),
    #[error(transparent)]
    Header(#[from] HeaderError),
    #[error("may not post to {subject}: add it to `emits` of route `{route}`")]
    NotEmitted { subject: String, route: String },
    #[error("may not post to {0}: subjects under `sandpost.` are the host's own, whatever `emits` says")]
    Ours(String),
    #[error("the message to {subject} is {size} bytes with its headers; the server's `max_payload` is {limit}")]
    TooLarge { subject: String, size: usize, limit: usize },
    #[error("the message to {0} has more than {MAX_HEADER_BYTES} bytes of headers")]
    HeadersTooLarge(String),
    #[error("cannot reply on a durable route, where the stream has already answered; set `delivery = \"core\"`")]
    ReplyOnDurable,
    #[error("a reply cannot be delayed")]
    DelayedReply,
    #[error("may not reply to {subject}: it neither starts with `_` nor is in `emits` of route `{route}`")]
    ReplySubject { subject: String, route: String },
}

/// Where a call's messages come from.
pub struct Origin<'a> {
    /// The manifest's `name`.
    pub name: &'a str,
    pub route: &'a Route,
    pub step: &'a str,
    pub event: &'a Event,
    pub durable: bool,
    /// Where the event's sender is waiting, if it is.
    pub reply_to: Option<&'a str>,
    pub trace: &'a [Header],
    pub max_payload: usize,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Checked {
    pub now: Vec<Post>,
    /// Each with its delay in milliseconds.
    pub later: Vec<(u64, Post)>,
    pub reply: Option<Box<Post>>,
}

impl Checked {
    /// The bytes of all that is to be posted, now or later.
    pub fn size(&self) -> usize {
        self.now
            .iter()
            .chain(self.later.iter().map(|(_, post)| post))
            .map(|post| post.subject.len() + post.size())
            .sum()
    }
}

impl Origin<'_> {
    pub fn check(&self, messages: Vec<Message>) -> Result<Checked, OutputError> {
        if messages.len() > MAX_OUTPUTS {
            return Err(OutputError::TooMany(messages.len()));
        }
        let mut checked = Checked { now: Vec::with_capacity(messages.len()), ..Checked::default() };
        let mut ordinals = Ordinals::new(messages.len());
        for Message { to, headers, payload, delay_ms } in messages {
            let payload = payload.into();
            let delay_ms = delay_ms.unwrap_or(0);
            let Destination::Subject(subject) = to else {
                let reply = self.reply(Post { subject: String::new(), headers, payload }, delay_ms)?;
                checked.reply = checked.reply.or(reply.map(Box::new));
                continue;
            };
            let post = self.output(Post { subject, headers, payload }, delay_ms, &mut ordinals)?;
            if delay_ms == 0 { checked.now.push(post) } else { checked.later.push((delay_ms, post)) }
        }
        Ok(checked)
    }

    fn output(&self, mut post: Post, delay_ms: u64, ordinals: &mut Ordinals) -> Result<Post, OutputError> {
        subject::check_literal(&post.subject)?;
        if subject::is_ours(&post.subject) {
            return Err(OutputError::Ours(quoted(&post.subject)));
        }
        if !self.route.may_emit(&post.subject) {
            return Err(OutputError::NotEmitted { subject: quoted(&post.subject), route: self.route.path.clone() });
        }
        prepare_headers(&mut post.headers, self.trace, &[])?;
        let hops = if delay_ms >= NEW_CHAIN_DELAY_MS { 0 } else { self.event.hops().saturating_add(1) };
        post.headers.push(Header::new(header::HOPS, itoa::Buffer::new().format(hops)));
        if self.durable {
            let mut digits = itoa::Buffer::new();
            let ordinal = digits.format(ordinals.next(&post.subject));
            let id = ids::derive(&[self.name, &self.route.path, &self.event.id, self.step, &post.subject, ordinal]);
            post.headers.push(Header::new(header::MESSAGE_ID, id));
        }
        check_size(&post, self.max_payload)?;
        Ok(post)
    }

    fn reply(&self, mut post: Post, delay_ms: u64) -> Result<Option<Post>, OutputError> {
        if self.durable {
            return Err(OutputError::ReplyOnDurable);
        }
        if delay_ms > 0 {
            return Err(OutputError::DelayedReply);
        }
        let Some(subject) = self.reply_to else { return Ok(None) };
        if !self.route.may_reply_to(subject) {
            return Err(OutputError::ReplySubject { subject: quoted(subject), route: self.route.path.clone() });
        }
        post.subject = subject.to_owned();
        prepare_headers(&mut post.headers, self.trace, &[header::SERVICE_ERROR, header::SERVICE_ERROR_CODE])?;
        if !subject.starts_with('_') {
            // Not an inbox, so a route may take it, and the chain goes on.
            post.headers.push(Header::new(header::HOPS, self.event.hops().saturating_add(1).to_string()));
        }
        check_size(&post, self.max_payload)?;
        Ok(Some(post))
    }
}

/// Drops the reserved headers not in `kept`, checks the rest, and adds the trace context in place of a plugin's own.
/// The event's baggage, if `trace` has it, is merged with the plugin's.
pub fn prepare_headers(headers: &mut Vec<Header>, trace: &[Header], kept: &[&str]) -> Result<(), HeaderError> {
    headers.retain(|header| !header.is_reserved() || kept.contains(&header.name.as_str()));
    if trace.iter().any(Header::is_trace_context) {
        headers.retain(|header| !header.is_trace_context());
    }
    headers.iter().try_for_each(Header::check)?;
    for inherited in trace {
        if inherited.is_baggage() {
            let own: Vec<_> = headers.extract_if(.., |header| header.is_baggage()).collect();
            let merged = baggage::merge(own.iter().map(|header| header.value.as_str()), &inherited.value);
            headers.push(Header::new(header::BAGGAGE, merged));
        } else {
            headers.push(inherited.clone());
        }
    }
    Ok(())
}

pub fn check_size(post: &Post, limit: usize) -> Result<(), OutputError> {
    let headers = header::wire_size(&post.headers);
    let size = headers + post.payload.len();
    if headers > MAX_HEADER_BYTES {
        Err(OutputError::HeadersTooLarge(quoted(&post.subject)))
    } else if size > limit {
        Err(OutputError::TooLarge { subject: quoted(&post.subject), size, limit })
    } else {
        Ok(())
    }
}

/// Counts outputs by subject. A lone output, the usual case, needs no table.
struct Ordinals(Option<foldhash::HashMap<String, usize>>);

impl Ordinals {
    fn new(outputs: usize) -> Self {
        Self((outputs > 1).then(Default::default))
    }

    fn next(&mut self, subject: &str) -> usize {
        let Some(counts) = &mut self.0 else { return 0 };
        *counts.entry(subject.to_owned()).and_modify(|count| *count += 1).or_insert(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::tests::parse;

    fn message(subject: &str, headers: &[(&str, &str)]) -> Message {
        let headers = headers.iter().map(|(name, value)| Header::new(*name, *value)).collect();
        Message { to: Destination::Subject(subject.into()), headers, payload: vec![0; 10], delay_ms: None }
    }

    fn check(messages: Vec<Message>, max_payload: usize) -> Result<Checked, OutputError> {
        let manifest = parse("route.r = { subject = 'in', handler = 'h', emits = ['>'] }");
        let event = Event { id: "e".into(), headers: vec![Header::new(header::HOPS, "3")], ..Event::default() };
        let route = &manifest.subscriptions[0].route;
        Origin { name: "n", route, step: "h", event: &event, durable: true, reply_to: None, trace: &[], max_payload }
            .check(messages)
    }

    fn ids(subjects: &[&str]) -> Vec<String> {
        let posts = check(subjects.iter().map(|subject| message(subject, &[])).collect(), 1000).unwrap().now;
        posts.iter().map(|post| header::first(&post.headers, header::MESSAGE_ID).unwrap().to_owned()).collect()
    }

    #[test]
    fn an_id_depends_on_the_ordinal_within_its_own_subject() {
        let many = ids(&["b", "a", "a"]);
        assert_eq!(ids(&["a"])[0], many[1]);
        assert_ne!(many[1], many[2]);
        assert_eq!(many[2], ids::derive(&["n", "r", "e", "h", "a", "1"]));
    }

    #[test]
    fn reserved_headers_are_dropped_and_the_hop_count_goes_up() {
        let forged = [("nats-rollup", "all"), ("Sandpost-Hops", "0"), ("X", "")];
        let post = check(vec![message("a", &forged)], 1000).unwrap().now.remove(0);
        assert_eq!(post.headers[..2], [Header::new("X", ""), Header::new(header::HOPS, "4")]);
        assert_eq!(post.headers.len(), 3);
    }

    #[test]
    fn the_size_limit_counts_the_headers_that_the_host_adds() {
        let size = 10 + "NATS/1.0\r\nSandpost-Hops: 4\r\nNats-Msg-Id: \r\n\r\n".len() + 32;
        assert!(check(vec![message("a", &[])], size).is_ok());
        assert!(matches!(check(vec![message("a", &[])], size - 1), Err(OutputError::TooLarge { .. })));
    }

    #[test]
    fn one_bad_message_refuses_the_set() {
        for bad in [
            message("$JS.API.STREAM.PURGE.X", &[]),
            message("sandpost.n.work.delay", &[]),
            message("a", &[("X", "a\r\nNats-Rollup: all")]),
            message("a", &[("X-Nats-Rollup", "all")]),
        ] {
            assert!(check(vec![message("fine", &[]), bad.clone()], 1000).is_err(), "{bad:?}");
        }
    }
}
