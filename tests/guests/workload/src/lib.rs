//! The benchmark's handler: the reference job, and whatever else its config or the event's headers ask for.

#[path = "../../../../bench/src/native/price.rs"]
mod price;

use std::hint::black_box;
use std::time::{Duration, UNIX_EPOCH};

use sandpost_sdk::state::Bucket;
use sandpost_sdk::{Event, Failure, Message, OrReject, Outcome, Result, clock, config, handler, http};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    /// Posts the payload as it came, instead of its price.
    echo: bool,
    reply: bool,
    /// Posts this many more copies.
    extra_copies: usize,
    delay_ms: Option<u64>,
    /// Rounds of arithmetic to do first. A count and not a time, so that sharing a core makes it no cheaper.
    compute: u64,
    /// Fails the first attempt of each event whose sequence is a multiple of this.
    fail_every: Option<u64>,
    /// Writes the output to this bucket, and posts what it reads back.
    bucket: Option<String>,
    /// Sends the output here, and posts what comes back.
    url: Option<String>,
}

#[handler]
fn workload(event: Event) -> Outcome {
    let config: &Config = config::get()?;
    fail_if_asked(&event, config)?;
    compute(config.compute);
    let mut payload = match config.echo {
        true => event.payload,
        false => price::price(&event.payload).or_reject("not an order")?,
    };
    if let Some(bucket) = &config.bucket {
        let key = event.sequence.unwrap_or_default().to_string();
        Bucket::new(bucket).set(&key, payload.as_slice())?;
        payload = Bucket::new(bucket).get(&key)?.or_reject("the write was lost")?.value;
    }
    if let Some(url) = &config.url {
        payload = http::Request::post(url).with_body(payload).send()?.success()?.body;
    }
    let mut message = if config.reply { Message::reply(payload) } else { Message::new("priced.orders", payload) };
    message.delay_ms = config.delay_ms;
    Ok(vec![message; 1 + config.extra_copies])
}

/// `Fail` fails every attempt. `Due-Ms` asks for the second attempt at that Unix time.
fn fail_if_asked(event: &Event, config: &Config) -> Result {
    let is_first = event.attempt == 1;
    let is_chosen = config.fail_every.zip(event.sequence).is_some_and(|(every, sequence)| sequence % every == 0);
    if event.header("Fail").is_some() || (is_first && is_chosen) {
        return Err(Failure::retry("asked to fail"));
    }
    if let Some(due) = event.header("Due-Ms").filter(|_| is_first) {
        let due = UNIX_EPOCH + Duration::from_millis(due.parse()?);
        return Err(Failure::retry_after(due.duration_since(clock::now()).unwrap_or_default(), "not due yet"));
    }
    Ok(())
}

fn compute(rounds: u64) {
    let mut state = black_box(1_u64);
    for _ in 0..rounds {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
    }
    black_box(state);
}
