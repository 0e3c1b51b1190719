//! A change of a route's subject or delivery.

use std::future::ready;

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream::{Config, RetentionPolicy};
use futures_util::{StreamExt, stream};
use sandpost_tests::{Host, Message, Rig, in_time, until};
use serde_json::json;

use crate::cast::sorted;
use crate::stage::{CONSUMER, Stage, column, project};

const ON_A: &str = r#"route.main.subject = "in.a""#;
const ON_B: &str = r#"route.main.subject = "in.b""#;
const ON_BOTH: &str = r#"route.main.subject = "in.*""#;

async fn send_to(stage: &Stage, subject: &str, path: &str) {
    stage.bus.publish(Message::json(subject, json!([stage.visit(path)]))).await;
}

async fn assert_visited_once_each(stage: &Stage, stream: &str, sorted_paths: &[&str]) {
    stage.reports(sorted_paths.len()).await;
    stage.settled(stream).await;
    assert_eq!(sorted(stage.paths_visited()), sorted_paths);
}

#[tokio::test]
async fn a_new_subject_loses_nothing_owed_and_replays_nothing_acknowledged() {
    let stage = Stage::new(&[ON_A]).await;
    stage.bus.create_stream("IN", &["in.>"]).await;
    // The grace is for stopping. A reload must not cut a call short with it.
    let host = stage.sandpost(&["run", "--grace", "100ms"]).spawn().ready().await;
    // The first keeps the ack floor below the others.
    send_to(&stage, "in.a", "/hold").await;
    send_to(&stage, "in.a", "/done").await;
    send_to(&stage, "in.b", "/not-yet-wanted").await;
    stage.reports(1).await;

    stage.project.set_manifest(&stage.manifest(&[ON_BOTH]));
    host.wait_for_log(&["route=main", "in.*"]).await;
    send_to(&stage, "in.a", "/new-a").await;
    send_to(&stage, "in.b", "/new-b").await;
    stage.linger().await;
    stage.mock.release();
    assert_visited_once_each(&stage, "IN", &["/done", "/hold", "/new-a", "/new-b"]).await;
}

#[tokio::test]
async fn a_subject_changed_between_runs_first_drains_the_old_one_and_then_gives_it_back() {
    let (stage, mut host) = Stage::running(&[ON_A]).await;
    host.stop().await;
    send_to(&stage, "in.a", "/old").await;

    stage.project.set_manifest(&stage.manifest(&[ON_B]));
    let _host = stage.run().await;
    send_to(&stage, "in.b", "/new").await;
    assert_visited_once_each(&stage, Rig::EVENTS, &["/new", "/old"]).await;
    until("`in.a` to be given back", async || stage.stream_config(Rig::EVENTS).await.subjects == ["in.b"]).await;
}

#[tokio::test]
async fn on_a_work_queue_a_subject_that_would_strand_events_is_refused_and_a_wider_one_is_not() {
    let stage = Stage::new(&[ON_A]).await;
    let work_queue = Config { retention: RetentionPolicy::WorkQueue, ..Config::default() };
    stage.bus.create_stream_with("IN", &["in.>"], work_queue).await;
    let host = stage.run().await;
    send_to(&stage, "in.a", "/hold").await;
    send_to(&stage, "in.b", "/waited").await;
    stage.mock.wait_for_calls(1).await;

    stage.project.set_manifest(&stage.manifest(&[ON_B]));
    host.wait_for_log(&["refused manifest", "owed"]).await;
    stage.mock.release();
    stage.settled("IN").await;
    stage.reload(&host, &[ON_BOTH]).await;
    assert_visited_once_each(&stage, "IN", &["/hold", "/waited"]).await;
}

#[tokio::test]
async fn a_manifest_that_the_server_refuses_midway_moves_no_route() {
    let stage = Stage::new(&[ON_A]).await;
    stage.bus.create_stream("IN", &["in.>"]).await;
    let one_reader = Config { max_consumers: 1, ..Config::default() };
    let full = stage.bus.create_stream_with("FULL", &["full"], one_reader).await;
    full.create_consumer(pull::Config { durable_name: Some("other".into()), ..Default::default() }).await.unwrap();
    let host = stage.run().await;

    let added = r#"route.new = { subject = "full", handler = "errand" }"#;
    stage.project.set_manifest(&stage.manifest(&[ON_B, added]));
    host.wait_for_log(&["refused manifest", "maximum consumers", "route `new`"]).await;
    assert_eq!(stage.bus.owed("IN", &format!("{CONSUMER}~next")).await, None);
    send_to(&stage, "in.a", "/still").await;
    assert_visited_once_each(&stage, "IN", &["/still"]).await;
}

