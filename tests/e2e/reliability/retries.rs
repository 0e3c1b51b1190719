//! Retries: their schedule, their count, and that waiting harms nothing else.

use std::time::{Duration, Instant};

use async_nats::jetstream::consumer::pull;
use futures_util::StreamExt;
use sandpost_tests::{Message, Rig, in_time};
use serde_json::json;

use crate::stage::{CONSUMER, HOUR_MS, Stage, column, project};

const SHORT_ACK_WAIT: Duration = Duration::from_secs(2);

#[tokio::test]
async fn a_failed_event_is_tried_again_after_doubling_waits_under_the_same_id() {
    let (stage, _host) = Stage::running(&[r#"route.main.retry = { first = "200ms" }"#]).await;
    let began = Instant::now();
    stage.send(json!([stage.visit("/{id}/{attempt}"), {"fail": {"until": 4}}])).await;
    let report = stage.reports(1).await.remove(0);

    // 200, 400 and 800 ms, less jitter.
    assert!(began.elapsed() >= Duration::from_millis(1_100), "{:?}", began.elapsed());
    let id = report["id"].as_str().unwrap();
    assert_eq!(stage.paths_visited(), [1, 2, 3, 4].map(|attempt| format!("/{id}/{attempt}")));
    stage.settled(Rig::EVENTS).await;
    assert_eq!(stage.bus.count(Rig::FAILED).await, 0);
}

#[tokio::test]
async fn a_retry_sees_the_event_as_it_first_came() {
    let (stage, _host) = Stage::running(&[r#"route.main.retry = { first = "10ms" }"#]).await;
    let event = Message::json("in.b.c", json!([{"fail": {"until": 2}}]));
    let headers = [["Empty", ""], ["Nats-Msg-Id", "one"], ["Tag", "2"], ["Tag", "1"]];
    let sequence =
        stage.bus.publish(headers.iter().fold(event, |event, [name, value]| event.with_header(name, value))).await;

    let report = stage.reports(1).await.remove(0);
    let seen = ["attempt", "subject", "sequence", "headers"].map(|field| report[field].clone());
    assert_eq!(seen, [json!(2), json!("in.b.c"), json!(sequence), json!(headers)]);
}

#[tokio::test]
async fn an_event_fails_for_good_after_its_attempts_or_at_once_if_rejected() {
    let (stage, _host) = Stage::running(&[r#"route.main.retry = { attempts = 3, first = "10ms" }"#]).await;
    let endings = [
        (json!({"fail": {"until": 4}}), "failed", "not yet", "3"),
        (json!({"panic": "oh no"}), "trap", "oh no", "3"),
        (json!({"reject": "never"}), "failed", "never", "1"),
    ];
    for (index, (act, kind, reason, attempts)) in endings.into_iter().enumerate() {
        stage.send(json!([stage.visit("/{attempt}"), act])).await;
        assert_eq!(stage.expect_failure(index + 1, kind, reason).await.header("Sandpost-Attempts"), Some(attempts));
    }
    stage.settled(Rig::EVENTS).await;
    assert_eq!(stage.paths_visited(), ["/1", "/2", "/3", "/1", "/2", "/3", "/1"]);
}

#[tokio::test]
async fn a_handlers_own_delay_is_kept_and_uses_up_no_attempt() {
    let (stage, _host) = Stage::running(&["route.main.retry = { attempts = 1 }"]).await;
    let began = Instant::now();
    stage.send(json!([{"fail": {"until": 3, "after_ms": 300}}])).await;
    assert_eq!(stage.reports(1).await[0]["attempt"], 3);
    assert!(began.elapsed() >= Duration::from_millis(598), "{:?}", began.elapsed());
}

#[tokio::test]
async fn within_ends_a_handler_that_always_asks_for_later() {
    let (stage, _host) = Stage::running(&[r#"route.main.retry = { first = "10ms", within = "300ms" }"#]).await;
    for (index, after_ms) in [0, 50, u64::MAX].into_iter().enumerate() {
        stage.send(json!([{"fail": {"until": u32::MAX, "after_ms": after_ms}}])).await;
        stage.expect_failure(index + 1, "failed", "later").await;
    }
}

#[tokio::test]
async fn a_delivery_that_a_dead_host_never_finished_is_not_an_attempt() {
    let stage = Stage::new(&[]).await;
    stage.set_ack_wait(SHORT_ACK_WAIT).await;
    let mut host = stage.run().await;
    stage.send(json!([stage.visit("/hold")])).await;
    stage.mock.wait_for_calls(1).await;
    host.kill();
    stage.mock.release();

    let _host = stage.run().await;
    assert_eq!(stage.reports(1).await[0]["attempt"], 1);
}

#[tokio::test]
async fn thousands_of_waiting_events_hold_up_neither_new_ones_nor_retries_that_are_due() {
    let (stage, _host) = Stage::running(&[r#"route.main.retry = { first = "10ms" }"#]).await;
    stage.send_many(3_000, json!([{"fail": {"until": 2, "after_ms": HOUR_MS}}])).await;
    stage.send(json!([])).await;
    stage.send(json!([{"fail": {"until": 3}}])).await;

    assert_eq!(column(&stage.reports(2).await, "attempt"), [1, 3]);
    stage.bus.wait_until_settled(Rig::EVENTS, CONSUMER).await;
    stage.records_waiting(3_000).await;
}

#[tokio::test]
async fn a_waiting_retry_outlives_its_host_and_its_server() {
    let (mut stage, mut host) = Stage::running(&[r#"route.main.retry = { first = "2s" }"#]).await;
    stage.send(json!([{"need": "mended"}])).await;
    stage.bus.wait_until_settled(Rig::EVENTS, CONSUMER).await;
    host.stop().await;
    stage.bus.jetstream.get_stream(Rig::EVENTS).await.unwrap().purge().await.unwrap();
    stage.restart_server().await;

    stage.project.set_manifest(&stage.manifest(&["plugin.errand.config.mended = true"]));
    let _host = stage.run().await;
    assert!(stage.reports(1).await[0]["attempt"].as_u64().unwrap() >= 2);
}

#[tokio::test]
async fn a_retry_for_a_step_that_this_host_lacks_is_left_for_one_that_has_it() {
    let (stage, mut old) = Stage::running(&[]).await;
    stage.send(json!([{"fail": {"until": 2, "after_ms": 1_000}}])).await;
    stage.bus.wait_until_settled(Rig::EVENTS, CONSUMER).await;
    old.stop().await;

    let renamed =
        project(&stage.manifest(&[r#"route.main.handler = "renamed""#, r#"plugin.renamed.file = "errand.wasm""#]));
    let _new = renamed.sandpost(&["run"]).on(&stage.server).spawn().ready().await;
    // A later retry that has been through shows that the first has come due.
    stage.send(json!([{"fail": {"until": 2, "after_ms": 1_500}}])).await;
    stage.reports(1).await;

    let _old = stage.run().await;
    assert_eq!(column(&stage.reports(2).await, "attempt"), [2, 2]);
    assert_eq!(stage.bus.count(Rig::FAILED).await, 0);
}

#[tokio::test]
async fn running_and_queued_events_are_kept_alive_past_the_ack_wait() {
    let stage = Stage::new(&["route.main.concurrency = 2"]).await;
    let mut consumer = stage.set_ack_wait(SHORT_ACK_WAIT).await;
    let _first = stage.run().await;
    stage.send_many(10, json!([stage.visit("/hold")])).await;
    stage.mock.wait_for_calls(2).await;
    // It would be given whatever the first let go of.
    let _second = stage.run().await;

    outlast_the_ack_wait(&stage).await;
    stage.mock.release();
    stage.settled("IN").await;
    assert_eq!(stage.mock.calls().len(), 10);
    assert_eq!(consumer.info().await.unwrap().delivered.consumer_sequence, 10);
}

/// Returns when a message that nobody keeps alive has been delivered again, twice.
async fn outlast_the_ack_wait(stage: &Stage) {
    let stream = stage.bus.create_stream("CANARY", &["canary"]).await;
    let consumer =
        stream.create_consumer(pull::Config { ack_wait: SHORT_ACK_WAIT, ..Default::default() }).await.unwrap();
    stage.bus.publish(Message::new("canary", "")).await;
    in_time("two redeliveries", consumer.messages().await.unwrap().take(3).count()).await;
}
