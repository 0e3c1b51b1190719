//! A core route does not answer requests that are meant for someone else.

use sandpost_tests::{Message, Project};
use serde_json::{Value, json};

use crate::stage::{Stage, manifest};

/// Sends a request that succeeds and one that fails, and returns all that came back by the time the failure is kept.
async fn answers(stage: &Stage) -> Vec<Message> {
    let _host = stage.run().await;
    let answers = stage.bus.subscribe("_INBOX.asker").await;
    for acts in [json!([]), json!([{"reject": "no"}])] {
        stage.bus.client.publish_with_reply("desk", "_INBOX.asker", acts.to_string().into()).await.unwrap();
    }
    stage.expect_failure(1, "failed", "no").await;
    answers.rest(&stage.bus).await
}

#[tokio::test]
async fn with_reply_false_a_route_sends_neither_replies_nor_errors() {
    assert_eq!(answers(&Stage::new(&["route.desk.reply = false", "route.desk.concurrency = 1"]).await).await, []);
}

#[tokio::test]
async fn on_a_captured_subject_a_failure_is_kept_and_not_answered() {
    let stage = Stage::new(&[]).await;
    stage.bus.create_stream("DESK", &["desk"]).await;
    let answers = answers(&stage).await;
    assert!(answers.iter().all(|answer| answer.header("Nats-Service-Error").is_none()), "{answers:?}");
    assert_eq!(answers.iter().filter(|answer| answer.data()["stream"] != Value::Null).count(), 2);
}

#[tokio::test]
async fn reply_has_no_effect_on_a_durable_route() {
    let project = Project::new(&manifest(&["route.main.reply = false", "plugin.errand.allow.http"]));
    let output = project.sandpost(&["check"]).output().await.exits(1);
    assert!(format!("{output:?}").contains("`reply` has no effect on a durable route"), "{output:?}");
}
