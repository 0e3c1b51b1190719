//! Retries fill the storage while a handler's dependency is down. The route says so, and recovers when it is back.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use sandpost_tests::{Message, Project, Rig, Server, guest, until};
use serde_json::{Value, json};

use crate::operations::admin::Admin;
use crate::stage::{Stage, WORK};

const ACCOUNT_LIMIT: &str = "no_auth_user: shop
    accounts { SHOP { jetstream { max_file: 2MB, max_mem: 64MB }, users: [{ user: shop, password: open }] } }";
const SERVER_LIMIT: &str = "jetstream { max_file_store: 2MB, max_memory_store: 64MB }";
const PERSISTENT: &str = "route.main.retry = { attempts = 100000, first = '200ms', max = '200ms' }";
const UNORDERED: &[&str] = &[PERSISTENT];
const ORDERED: &[&str] = &[PERSISTENT, "route.main.order_by = 'subject'"];
/// Together they are twice what the storage takes.
const EVENTS: usize = 40;
const EVENT_BYTES: usize = 100_000;
/// Together they do not fit in the room that is too small for one more retry.
const OUTPUT_BYTES: usize = 10_000;

/// The input stream is in memory, so that it takes every event however full the disk is.
async fn stage_on(server_config: &str, settings: &[&str]) -> Stage {
    let server = Server::stopped().config(server_config).started().await;
    let stage = Stage::on(server, settings).await;
    stage.bus.add_stream(json!({"name": "IN", "subjects": ["in.>"], "storage": "memory"})).await;
    stage.sandpost(&["provision"]).output().await.exits(0);
    stage
}

/// Fills the storage with retries, mends the dependency, and waits until the route owes nothing.
async fn fill_and_drain(stage: &Stage, settings: &[&str]) {
    let (host, admin) = Admin::run(stage.sandpost(&["run"])).await;
    let acts = json!([
        stage.visit("/{attempt}"),
        {"need": "mended"},
        {"post": {"subject": "out.result", "size": OUTPUT_BYTES}},
        {"note": "x".repeat(EVENT_BYTES)},
    ]);
    stage.bus.publish_all((0..EVENTS).map(|n| Message::json(format!("in.{}", n % 4), acts.clone()))).await;
    admin.readiness_becomes(503, WORK).await;

    // No further attempt can be put on record, so these come only if the host retries in memory.
    let latest_attempt = || stage.paths_visited().iter().map(|path| path[1..].parse::<u32>().unwrap()).max().unwrap();
    let when_full = latest_attempt();
    until("retries to go on while the storage is full", async || latest_attempt() >= when_full + 3).await;

    stage.reload(&host, &[settings, &["plugin.errand.config.mended = true"]].concat()).await;
    stage.settled("IN").await;
    admin.readiness_becomes(200, "ready").await;
    assert_eq!(stage.bus.count(Rig::FAILED).await, 0);
}

/// Returns each event's first report, in the order heard. A `work_bytes` of -1 is no cap, as on a stream that an earlier
/// release made.
async fn recover(server_config: &str, work_bytes: i64, settings: &[&str]) -> Vec<Value> {
    let stage = stage_on(server_config, settings).await;
    stage.bus.edit_stream(WORK, json!({"max_bytes": work_bytes})).await;
    // Retries may take all the room here, so outputs must need none.
    stage.bus.jetstream.delete_stream(Rig::OUTPUTS).await.unwrap();
    let heard = stage.bus.subscribe("out.report").await;
    fill_and_drain(&stage, settings).await;

    let mut reports: Vec<_> = heard.rest(&stage.bus).await.iter().map(Message::data).collect();
    let mut seen = HashSet::new();
    reports.retain(|report| seen.insert(report["sequence"].as_u64()));
    assert_eq!(reports.len(), EVENTS);
    reports
}

#[track_caller]
fn assert_in_order(reports: &[Value]) {
    let mut latest = HashMap::new();
    for report in reports {
        let sequence = report["sequence"].as_u64();
        let before = latest.insert(report["subject"].to_string(), sequence).flatten();
        assert!(before < sequence, "{report} came after {before:?}");
    }
}

