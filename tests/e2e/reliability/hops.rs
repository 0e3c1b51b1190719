//! Chains of events: their ids, and the limit that ends a loop.

use sandpost_tests::{Message, Rig};
use serde_json::{Value, json};

use crate::stage::{Stage, project};

const LOOPS: &str = r#"route.main.emits = ["in.>", "out.>"]"#;

fn copy_to(subject: &str, delay_ms: u64) -> Value {
    json!([{"post": {"subject": subject, "copy": true, "delay_ms": delay_ms}}])
}

#[tokio::test]
async fn a_loop_ends_after_sixteen_hops_and_failed_retry_starts_the_count_again() {
    let (stage, _host) = Stage::running(&[LOOPS]).await;
    stage.send(copy_to("in.a", 0)).await;
    stage.expect_failure(1, "hops", "max_hops").await;
    assert_eq!(stage.reports(16).await.len(), 16);

    stage.sandpost(&["failed", "retry", "--all"]).output().await.exits(0);
    stage.expect_failure(1, "hops", "max_hops").await;
    assert_eq!(stage.reports(32).await.len(), 32);
}

#[tokio::test]
async fn a_loop_through_another_deployment_ends_too() {
    let there = r#"route.there = { subject = "shop", handler = "there", emits = ["depot", "out.>"] }"#;
    let plugin =
        r#"plugin.there = { file = "script.wasm", config = { name = "there", cue = "post depot out.there" } }"#;
    let (stage, _host) = Stage::running(&["max_hops = 6", there, plugin]).await;
    let depot = project(
        r#"name = "depot"
        route.back = { subject = "depot", handler = "back", emits = ["shop"] }
        plugin.back = { file = "script.wasm", config = { name = "back", cue = "post shop" } }"#,
    );
    let _depot = depot.sandpost(&["run"]).on(&stage.server).spawn().ready().await;
    stage.bus.publish(Message::new("shop", "")).await;
    stage.expect_failure(1, "hops", "max_hops").await;
    assert_eq!(stage.outputs(3).await.len(), 3);
}

#[tokio::test]
async fn a_handler_that_schedules_itself_every_second_never_meets_the_limit_but_a_faster_one_does() {
    let (stage, _host) = Stage::running(&["max_hops = 2", LOOPS]).await;
    stage.bus.publish(Message::json("in.fast", copy_to("in.fast", 10))).await;
    stage.expect_failure(1, "hops", "max_hops").await;

    stage.bus.publish(Message::json("in.slow", copy_to("in.slow", 1_000))).await;
    stage.reports(2 + 4).await;
    assert_eq!(stage.bus.count(Rig::FAILED).await, 1);
}

#[tokio::test]
async fn three_copies_of_an_input_with_a_message_id_are_all_stored_in_its_own_stream() {
    let stage = Stage::new(&[r#"route.main.subject = "in.a""#, LOOPS]).await;
    stage.bus.create_stream("IN", &["in.>"]).await;
    let _host = stage.run().await;
    let event = Message::json("in.a", json!([{"repeat": [3, copy_to("in.copy", 0)[0]]}]));
    stage.bus.publish(event.with_header("Nats-Msg-Id", "order-1").with_header("Tag", "blue")).await;
    stage.settled("IN").await;

    let stored = stage.bus.read("IN").await;
    assert_eq!(stored.iter().map(|message| message.header("Tag")).collect::<Vec<_>>(), [Some("blue"); 4]);
}
