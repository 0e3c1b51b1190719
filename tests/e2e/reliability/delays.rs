//! Messages that a handler posts for later.

use std::time::{Duration, Instant};

use sandpost_tests::Rig;
use serde_json::{Value, json};

use crate::stage::{CONSUMER, HOUR_MS, MAX_PAYLOAD, Stage};

fn post_after(subject: &str, delay_ms: u64) -> Value {
    json!({"post": {"subject": subject, "delay_ms": delay_ms, "headers": [["Tag", "blue"]], "size": 3}})
}

#[tokio::test]
async fn a_delayed_message_comes_whole_and_no_sooner_and_a_longer_one_is_not_in_its_way() {
    let (stage, _host) = Stage::running(&[]).await;
    let began = Instant::now();
    stage.send(json!([post_after("out.never", HOUR_MS), post_after("out.later", 500)])).await;

    let [report, later] = &stage.outputs(2).await[..] else { panic!("more than two outputs") };
    assert!(began.elapsed() >= Duration::from_millis(499), "{:?}", began.elapsed());
    assert_eq!([&report.subject, &later.subject], ["out.report", "out.later"]);
    assert_eq!((later.text(), later.header("Tag"), later.header("Sandpost-Record")), ("xxx", Some("blue"), None));
    stage.records_waiting(1).await;
}

#[tokio::test]
async fn a_delay_survives_a_kill_of_the_host_and_the_server_and_does_not_end_early() {
    let (mut stage, mut host) = Stage::running(&[]).await;
    let began = Instant::now();
    stage.send(json!([post_after("out.later", 3_000)])).await;
    stage.bus.wait_until_settled(Rig::EVENTS, CONSUMER).await;
    host.kill();
    stage.restart_server().await;

    let _host = stage.run().await;
    assert_eq!(stage.outputs(2).await[1].subject, "out.later");
    assert!(began.elapsed() >= Duration::from_millis(2_999), "{:?}", began.elapsed());
}

#[tokio::test]
async fn a_core_route_can_delay_a_message_that_nearly_fills_the_servers_limit() {
    let (stage, _host) = Stage::running(&[r#"route.desk.emits = ["out.>"]"#]).await;
    let size = MAX_PAYLOAD - 100;
    stage.perform(json!({"post": {"subject": "out.later", "delay_ms": 50, "size": size}})).await;
    assert_eq!(stage.outputs(1).await[0].payload.len(), size);
    stage.records_waiting(0).await;
}

#[tokio::test]
async fn delayed_messages_for_a_full_stream_hold_up_no_others() {
    let stage = Stage::new(&["route.main.emits = ['full', 'out.>']", "route.desk.emits = ['out.>']"]).await;
    stage.bus.create_stream("FULL", &["full"]).await;
    stage.cap_stream("FULL", 1).await;
    let _host = stage.run().await;
    stage.send_many(3, json!([{"repeat": [900, post_after("full", 1)]}])).await;
    stage.bus.wait_until_settled(Rig::EVENTS, CONSUMER).await;

    stage.perform(post_after("out.later", 1)).await;
    assert_eq!(stage.outputs(4).await[3].subject, "out.later");
    stage.cap_stream("FULL", -1).await;
    stage.records_waiting(0).await;
    assert_eq!(stage.bus.count("FULL").await, 2_700);
}