async fn assert_outputs_keep_their_room(server_config: &str) {
    let stage = stage_on(server_config, UNORDERED).await;
    fill_and_drain(&stage, UNORDERED).await;
    assert_eq!(stage.bus.count(Rig::OUTPUTS).await, 2 * EVENTS);
    assert!(stage.stream_config(WORK).await.max_bytes > 0);
}

#[tokio::test]
async fn a_route_recovers_once_its_retries_have_filled_the_work_stream() {
    recover("", 2 << 20, UNORDERED).await;
}

#[tokio::test]
async fn an_ordered_route_recovers_in_order_once_its_retries_have_filled_the_work_stream() {
    assert_in_order(&recover("", 2 << 20, ORDERED).await);
}

#[tokio::test]
async fn a_route_recovers_once_its_retries_have_filled_the_account() {
    recover(ACCOUNT_LIMIT, -1, UNORDERED).await;
}

#[tokio::test]
async fn an_ordered_route_recovers_in_order_once_its_retries_have_filled_the_account() {
    assert_in_order(&recover(ACCOUNT_LIMIT, -1, ORDERED).await);
}

#[tokio::test]
async fn a_route_recovers_once_its_retries_have_filled_the_server() {
    recover(SERVER_LIMIT, -1, UNORDERED).await;
}

#[tokio::test]
async fn an_ordered_route_recovers_in_order_once_its_retries_have_filled_the_server() {
    assert_in_order(&recover(SERVER_LIMIT, -1, ORDERED).await);
}

#[tokio::test]
async fn in_a_small_account_retries_leave_room_for_outputs() {
    assert_outputs_keep_their_room(ACCOUNT_LIMIT).await;
}

#[tokio::test]
async fn on_a_small_server_retries_leave_room_for_outputs() {
    assert_outputs_keep_their_room(SERVER_LIMIT).await;
}

#[tokio::test]
async fn an_ordered_retry_in_memory_keeps_its_place_while_its_plugin_is_missing() {
    let routes = "name = 'shop'
        [route.main]
        subject = 'in.*'
        order_by = '1'
        emits = ['out.*']
        route.early = { subject = 'in.early', handler = 'absent' }
        route.late = { subject = 'in.late', handler = 'version' }";
    let rig = Rig::new(Project::new(routes).with("version", guest("version"))).await;
    rig.sandpost(&["provision"]).output().await.exits(0);
    rig.bus.edit_stream(WORK, json!({"max_bytes": 1})).await;
    let acks = rig.bus.subscribe("$JS.ACK.>").await;
    let mut writes = rig.bus.subscribe("sandpost.shop.work.held.>").await;
    let _host = rig.sandpost(&["run"]).spawn();
    rig.bus.publish_all([1, 2].map(|n| Message::json(["in.early", "in.late"][n - 1], json!({"n": n})))).await;

    // Each round in memory tries to park the first event again.
    writes.take(12).await;
    assert!(acks.rest(&rig.bus).await.iter().all(|ack| !ack.text().starts_with("-NAK")), "it was handed back");
    assert_eq!(rig.bus.count(Rig::OUTPUTS).await, 0, "the second event has passed it");
    rig.project.install("absent", guest("version"));
    rig.outputs(2).await;
}

#[tokio::test]
async fn a_delayed_message_that_there_is_no_room_for_is_posted_from_memory_when_it_is_due() {
    let stage = stage_on("", UNORDERED).await;
    stage.bus.edit_stream(WORK, json!({"max_bytes": 1})).await;
    let _host = stage.run().await;
    let sent = Instant::now();
    stage.send(json!([{"post": {"subject": "out.later", "delay_ms": 1_500}}])).await;
    assert_eq!(stage.outputs(2).await[1].subject, "out.later");
    assert!(sent.elapsed() >= Duration::from_millis(1_500), "it came after {:?}", sent.elapsed());
    stage.settled("IN").await;
}
