//! The fault suite's handler. Each event says how it is to fare.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sandpost_sdk::{Event, Failure, Message, Result, handler, json};
use serde::Deserialize;

static CALLS: AtomicU64 = AtomicU64::new(0);

#[derive(Deserialize)]
struct Trial<'a> {
    number: usize,
    /// The name of one of the suite's fates. Any other passes.
    fate: &'a str,
}

#[handler]
fn fare(trial: Trial<'_>, event: &Event) -> Result<Vec<Message>> {
    // What differs between two runs of one event, even with the same attempt number.
    let call = CALLS.fetch_add(1, Ordering::Relaxed);
    let payload = json!({"number": trial.number, "call": call});
    let output = Message::json(event.subject.replace("in.", "out."), &payload)?;
    match (trial.fate, event.attempt) {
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
