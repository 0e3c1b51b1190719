//! A handler that runs the list of acts in its payload, and reports what each came to.
//!
//! The report is the reply on a core route, and goes to `out.report` on a durable one. A call that the host refuses
//! is reported as `{"error", "message"}`. In the payload, `{id}` and `{attempt}` stand for the event's own, and
//! `{secret}` for `config.secret`.

mod calls;
mod fetch;
mod system;

use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use sandpost_sdk::serde_json::{self, Value};
use sandpost_sdk::{Event, Failure, Header, Message, Outcome, Result, config, handler, json, log};
use serde::Deserialize;

use crate::calls::Call;
use crate::system::System;

static CALLS: AtomicU32 = AtomicU32::new(0);

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Act {
    /// Does nothing: a label, or padding.
    Note(String),
    Config,
    Log(String),
    Post(Post),
    /// Fails until this attempt, with a delay of its own if `after_ms` is given.
    Fail {
        until: u32,
        after_ms: Option<u64>,
    },
    /// Fails unless the config has this key.
    Need(String),
    Reject(String),
    Panic(String),
    Spin,
    /// Takes this many bytes, writes to them all, and never frees them.
    Leak(usize),
    Repeat(u64, Box<Act>),
    /// Fails the event if the act is refused.
    Must(Box<Act>),
    /// Reports only the length of the value that the act has read.
    Length(Box<Act>),
    #[serde(untagged)]
    Call(Call),
    #[serde(untagged)]
    System(System),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Post {
    subject: String,
    headers: Vec<(String, String)>,
    size: usize,
    /// Takes the event's payload and headers instead.
    copy: bool,
    delay_ms: Option<u64>,
}

#[handler]
fn errand(event: Event) -> Outcome {
    let calls = CALLS.fetch_add(1, Ordering::Relaxed) + 1;
    let mut posts = Vec::new();
    let results = read_acts(&event)?.iter().map(|act| act.run(&event, &mut posts)).collect::<Result<Vec<_>>>()?;
    let Event { id, subject, headers, sequence, attempt, .. } = &event;
    let report = json!({
        "results": results, "id": id, "subject": subject, "headers": pairs(headers), "sequence": sequence,
        "attempt": attempt, "instance_calls": calls,
    });
    posts.push(if sequence.is_some() { Message::json("out.report", &report)? } else { Message::reply_json(&report)? });
    Ok(posts)
}

fn read_acts(event: &Event) -> Result<Vec<Act>> {
    let secret = config::get::<Value>()?["secret"].as_str().unwrap_or_default();
    let text = event.text()?.replace("{id}", &event.id).replace("{attempt}", &event.attempt.to_string());
    Ok(serde_json::from_str(&text.replace("{secret}", secret))?)
}

impl Act {
    fn run(&self, event: &Event, posts: &mut Vec<Message>) -> Result<Value> {
        match self {
            Self::Note(text) => return Ok(text.len().into()),
            Self::Config => return config::get().cloned(),
            Self::Log(text) => log::info!("{text}"),
            Self::Post(post) => posts.push(post.message(event)),
            Self::Fail { until, .. } if event.attempt >= *until => {}
            Self::Fail { after_ms: None, .. } => return Err(Failure::retry("not yet")),
            Self::Fail { after_ms: Some(ms), .. } => {
                return Err(Failure::retry_after(Duration::from_millis(*ms), "later"));
            }
            Self::Need(key) => _ = config::get::<Value>()?.get(key).ok_or(format!("needs {key}"))?,
            Self::Reject(reason) => return Err(Failure::reject(reason)),
            Self::Panic(reason) => lose_nerve(reason),
            Self::Spin => loop {
                black_box(());
            },
            Self::Leak(bytes) => _ = black_box(vec![1u8; *bytes].leak()),
            Self::Repeat(times, act) => return (0..*times).try_fold(Value::Null, |_, _| act.run(event, posts)),
            Self::Must(act) => return act.run(event, posts).and_then(insist),
            Self::Length(act) => return Ok(act.run(event, posts)?["value"].as_str().map_or(0, str::len).into()),
            Self::Call(call) => {
                return Ok(call.run().unwrap_or_else(|it| refusal(&format!("{:?}", it.kind), it.message)));
            }
            Self::System(act) => return Ok(act.run().unwrap_or_else(|message| refusal("wasi", message))),
        }
        Ok(Value::Null)
    }
}

impl Post {
    fn message(&self, event: &Event) -> Message {
        let (headers, payload) = match self.copy {
            true => (event.headers.clone(), event.payload.clone()),
            false => (headers(&self.headers), vec![b'x'; self.size]),
        };
        Message { headers, delay_ms: self.delay_ms, ..Message::new(&self.subject, payload) }
    }
}

/// Tests look for this name in a backtrace.
#[inline(never)]
fn lose_nerve(reason: &str) {
    panic!("{reason}");
}

fn refusal(kind: &str, message: String) -> Value {
    json!({"error": kind.rsplit(':').next().map(str::to_lowercase), "message": message})
}

fn insist(result: Value) -> Result<Value> {
    match result["message"].as_str() {
        Some(message) => Err(Failure::retry(message)),
        None => Ok(result),
    }
}

fn headers(pairs: &[(String, String)]) -> Vec<Header> {
    pairs.iter().map(|(name, value)| Header::new(name, value)).collect()
}

fn pairs(headers: &[Header]) -> Vec<[&str; 2]> {
    headers.iter().map(|header| [header.name.as_str(), &header.value]).collect()
}
