//! `order_by`: one at a time per key, through retries, reloads, reconnects and failover.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::StreamExt;
use sandpost_tests::{Host, Message, Proxy, Rig, until};
use serde_json::{Value, json};

use crate::cast::sorted;
use crate::stage::{CONSUMER, Stage, column};

/// An event's key is the end of its subject.
const ORDERED: &str = r#"route.main.order_by = "tokens[1]""#;
const PERSISTENT: &str = r#"route.main.retry = { attempts = 10000, first = "10ms", max = "50ms" }"#;
const HOLDS: [&str; 2] = ["route holds the lease", "route=main"];
const STANDS_BY: [&str; 2] = ["route stands by", "route=main"];

fn keyed(key: impl std::fmt::Display, acts: Value) -> Message {
    Message::json(format!("in.{key}"), acts)
}

/// Events on five keys, of which every seventh fails twice.
fn stumbling(count: usize) -> impl Iterator<Item = Message> {
    (0..count).map(|n| keyed(n % 5, json!([{"fail": {"until": if n % 7 == 0 { 3 } else { 1 }}}])))
}

async fn assert_all_in_order(stage: &Stage, count: usize) {
    stage.reports(count).await;
    stage.settled(Rig::EVENTS).await;
    let (reports, mut latest) = (stage.reports(count).await, HashMap::new());
    assert_eq!(reports.len(), count);
    for report in &reports {
        let sequence = report["sequence"].as_u64();
        let before = latest.insert(report["subject"].as_str(), sequence).flatten();
        assert!(before < sequence, "{report} came after {before:?}");
    }
}

async fn standby(stage: &Stage) -> Host {
    let host = stage.run().await;
    host.wait_for_log(&STANDS_BY).await;
    host
}

#[tokio::test]
async fn keys_run_side_by_side_and_each_key_one_event_at_a_time() {
    let (stage, _host) = Stage::running(&[ORDERED]).await;
    stage.bus.publish_all((0..20).map(|n| keyed(n % 5, json!([stage.visit(&format!("/hold/{n}"))])))).await;
    stage.mock.wait_for_calls(5).await;
    // Once a later event is through, the host has seen all twenty.
    stage.bus.publish(keyed("free", json!([]))).await;
    stage.reports(1).await;

    assert_eq!(sorted(stage.paths_visited()), ["/hold/0", "/hold/1", "/hold/2", "/hold/3", "/hold/4"]);
    stage.mock.release();
    assert_all_in_order(&stage, 21).await;
}

#[tokio::test]
async fn order_is_kept_through_retries() {
    let (stage, _host) = Stage::running(&[ORDERED, PERSISTENT]).await;
    stage.bus.publish_all(stumbling(300)).await;
    assert_all_in_order(&stage, 300).await;
}

#[tokio::test]
async fn order_is_kept_through_reloads() {
    let (stage, host) = Stage::running(&[ORDERED, PERSISTENT]).await;
    for round in 1..=5 {
        stage.bus.publish_all(stumbling(60)).await;
        let changes = [format!("plugin.errand.config.round = {round}"), format!("route.main.concurrency = {round}")];
        stage.reload(&host, &[ORDERED, PERSISTENT, &changes[0], &changes[1]]).await;
    }
    assert_all_in_order(&stage, 300).await;
}

#[tokio::test]
async fn order_is_kept_through_cut_connections() {
    let stage = Stage::new(&[ORDERED, PERSISTENT]).await;
    let proxy = Proxy::to(stage.server.address()).await;
    let _host = stage.project.sandpost(&["run", "--nats", &proxy.nats_url()]).spawn().ready().await;
    for round in 0..3 {
        let cut = async {
            stage.reports(round * 100 + 1).await;
            proxy.cut();
        };
        tokio::join!(stage.bus.publish_all(stumbling(100)), cut);
    }
    assert_all_in_order(&stage, 300).await;
}

#[tokio::test]
async fn a_held_event_that_a_server_brings_back_does_not_stay_for_ever() {
    let stage = Stage::new(&[ORDERED]).await;
    let proxy = Proxy::to(stage.server.address()).await;
    let _host = stage.project.sandpost(&["run", "--nats", &proxy.nats_url()]).spawn().ready().await;
    let mut stored = stage.bus.subscribe("sandpost.shop.work.held.>").await;
    stage.send(json!([{"fail": {"until": 2, "after_ms": 10}}])).await;
    let mut record = stored.next().await;
    stage.reports(1).await;
    stage.settled(Rig::EVENTS).await;

    // As after `kill -9`, its removal is undone and the connection is lost.
    record.headers.retain(|(name, _)| name != "Nats-Msg-Id");
    stage.bus.publish(record).await;
    proxy.cut();
    stage.records_waiting(0).await;
    assert_eq!(stage.bus.count(Rig::OUTPUTS).await, 1);
}

