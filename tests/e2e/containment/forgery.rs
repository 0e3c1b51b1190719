//! Headers and reply subjects that a guest or a publisher has no right to set.

use async_nats::jetstream::stream::Config;
use sandpost_tests::{Message, Rig};
use serde_json::json;

use super::{HEALTHY_ROUTE, assert_healthy};
use crate::stage::Stage;

#[tokio::test]
async fn reserved_headers_from_a_guest_are_dropped_so_that_it_cannot_purge_a_stream() {
    let stage = Stage::new(&[r#"route.main.emits = ["out.>", "ledger"]"#]).await;
    stage.bus.create_stream_with("LEDGER", &["ledger"], Config { allow_rollup: true, ..Config::default() }).await;
    stage.bus.publish(Message::new("ledger", "kept").with_header("Nats-Msg-Id", "taken")).await;
    let _host = stage.run().await;
    let headers = json!([
        ["Nats-Rollup", "all"],
        ["nats-rollup", "all"],
        ["Nats-Msg-Id", "taken"],
        ["Nats-Expected-Stream", "OTHER"],
        ["Sandpost-Hops", "0"],
        ["SANDPOST-Record", "{}"],
        ["Sandpost-Local-User", "root"],
        ["Tag", "blue"],
    ]);
    let post = |delay_ms| json!({"post": {"subject": "ledger", "headers": headers, "delay_ms": delay_ms}});
    stage.send(json!([post(0), post(1)])).await;
    stage.settled(Rig::EVENTS).await;

    let stored = stage.bus.read("LEDGER").await;
    assert_eq!((stored.len(), stored[0].text()), (3, "kept"));
    for message in &stored[1..] {
        let names: Vec<_> = message.headers.iter().map(|(name, _)| name.as_str()).collect();
        assert_eq!((names, message.header("Sandpost-Hops")), (vec!["Nats-Msg-Id", "Sandpost-Hops", "Tag"], Some("1")));
    }
}

#[tokio::test]
async fn local_headers_from_a_publisher_never_reach_a_handler() {
    let (stage, _host) = Stage::running(&[]).await;
    let forged = |subject| {
        let event = Message::new(subject, "[]").with_header("Tag", "blue");
        event.with_header("Sandpost-Local-User", "root").with_header("sandpost-local-user", "root")
    };
    stage.bus.publish(forged("in.a")).await;
    for report in [stage.reports(1).await.remove(0), stage.bus.request(forged("desk")).await.data()] {
        assert_eq!(report["headers"], json!([["Tag", "blue"]]));
    }
}

#[tokio::test]
async fn a_publisher_cannot_pass_an_event_off_as_a_record_or_write_its_failed_entry() {
    let (stage, _host) = Stage::running(&["route.main.retry = { attempts = 2, first = '10ms' }"]).await;
    stage.send(json!([{"reject": "model"}])).await;
    let genuine = stage.failed(1).await.remove(0);
    let headers = genuine.headers.into_iter().filter(|(name, _)| name.starts_with("Sandpost-")).collect();
    let forged =
        Message { headers, ..Message::json("in.forged", json!([stage.visit("/{attempt}"), {"panic": "real"}])) };
    stage.bus.publish(forged.with_header("Sandpost-Hops", "-5").with_header("Sandpost-Original-Rollup", "all")).await;

    let entry = stage.expect_failure(2, "trap", "real").await;
    assert_eq!(stage.paths_visited(), ["/1", "/2"]);
    assert_eq!(
        [entry.header_values("Sandpost-Subject"), entry.header_values("Sandpost-Attempts")],
        [["in.forged"], ["2"]]
    );
    assert_eq!(entry.header_values("Sandpost-Record").len(), 1);
}

#[tokio::test]
async fn a_publisher_cannot_exceed_a_routes_concurrency_by_posing_as_the_route() {
    let busy = "route.busy = { subject = 'busy', handler = 'errand', delivery = 'core', concurrency = 1 }";
    let (stage, _host) = Stage::running(&[busy]).await;
    let request = Message::json("busy", json!([stage.visit("/hold")]));
    stage.bus.send(request.clone()).await;
    for hops in ["0", "1", "2"] {
        stage
            .bus
            .send(request.clone().with_header("Sandpost-Reentry", "true").with_header("Sandpost-Hops", hops))
            .await;
    }
    stage.mock.wait_for_calls(1).await;
    stage.linger().await;
    assert_eq!(stage.mock.calls().len(), 1);
}

#[tokio::test]
async fn neither_a_reply_nor_an_error_goes_to_a_reply_subject_of_the_servers_api() {
    let (stage, _host) = Stage::running(&[HEALTHY_ROUTE]).await;
    stage.bus.publish(Message::new("out.kept", "")).await;
    let api = stage.bus.subscribe("$JS.API.STREAM.PURGE.OUT").await;
    let requests = [("healthy", "", "output", "reply"), ("desk", r#"[{"reject": "no"}]"#, "failed", "no")];
    for (index, (subject, payload, kind, word)) in requests.into_iter().enumerate() {
        stage.bus.client.publish_with_reply(subject, "$JS.API.STREAM.PURGE.OUT", payload.into()).await.unwrap();
        stage.expect_failure(index + 1, kind, word).await;
    }
    assert_healthy(&stage).await;
    assert_eq!((api.rest(&stage.bus).await, stage.bus.count(Rig::OUTPUTS).await), (vec![], 1));
}
