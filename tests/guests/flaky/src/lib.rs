//! The fault suite's handler. Each event says how it is to fare.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sandpost_sdk::{Event, Failure, Message, Result, handler, json};
use serde::Deserialize;

static CALLS: AtomicU64 = AtomicU64::new(0);

#[derive(Deserialize)]
struct Trial {
    number: usize,
    fate: Fate,
}

#[derive(Deserialize)]
enum Fate {
    Passes,
    FailsTwice,
    TrapsOnce,
    AsksToWait,
    Delays,
    Doomed,
    Fickle,
}

#[handler]
fn fare(trial: Trial, event: &Event) -> Result<Vec<Message>> {
    // What differs between two runs of one event, even with the same attempt number.
    let call = CALLS.fetch_add(1, Ordering::Relaxed);
    let payload = json!({"number": trial.number, "call": call});
    let output = Message::json(event.subject.replace("in.", "out."), &payload)?;
    match (trial.fate, event.attempt) {
        (Fate::FailsTwice, ..=2) | (Fate::Doomed, _) => Err(Failure::retry("as planned")),
        (Fate::TrapsOnce, 1) => panic!("as planned"),
        (Fate::AsksToWait, 1) => Err(Failure::retry_after(Duration::from_millis(20), "as planned")),
        (Fate::Fickle, _) if call.is_multiple_of(2) => Err(Failure::reject("as it happened")),
        (Fate::Delays, _) => Ok(vec![output.with_delay(Duration::from_millis(50))]),
        // This moves the output to another place in the list.
        _ if call.is_multiple_of(7) => Ok(vec![Message::json("out.aside", &payload)?, output]),
        _ => Ok(vec![output]),
    }
}
