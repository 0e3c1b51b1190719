//! Trials from stream to stream. They are timed by the server's stamps on the outputs, so no reader competes.

use std::iter::repeat_n;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sandpost_tests::{Message, until};

use super::Backlog;
use crate::figures::{Metric, Sample, millis, throughput};
use crate::input::{CUSTOMERS, Input, Ledger};
use crate::stage::{CONSUMER, INPUTS, Runner, Stage};

const DUE_RETRIES: usize = 100;
const DUE_AFTER: Duration = Duration::from_secs(1);
/// A host that has burnt this much since the spinning events came is running them.
const PROOF_OF_SPINNING: Duration = Duration::from_millis(100);

pub async fn backlog(runner: &Runner, input: &Input, backlog: Backlog) -> Sample {
    let mut stage = Stage::new(runner, input).await;
    stage.create_outputs().await;
    let source = if backlog.own_stream {
        stage.sandpost(&["provision"]).output().await.exits(0);
        "bench-events"
    } else {
        stage.bus.create_stream(INPUTS, &["orders.>"]).await;
        INPUTS
    };
    let mut ledger = Ledger::new(input);
    stage.bus.publish_all(ledger.issue_messages(backlog.events)).await;
    stage.start().await;
    let ready = SystemTime::now();
    let cpu = stage.cpu_time();
    let [first, last] = stage.stored(&ledger).await;
    stage.bus.wait_until_settled(source, CONSUMER).await;
    let sample = throughput(backlog.events, last.duration_since(ready.min(first)).unwrap(), stage.cpu_time() - cpu);
    let numbers = stage.audit(&mut ledger).await;
    assert!(!backlog.ordered || is_in_order_by_customer(&numbers), "a key's events overtook each other");
    stage.check_observers().await;
    sample
}

fn is_in_order_by_customer(numbers: &[usize]) -> bool {
    let mut latest = [None; CUSTOMERS];
    numbers.iter().all(|&number| latest[number % CUSTOMERS].replace(number) < Some(number))
}

pub async fn backoff(runner: &Runner, input: &Input, waiting: usize, events: usize) -> Sample {
    let mut stage = Stage::with_streams(runner, input).await;
    let mut ledger = Ledger::new(input);
    let failing = repeat_n(input.message(0).with_header("Fail", "always"), waiting);
    stage.bus.publish_all(failing.chain(ledger.issue_messages(events))).await;
    stage.start().await;
    let [first, last] = stage.stored(&ledger).await;
    let rate = events as f64 / last.duration_since(first).unwrap().as_secs_f64();
    stage.filled("bench-work", waiting).await;
    stage.audit(&mut ledger).await;
    [(Metric::EventsPerSecond, rate), (Metric::LateMillis, lateness(&stage, &mut ledger).await)].into()
}

/// Sends events whose retries all fall due at once, and returns how late the last output was stored, in ms.
async fn lateness(stage: &Stage<'_>, ledger: &mut Ledger<'_>) -> f64 {
    let due_ms = (UNIX_EPOCH.elapsed().unwrap() + DUE_AFTER).as_millis() as u64;
    let events = ledger.issue_messages(DUE_RETRIES).into_iter();
    stage.bus.publish_all(events.map(|event| event.with_header("Due-Ms", &due_ms.to_string()))).await;
    let [_, last] = stage.stored(ledger).await;
    stage.audit(ledger).await;
    millis(last.duration_since(UNIX_EPOCH + Duration::from_millis(due_ms)).expect("the retries came early"))
}

pub async fn burst(runner: &Runner, input: &Input, events: usize, spinning: usize) -> Sample {
    let mut stage = Stage::with_streams(runner, input).await;
    stage.start().await;
    queue_spinners(&stage, spinning).await;
    let mut ledger = Ledger::new(input);
    let messages = ledger.issue_messages(events);
    let started = SystemTime::now();
    stage.bus.publish_all(messages).await;
    let [_, last] = stage.stored(&ledger).await;
    stage.audit(&mut ledger).await;
    [(Metric::Millis, millis(last.duration_since(started).unwrap()))].into()
}

pub async fn queue_spinners(stage: &Stage<'_>, count: usize) {
    if count > 0 {
        let before = stage.cpu_time();
        stage.bus.publish_all(repeat_n(Message::new("spin", ""), count)).await;
        until("the plugin to spin", async || stage.cpu_time() - before > PROOF_OF_SPINNING).await;
    }
}