#[tokio::test]
async fn a_late_write_of_a_former_holder_does_not_cost_a_key_its_waiting_retry() {
    let (stage, mut host) = Stage::running(&[ORDERED]).await;
    let mut parked = stage.bus.subscribe("sandpost.shop.work.held.*.*.front").await;
    stage.send(json!([{"fail": {"until": 2, "after_ms": 10}}])).await;
    let mut late = parked.next().await;
    stage.settled(Rig::EVENTS).await;
    stage.send(json!([{"fail": {"until": 2, "after_ms": 1_500}}])).await;
    stage.bus.wait_until_settled(Rig::EVENTS, CONSUMER).await;
    host.stop().await;

    late.headers.retain(|(name, _)| name != "Nats-Msg-Id");
    stage.bus.publish(late).await;
    let _heir = stage.run().await;
    stage.records_waiting(0).await;
    assert_eq!(
        column(&stage.bus.read(Rig::OUTPUTS).await.iter().map(Message::data).collect::<Vec<_>>(), "sequence"),
        [1, 2]
    );
}

#[tokio::test]
async fn a_standby_handles_nothing_until_the_holder_stops() {
    let (stage, mut holder) = Stage::running(&[ORDERED, PERSISTENT]).await;
    holder.wait_for_log(&HOLDS).await;
    let (mut idle, heir) = (standby(&stage).await, standby(&stage).await);
    stage.bus.publish_all(stumbling(100)).await;
    stage.reports(50).await;
    idle.stop().await;
    assert_eq!((idle.total("main", "received"), heir.lines(&HOLDS).len()), (0, 0));

    stage.bus.publish_all(stumbling(100)).await;
    holder.stop().await;
    heir.wait_for_log(&HOLDS).await;
    assert_all_in_order(&stage, 200).await;
}

#[tokio::test]
async fn a_dead_hosts_running_queued_and_retrying_events_come_before_newer_ones() {
    let (stage, mut holder) = Stage::running(&[ORDERED, PERSISTENT]).await;
    holder.wait_for_log(&HOLDS).await;
    let heir = standby(&stage).await;
    stage.bus.publish(keyed(0, json!([{"fail": {"until": 2, "after_ms": 2_000}}]))).await;
    stage.bus.publish_all((0..50).map(|n| keyed(n % 5, json!([stage.visit("/hold")])))).await;
    stage.mock.wait_for_calls(4).await;

    holder.kill();
    stage.bus.publish_all(stumbling(50)).await;
    stage.mock.release();
    heir.wait_for_log(&HOLDS).await;
    assert_all_in_order(&stage, 101).await;
}

