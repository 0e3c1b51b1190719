//! The fault suite's handler. Each event says how it is to fare.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sandpost_sdk::{Event, Failure, Message, Result, config, handler, http, json};
use serde::Deserialize;

static CALLS: AtomicU64 = AtomicU64::new(0);

#[derive(Deserialize)]
struct Config {
    /// Each call for an event with a key begins with a request to this URL, followed by the event's number.
    report_calls_to: Option<String>,
}

#[derive(Deserialize)]
struct Payload<'a> {
    number: usize,
    /// The name of one of the suite's fates. Any other passes.
    fate: &'a str,
    key: Option<u32>,
}

#[handler]
fn fare(sent: Payload<'_>, event: &Event) -> Result<Vec<Message>> {
    if let (Some(url), Some(_)) = (&config::get::<Config>()?.report_calls_to, sent.key) {
        http::Request::get(format!("{url}/{}", sent.number)).with_timeout(Duration::from_secs(600)).send()?;
    }
    // What differs between two runs of one event, even with the same attempt number.
    let call = CALLS.fetch_add(1, Ordering::Relaxed);
    let payload = json!({"number": sent.number, "call": call});
    let output = Message::json(event.subject.replace("in.", "out."), &payload)?;
    match (sent.fate, event.attempt) {
        ("FailsTwice", ..=2) | ("Doomed", _) => Err(Failure::retry("as planned")),
        ("TrapsOnce", 1) => panic!("as planned"),
        ("AsksToWait", 1) => Err(Failure::retry_after(Duration::from_millis(20), "as planned")),
        ("Fickle", _) if call.is_multiple_of(2) => Err(Failure::reject("as it happened")),
        ("Delays", _) => Ok(vec![output.with_delay(Duration::from_millis(50))]),
        // This moves the output to another place in the list.
        _ if call.is_multiple_of(7) => Ok(vec![Message::json("out.aside", &payload)?, output]),
        _ => Ok(vec![output]),
    }
}
