//! On an ordered route, keys that are working through their parked events hold up no other.

use sandpost_tests::{Message, Rig};
use serde_json::json;

use crate::stage::{CONSUMER, HOUR_MS, Stage, column};

const ORDERED: &str = "route.main.order_by = 'subject'";

#[tokio::test]
async fn keys_whose_retries_hang_do_not_delay_another_keys_retry() {
    const HANGING: usize = 256;
    let settings = [ORDERED, "route.main.concurrency = 300", "plugin.errand.allow.request = ['mute']"];
    let (stage, _host) = Stage::running(&settings).await;
    let mut unanswered = stage.bus.subscribe("mute").await;
    let fail_once = json!({"fail": {"until": 2, "after_ms": 1}});
    let hang = json!([fail_once, {"request": {"to": "mute", "timeout_ms": HOUR_MS}}]);
    stage.bus.publish_all((0..HANGING).map(|key| Message::json(format!("in.{key}"), hang.clone()))).await;
    unanswered.take(HANGING).await;

    stage.bus.publish(Message::json("in.other", json!([fail_once]))).await;
    let reports = stage.reports(1).await;
    assert_eq!(column(&reports, "subject"), ["in.other"]);
    assert_eq!(column(&reports, "attempt"), [2]);
}

#[tokio::test]
async fn a_hot_key_that_is_draining_its_parked_events_does_not_hold_up_a_fresh_key() {
    const PARKED: usize = 3;
    /// Together they are more than the 32 MiB that a route holds in memory.
    const NEWER: usize = 200;
    let settings = [ORDERED, "route.main.retry = { attempts = 100000, first = '50ms', max = '50ms' }"];
    let (stage, host) = Stage::running(&settings).await;
    stage.send(json!([{"need": "mended"}])).await;
    stage.send_many(PARKED - 1, json!([stage.visit("/hold")])).await;
    stage.bus.wait_until_settled(Rig::EVENTS, CONSUMER).await;
    // The first event gets through, and the mock holds the key in the middle of its parked events.
    stage.reload(&host, &[&settings[..], &["plugin.errand.config.mended = true"]].concat()).await;
    stage.mock.wait_for_calls(1).await;

    stage.send_many(NEWER, json!([{"note": "x".repeat(200_000)}])).await;
    stage.bus.publish(Message::new("in.fresh", "[]")).await;
    assert_eq!(column(&stage.reports(2).await, "subject"), ["in.a", "in.fresh"]);

    stage.mock.release();
    stage.settled(Rig::EVENTS).await;
    let rest = column(&stage.reports(PARKED + NEWER + 1).await[2..], "sequence");
    assert_eq!(rest, Vec::from_iter(2..=PARKED + NEWER));
}
