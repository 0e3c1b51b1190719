//! What the failed queue keeps, and `on_error`.

use async_nats::jetstream::stream::Config;
use sandpost_tests::{Message, Rig};
use serde_json::json;

use crate::stage::{CONSUMER, MAX_PAYLOAD, Stage};

#[tokio::test]
async fn an_entry_holds_the_event_and_why_it_failed() {
    let (stage, host) = Stage::running(&[]).await;
    let event =
        Message::json("in.a.b", json!([{"reject": "no stock"}])).with_header("Tag", "1").with_header("Tag", "2");
    stage.bus.publish(event.clone()).await;

    let entry = stage.expect_failure(1, "failed", "no stock").await;
    assert_eq!((entry.subject.as_str(), &entry.payload), ("sandpost.shop.failed.main", &event.payload));
    assert_eq!(entry.header_values("Tag"), ["1", "2"]);
    let told = ["Sandpost-Subject", "Sandpost-Plugin", "Sandpost-Attempts"].map(|name| entry.header(name).unwrap());
    assert_eq!(told, ["in.a.b", "errand", "1"]);
    host.wait_for_log(&["event failed", "route=main", "no stock"]).await;
    stage.settled(Rig::EVENTS).await;
}

#[tokio::test]
async fn an_input_of_the_servers_maximum_size_is_kept_whole_and_outlives_its_source_and_a_restart() {
    let retry = r#"route.main.retry = { attempts = 2, first = "10ms" }"#;
    let mut stage = Stage::new(&[retry]).await;
    let source = stage.bus.create_stream("IN", &["in.>"]).await;
    let mut host = stage.run().await;
    let acts = |note: &str| json!([{"need": "mended"}, {"note": note}]);
    let mut rng = fastrand::Rng::with_seed(1);
    let note: String = (acts("").to_string().len()..MAX_PAYLOAD).map(|_| rng.alphanumeric()).collect();
    // `Bus` would add an empty header block, for which there is no room.
    stage.bus.jetstream.publish("in.a", acts(&note).to_string().into()).await.unwrap().await.unwrap();
    stage.settled("IN").await;
    source.purge().await.unwrap();
    host.stop().await;
    stage.restart_server().await;

    let listed = stage.sandpost(&["failed", "list", "--json"]).output().await.exits(0).json_lines();
    assert_eq!((listed.len(), &listed[0]["attempts"]), (1, &json!(2)));
    let shown = stage.sandpost(&["failed", "show", &listed[0]["id"].to_string(), "--json"]).output().await.exits(0);
    assert!(shown.json_lines()[0]["data"] == acts(&note), "the payload has changed");

    stage.project.set_manifest(&stage.manifest(&[retry, "plugin.errand.config.mended = true"]));
    let _host = stage.run().await;
    stage.sandpost(&["failed", "retry", "--all"]).output().await.exits(0);
    assert_eq!(stage.reports(1).await[0]["results"], json!([null, note.len()]));
    // No part is left behind.
    stage.records_waiting(0).await;
    assert_eq!(stage.bus.count(Rig::FAILED).await, 0);
}

#[tokio::test]
async fn an_input_stays_unacknowledged_while_the_queue_cannot_be_written() {
    let (stage, host) = Stage::running(&[]).await;
    stage.send(json!([{"reject": "first"}])).await;
    stage.settled(Rig::EVENTS).await;
    stage.cap_stream(Rig::FAILED, 1).await;
    stage.send(json!([{"reject": "second"}])).await;
    host.wait_for_log(&[Rig::FAILED, "unacknowledged"]).await;

    stage.send(json!([])).await;
    stage.reports(1).await;
    assert!(stage.bus.read(Rig::EVENTS).await.iter().any(|event| event.text().contains("second")));
    stage.cap_stream(Rig::FAILED, -1).await;
    stage.expect_failure(2, "failed", "second").await;
    stage.bus.wait_until_settled(Rig::EVENTS, CONSUMER).await;
}

#[tokio::test]
async fn an_input_with_headers_that_the_server_obeys_still_reaches_the_queue() {
    let stage = Stage::new(&[r#"route.main.retry = { attempts = 2, first = "10ms" }"#]).await;
    stage.bus.create_stream_with("IN", &["in.>"], Config { allow_rollup: true, ..Config::default() }).await;
    let _host = stage.run().await;
    let headers = [("Nats-Msg-Id", "one"), ("Nats-Expected-Stream", "IN"), ("Nats-Rollup", "all")];
    for (index, (name, value)) in headers.into_iter().enumerate() {
        stage.bus.publish(Message::json("in.a", json!([{"need": "mending"}])).with_header(name, value)).await;
        stage.expect_failure(index + 1, "failed", "mending").await;
    }

    let entries = stage.failed(3).await;
    assert_eq!(entries[0].header("Sandpost-Original-Msg-Id"), Some("one"));
    assert_eq!((entries[2].header("Sandpost-Original-Rollup"), entries[2].header("Nats-Rollup")), (Some("all"), None));
}

#[tokio::test]
async fn an_error_text_cannot_steer_the_server() {
    let (stage, _host) = Stage::running(&[]).await;
    stage.send_many(2, json!([{"reject": "odd\r\nNats-Msg-Id: same\r\nNats-Expected-Stream: other"}])).await;
    stage.expect_failure(2, "failed", "odd").await;
}

/// The `script` guest, doing as the event's `Cue-alarm` header says.
const ON_ERROR: [&str; 3] = [
    r#"route.main.retry = { attempts = 2, first = "10ms" }"#,
    r#"route.main.on_error = "alarm""#,
    r#"plugin.alarm = { file = "script.wasm", config.name = "alarm" }"#,
];

#[tokio::test]
async fn on_error_is_called_once_with_the_event_and_its_failure_and_the_event_is_kept() {
    let (stage, _host) = Stage::running(&ON_ERROR).await;
    stage.send(json!([{"fail": {"until": 2}}])).await;
    stage.send(json!([{"need": "mending"}])).await;
    stage.settled(Rig::EVENTS).await;

    let alarms: Vec<_> = stage.outputs(2).await.into_iter().filter(|output| output.subject == "out.alarm").collect();
    let [alarm] = &alarms[..] else { panic!("{alarms:?}") };
    let alarm = alarm.data();
    assert_eq!(alarm["text"], r#"[{"need":"mending"}]"#);
    for told in [["Sandpost-Error", "needs mending"], ["Sandpost-Error-Kind", "failed"], ["Sandpost-Attempts", "2"]] {
        assert!(alarm["headers"].as_array().unwrap().contains(&json!(told)), "{alarm}");
    }
    stage.expect_failure(1, "failed", "needs mending").await;
}

#[tokio::test]
async fn an_on_error_handler_that_fails_is_not_retried_and_changes_nothing() {
    let (stage, mut host) = Stage::running(&ON_ERROR).await;
    stage.bus.publish(Message::json("in.a", json!([{"reject": "no"}])).with_header("Cue-alarm", "panic")).await;
    stage.settled(Rig::EVENTS).await;
    host.stop().await;

    assert_eq!(host.lines(&["<called alarm>"]).len(), 1);
    assert_eq!(stage.bus.count(Rig::FAILED).await, 1);
    assert_eq!(stage.expect_failure(1, "failed", "no").await.header("Sandpost-Plugin"), Some("errand"));
}
