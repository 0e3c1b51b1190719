//! Core delivery: queue groups, requests and replies.

use sandpost_tests::{Message, Rig, Server};
use serde_json::Value;

use crate::cast::{cast, cued, event};

const ROUTE: &str = "[route.in]\nsubject = 'in'\ndelivery = 'core'\nemits = ['out.*']";

async fn rig_with(body: &str, handlers: &str) -> Rig {
    Rig::new(cast(&format!("{ROUTE}\n{body}"), handlers, "")).await
}

/// Sends a request whose replies, however many, go to `_answers`.
async fn ask(rig: &Rig, cues: &[(&str, &str)]) {
    let mut headers = async_nats::HeaderMap::new();
    cues.iter().for_each(|(plugin, cue)| headers.append(format!("Cue-{plugin}"), *cue));
    rig.bus.client.publish_with_reply_and_headers("in", "_answers", headers, "".into()).await.unwrap();
}

#[tokio::test]
async fn a_request_sent_the_instant_after_ready_is_answered() {
    let rig = rig_with("handler = 'h'", "h=reply").await;
    for _ in 0..10 {
        let mut host = rig.run().await;
        let report = rig.bus.request(Message::new("in", "now")).await.data();
        assert_eq!((&report["text"], &report["sequence"]), (&Value::from("now"), &Value::Null));
        host.stop().await;
    }
}

#[tokio::test]
async fn hosts_with_one_name_share_core_events() {
    let rig = rig_with("handler = 'h'", "h").await;
    let mut hosts = [rig.run().await, rig.run().await];
    for _ in 0..200 {
        rig.bus.send(event("in")).await;
    }
    rig.outputs(200).await;
    for host in &mut hosts {
        host.stop().await;
        assert!(host.total("in", "handled") > 0);
    }
    assert_eq!(rig.bus.count(Rig::OUTPUTS).await, 200);
}

#[tokio::test]
async fn core_routes_run_on_a_server_without_jetstream() {
    let server = Server::stopped().without_jetstream().started().await;
    let (project, bus) = (cast(&format!("{ROUTE}\nhandler = 'h'"), "h", ""), server.bus().await);
    let _host = project.sandpost(&["run"]).on(&server).spawn().ready().await;
    let mut failures = bus.subscribe("sandpost.shop.failed.in").await;
    assert_eq!(bus.request(cued("in", "h", "reply")).await.data()["by"], "h");
    bus.send(cued("in", "h", "fail")).await;
    assert_eq!(failures.next().await.header("Sandpost-Error"), Some("h is down"));
}

#[tokio::test]
async fn a_failed_request_is_answered_with_the_handlers_reason_but_only_the_kind_of_a_trap() {
    let rig = rig_with("handler = 'h'", "h").await;
    let _host = rig.run().await;
    for (cue, error) in
        [("fail", "h is down"), ("reject", "h says no"), ("panic", "trap"), ("post elsewhere", "output")]
    {
        let answer = rig.bus.request(cued("in", "h", cue)).await;
        assert!(answer.header("Nats-Service-Error").unwrap().contains(error), "{answer:?}");
        assert!(answer.header("Nats-Service-Error-Code").unwrap().parse::<u16>().is_ok(), "{answer:?}");
        assert!(!format!("{answer:?}").contains("nerve"), "a panic's message stays in the host: {answer:?}");
    }
}

#[tokio::test]
async fn a_request_gets_one_reply_and_only_once_every_step_has_succeeded() {
    let rig = rig_with("steps = ['a', 'b']", "a b").await;
    let mut host = rig.run().await;
    let mut answers = rig.bus.subscribe("_answers").await;
    ask(&rig, &[("a", "reply"), ("b", "reject")]).await;
    assert_eq!(answers.next().await.header("Nats-Service-Error"), Some("b says no"));
    ask(&rig, &[("a", "reply"), ("b", "nothing")]).await;
    assert_eq!(answers.next().await.data()["by"], "a");
    ask(&rig, &[("a", "reply"), ("b", "reply")]).await;
    answers.next().await;
    host.stop().await;
    assert_eq!(answers.rest(&rig.bus).await, []);
}

#[tokio::test]
async fn a_reply_that_nobody_waits_for_is_ignored() {
    let rig = rig_with("steps = ['a', 'b']", "a=reply b").await;
    let mut host = rig.run().await;
    rig.bus.send(event("in")).await;
    assert_eq!(rig.outputs(1).await[0].subject, "out.b");
    host.stop().await;
    assert_eq!(rig.bus.count(Rig::FAILED).await, 0);
}
