//! What one plugin does to its connection to the server, no other plugin notices.

use sandpost_tests::{Message, RawClient, Rig};
use serde_json::{Value, json};

use crate::gate::Gate;
use crate::stage::{HOUR_MS, Stage};

const NEIGHBOUR: [&str; 5] = [
    "plugin.errand.allow.request = ['gate']",
    "route.other = { subject = 'other', handler = 'other', emits = ['out.>'], retry.attempts = 1 }",
    "plugin.other.file = 'errand.wasm'",
    "plugin.other.timeout = '10m'",
    "plugin.other.allow = { request = ['odd'], state.big = 'write' }",
];

/// Keeps one plugin's request open through `disturb`, and asserts that it then gets its answer.
async fn is_undisturbed(disturb: impl AsyncFnOnce(&Stage)) {
    let (stage, _host) = Stage::running(&NEIGHBOUR).await;
    let mut gate = Gate::new(&stage.bus).await;
    stage.send(json!([{"request": {"to": "gate", "timeout_ms": HOUR_MS}}])).await;
    let held = gate.arrival().await;

    disturb(&stage).await;
    gate.release(held).await;
    stage.settled(Rig::EVENTS).await;
    let reports = stage.reports(1).await;
    let report: &Value = reports.iter().find(|report| report["subject"] == "in.a").unwrap();
    assert_eq!(report["results"][0]["text"], "go", "{report}");
}

#[tokio::test]
async fn a_reply_that_cannot_be_parsed_interrupts_only_the_plugin_that_asked() {
    is_undisturbed(async |stage| {
        let mut requests = stage.bus.client.subscribe("odd").await.unwrap();
        stage.bus.publish(Message::json("other", json!([{"must": {"request": {"to": "odd"}}}]))).await;
        let reply = futures_util::StreamExt::next(&mut requests).await.unwrap().reply.unwrap();
        RawClient::connect(&stage.server).await.publish(&reply, &[b"Odd Name: value"], b"").await;
        stage.expect_failure(1, "failed", "connection was lost").await;
    })
    .await;
}

#[tokio::test]
async fn many_large_reads_at_once_all_succeed_and_drop_no_connection() {
    const READS: usize = 400;
    is_undisturbed(async |stage| {
        stage.bus.publish(Message::new("$KV.big.value", vec![b'x'; 1_000_000])).await;
        let read = Message::json("other", json!([{"length": {"must": {"get": ["big", "value"]}}}]));
        stage.bus.publish_all(vec![read; READS]).await;
        stage.bus.wait_until_settled(Rig::EVENTS, "shop-other").await;
        assert_eq!(stage.bus.count(Rig::FAILED).await, 0);
        assert!(!stage.server.log().contains("Slow Consumer"));
    })
    .await;
}