#[tokio::test]
async fn a_holder_that_is_cut_off_posts_nothing_once_another_has_the_lease() {
    let stage = Stage::new(&[ORDERED, r#"route.main.emits = ["seen", "out.>"]"#]).await;
    let proxy = Proxy::to(stage.server.address()).await;
    let holder = stage.project.sandpost(&["run", "--nats", &proxy.nats_url()]).spawn().ready().await;
    holder.wait_for_log(&HOLDS).await;
    let heir = standby(&stage).await;
    // No stream drops a repeat on this subject.
    let seen = stage.bus.subscribe("seen").await;
    stage.bus.publish_all(vec![keyed(0, json!([stage.visit("/hold"), {"post": {"subject": "seen"}}])); 3]).await;
    stage.mock.wait_for_calls(1).await;

    proxy.silence();
    heir.wait_for_log(&HOLDS).await;
    proxy.restore();
    holder.wait_for_log(&STANDS_BY).await;
    stage.mock.release();
    assert_all_in_order(&stage, 3).await;
    assert_eq!(seen.rest(&stage.bus).await.len(), 3);
}

#[tokio::test]
async fn an_event_that_fails_for_good_releases_its_key() {
    let (stage, host) = Stage::running(&[ORDERED, r#"route.main.retry = { attempts = 3, first = "10ms" }"#]).await;
    stage.bus.publish(keyed(0, json!([stage.visit("/doomed"), {"need": "mending"}]))).await;
    stage.bus.publish(keyed(0, json!([stage.visit("/next")]))).await;
    assert_all_in_order(&stage, 1).await;
    assert_eq!(stage.paths_visited(), ["/doomed", "/doomed", "/doomed", "/next"]);

    stage.reload(&host, &[ORDERED, "plugin.errand.config.mending = true"]).await;
    stage.sandpost(&["failed", "retry", "--all"]).output().await.exits(0);
    assert_eq!(column(&stage.reports(2).await, "sequence"), [2, 1]);
}

#[tokio::test]
async fn an_event_with_no_key_goes_to_the_failed_queue() {
    let (stage, _host) = Stage::running(&[r#"route.main.order_by = "headers['Key']""#]).await;
    stage.send(json!([])).await;
    stage.bus.publish(keyed(0, json!([])).with_header("Key", "k")).await;
    stage.expect_failure(1, "unreadable", "order_by").await;
    stage.bus.wait_until_settled(Rig::EVENTS, CONSUMER).await;
    assert_eq!(column(&stage.reports(1).await, "sequence"), [2]);
}

#[tokio::test]
async fn events_in_backoff_survive_order_by_being_added_and_removed() {
    let (stage, host) = Stage::running(&[PERSISTENT]).await;
    let needy = || (0..10).map(|n| keyed(n % 2, json!([{"need": "mended"}])));
    stage.bus.publish_all(needy()).await;
    stage.bus.wait_until_settled(Rig::EVENTS, CONSUMER).await;

    stage.reload(&host, &[PERSISTENT, ORDERED]).await;
    stage.bus.publish_all(needy()).await;
    stage.bus.wait_until_settled(Rig::EVENTS, CONSUMER).await;

    stage.reload(&host, &[PERSISTENT, "plugin.errand.config.mended = true"]).await;
    stage.settled(Rig::EVENTS).await;
    assert_eq!([stage.bus.count(Rig::OUTPUTS).await, stage.bus.count(Rig::FAILED).await], [20, 0]);
}

#[tokio::test]
async fn an_unacknowledged_event_that_is_gone_from_its_stream_is_not_waited_for() {
    let mut stage = Stage::new(&[ORDERED]).await;
    let consumer = stage.set_ack_wait(Duration::from_secs(1)).await;
    stage.bus.publish_all((0..3).map(|_| keyed("a", json!([])))).await;
    assert_eq!(consumer.fetch().max_messages(3).messages().await.unwrap().count().await, 3);

    // As after a crash, the stream knows of a deletion and the consumer does not.
    stage.rig.server.stop();
    let file = stage.server.consumer_state("IN", CONSUMER);
    let earlier = std::fs::read(&file).unwrap();
    stage.restart_server().await;
    stage.bus.jetstream.get_stream("IN").await.unwrap().delete_message(2).await.unwrap();
    stage.rig.server.stop();
    std::fs::write(file, earlier).unwrap();
    stage.restart_server().await;

    let _host = stage.run().await;
    stage.settled("IN").await;
    assert_eq!(column(&stage.reports(2).await, "sequence"), [1, 3]);
}

#[tokio::test]
async fn a_delivery_that_the_server_forgot_is_not_taken_for_one_that_was_lost() {
    let mut stage = Stage::new(&[ORDERED]).await;
    let consumer = stage.set_ack_wait(Duration::from_secs(30)).await;
    let proxy = Proxy::to(stage.server.address()).await;
    let _host = stage.project.sandpost(&["run", "--nats", &proxy.nats_url()]).spawn().ready().await;
    // While this runs, the host cannot ask what is missing.
    stage.bus.publish(keyed("busy", json!([stage.visit("/hold")]))).await;
    stage.mock.wait_for_calls(1).await;

    // The second event is lost on its way, or to this fetch if the host is between two pulls.
    proxy.silence();
    stage.bus.publish(keyed("a", json!([]))).await;
    consumer.fetch().max_messages(1).messages().await.unwrap().count().await;
    stage.rig.server.stop();
    let file = stage.server.consumer_state("IN", CONSUMER);
    let earlier = std::fs::read(&file).unwrap();
    stage.restart_server().await;
    proxy.restore();
    proxy.cut();

    // The third arrives, and then, as after a crash, the server forgets that it sent it.
    stage.bus.publish(keyed("a", json!([]))).await;
    let stream = stage.bus.jetstream.get_stream("IN").await.unwrap();
    let delivered = async || stream.consumer_info(CONSUMER).await.unwrap().delivered.stream_sequence;
    until("the third event to be delivered", async || delivered().await == 3).await;
    stage.rig.server.stop();
    std::fs::write(file, earlier).unwrap();
    stage.restart_server().await;

    stage.mock.release();
    let reports = stage.reports(3).await;
    assert_eq!(Vec::from_iter(column(&reports, "sequence").into_iter().filter(|sequence| *sequence != 1)), [2, 3]);
}
