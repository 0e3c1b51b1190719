//! A wall clock that steps back strands nothing that was waiting.
#![cfg(target_os = "linux")]

use std::time::UNIX_EPOCH;

use sandpost_tests::{Host, Message, Rig, until};
use serde_json::{Value, json};

use crate::operations::tool;
use crate::stage::{CONSUMER, Stage, column};

const ORDERED: &str = "route.main.order_by = 'subject'";
/// A core event's timestamp is the host's wall clock, and this route replies with it.
const CLOCK_ROUTE: [&str; 2] = [
    "route.clock = { subject = 'clock', delivery = 'core', handler = 'script' }",
    "plugin.script.config = { name = 'script', cue = 'reply' }",
];
const OFFSET_FILE: &str = "clock/offset";
const HOUR_S: i64 = 3_600;
const WAIT_MS: u64 = 3_000;
/// More than one, because a host may try its permissions on a first delivery, which cancels the delay of a nak.
const EVENTS: usize = 3;

#[derive(PartialEq)]
enum Step {
    ForGood,
    /// Until after the wait should have ended.
    ForAWhile,
}

async fn run_with_a_fake_clock(stage: &Stage) -> Host {
    stage.project.write(OFFSET_FILE, "+0");
    let run = stage
        .sandpost(&["run"])
        .env("LD_PRELOAD", tool("LIBFAKETIME").to_str().unwrap())
        .env("FAKETIME_TIMESTAMP_FILE", stage.project.path(OFFSET_FILE).to_str().unwrap())
        .env("FAKETIME_NO_CACHE", "1")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        // A host that is killed would leave its shared memory behind.
        .env("FAKETIME_DISABLE_SHM", "1");
    run.spawn().ready().await
}

/// Returns once the host's clock is seen to be that far from the true time.
async fn set_clock(stage: &Stage, offset_s: i64) {
    stage.project.write(OFFSET_FILE, format!("{offset_s:+}"));
    let has_stepped = async || {
        let host_ms = stage.bus.request(Message::new("clock", "")).await.data()["timestamp_ms"].as_i64().unwrap();
        let true_s = UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
        (host_ms / 1_000 - true_s - offset_s).abs() < HOUR_S / 10
    };
    until("the host's clock to step", has_stepped).await;
}

/// Steps the clock back while the records that `act` causes are waiting. Returns once no record waits.
async fn step_back_during(act: Value, step: Step, settings: &[&str]) -> Stage {
    let stage = Stage::new(&[settings, &CLOCK_ROUTE].concat()).await;
    let _host = run_with_a_fake_clock(&stage).await;
    stage.bus.publish_all((0..EVENTS).map(|key| Message::json(format!("in.{key}"), json!([act])))).await;
    stage.bus.wait_until_settled(Rig::EVENTS, CONSUMER).await;

    set_clock(&stage, -HOUR_S).await;
    if step == Step::ForAWhile {
        stage.perform(json!({"sleep_ms": WAIT_MS + 1_000})).await;
        set_clock(&stage, 0).await;
    }
    stage.records_waiting(0).await;
    stage
}

async fn assert_retries_come(step: Step, settings: &[&str]) {
    // The second wait begins while the clock is behind.
    let stage = step_back_during(json!({"fail": {"until": 3, "after_ms": WAIT_MS}}), step, settings).await;
    assert_eq!(column(&stage.reports(EVENTS).await, "attempt"), [3; EVENTS]);
}

async fn assert_a_delayed_message_comes(step: Step) {
    let stage = step_back_during(json!({"post": {"subject": "out.later", "delay_ms": WAIT_MS}}), step, &[]).await;
    let outputs = stage.outputs(2 * EVENTS).await;
    assert_eq!(outputs.iter().filter(|output| output.subject == "out.later").count(), EVENTS);
}

#[tokio::test]
async fn an_ordered_retry_comes_though_the_clock_steps_back_for_good() {
    assert_retries_come(Step::ForGood, &[ORDERED]).await;
}

#[tokio::test]
async fn an_ordered_retry_comes_though_the_clock_steps_back_for_a_while() {
    assert_retries_come(Step::ForAWhile, &[ORDERED]).await;
}

#[tokio::test]
async fn an_unordered_retry_comes_though_the_clock_steps_back_for_good() {
    assert_retries_come(Step::ForGood, &[]).await;
}

#[tokio::test]
async fn an_unordered_retry_comes_though_the_clock_steps_back_for_a_while() {
    assert_retries_come(Step::ForAWhile, &[]).await;
}

#[tokio::test]
async fn a_delayed_message_comes_though_the_clock_steps_back_for_good() {
    assert_a_delayed_message_comes(Step::ForGood).await;
}

#[tokio::test]
async fn a_delayed_message_comes_though_the_clock_steps_back_for_a_while() {
    assert_a_delayed_message_comes(Step::ForAWhile).await;
}