#[tokio::test]
async fn a_host_with_the_old_subject_stands_down_instead_of_changing_it_back() {
    let (stage, old) = Stage::running(&[ON_A, "plugin.errand.config.host = 'old'"]).await;
    let changed = project(&stage.manifest(&[ON_BOTH, "plugin.errand.config.host = 'new'"]));
    let _new = changed.sandpost(&["run"]).on(&stage.server).spawn().ready().await;
    old.wait_for_log(&["route stands down", "route=main"]).await;

    let events = ["in.a", "in.b"].map(|subject| Message::json(subject, json!(["config"])));
    stage.bus.publish_all(events.into_iter().cycle().take(20)).await;
    assert_eq!(column(&stage.reports(20).await, "results"), vec![json!([{"host": "new"}]); 20]);
}

fn turned(delivery: &str) -> String {
    format!("route.turned = {{ subject = 'ask', handler = 'errand', emits = ['out.>'], delivery = '{delivery}' }}")
}

#[tokio::test]
async fn a_route_turned_to_core_answers_requests_and_finishes_what_it_owed() {
    let (stage, host) = Stage::running(&[&turned("durable")]).await;
    stage.bus.publish_all(vec![Message::json("ask", json!([stage.visit("/hold")])); 30]).await;
    stage.mock.wait_for_calls(1).await;

    stage.reload(&host, &[&turned("core")]).await;
    assert_eq!(stage.bus.request(Message::new("ask", "[]")).await.data()["subject"], "ask");
    stage.mock.release();
    until("the old consumer to go", async || stage.bus.owed(Rig::EVENTS, "shop-turned").await.is_none()).await;
    assert_eq!((stage.bus.count(Rig::OUTPUTS).await, stage.mock.calls().len()), (30, 30));
}

#[tokio::test]
async fn a_route_turned_to_durable_keeps_its_events() {
    let (stage, mut host) = Stage::running(&[&turned("core")]).await;
    stage.reload(&host, &[&turned("durable")]).await;
    host.stop().await;
    send_to(&stage, "ask", "/kept").await;
    let _host = stage.run().await;
    assert_visited_once_each(&stage, Rig::EVENTS, &["/kept"]).await;
}

/// Changes the manifest while the old subject is never quiet, and waits until the old consumer is gone.
async fn leave_a_busy_stream(settings: &[&str]) -> (Stage, Host) {
    let stage = Stage::new(&[]).await;
    stage.bus.create_stream("IN", &["in.>"]).await;
    stage.bus.create_stream("NEXT", &["next"]).await;
    let host = stage.run().await;
    let leave = async {
        stage.reports(20).await;
        stage.reload(&host, settings).await;
        until("the old consumer to go", async || stage.bus.owed("IN", CONSUMER).await.is_none()).await;
    };
    let traffic = async {
        loop {
            stage.bus.send(Message::new("in.a", "[]")).await;
            stage.perform(json!({"sleep_ms": 2})).await;
        }
    };
    tokio::select! {
        () = leave => {}
        () = traffic => {}
    }
    (stage, host)
}

#[tokio::test]
async fn a_move_to_another_stream_finishes_while_the_old_subject_still_has_traffic() {
    let (stage, _host) = leave_a_busy_stream(&["route.main.subject = 'next'"]).await;
    send_to(&stage, "next", "/moved").await;
    stage.settled("NEXT").await;
    assert_eq!(stage.paths_visited(), ["/moved"]);
}

#[tokio::test]
async fn a_turn_to_core_finishes_while_someone_elses_stream_still_captures_the_subject() {
    let (stage, _host) = leave_a_busy_stream(&["route.main.delivery = 'core'", "route.main.retry"]).await;
    stage.bus.send(Message::json("in.a", json!([stage.visit("/core")]))).await;
    assert_eq!(stage.mock.wait_for_calls(1).await[0].path, "/core");
}

#[tokio::test]
async fn every_event_that_was_accepted_while_a_route_was_being_added_is_handled() {
    let (stage, host) = Stage::running(&[]).await;
    let publish = async || {
        let sent = stage.bus.jetstream.publish("ask", "[]".into()).await.unwrap();
        sent.await.ok().map(|accepted| json!(accepted.sequence))
    };
    // Until the stream captures the subject, each is refused at once.
    let attempts = stream::repeat(()).map(|()| publish()).buffer_unordered(4).filter_map(ready);
    let added = turned("durable");
    let (accepted, ()) = tokio::join!(in_time("events", attempts.take(300).collect::<Vec<_>>()), async {
        stage.reload(&host, &[&added]).await
    });

    stage.bus.wait_until_settled(Rig::EVENTS, "shop-turned").await;
    let handled = column(&stage.reports(1).await, "sequence");
    assert_eq!(accepted.iter().find(|sequence| !handled.contains(sequence)), None);
}
