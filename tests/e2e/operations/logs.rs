//! The log: JSON on request, quiet about good events, brief about repeated errors, and free of secrets.

use sandpost_tests::{Message, Project, Rig, guest};
use serde_json::{Value, json};

use super::DURABLE;
use super::admin::Admin;
use crate::cast::{cast, cued, event};

#[tokio::test]
async fn json_logs_are_one_object_a_line_with_fields_of_their_own() {
    let rig = Rig::new(cast(DURABLE, "h", "")).await;
    let mut host = rig.sandpost(&["run", "--log-format", "json"]).spawn().ready().await;
    rig.bus.publish(cued("in", "h", "reject")).await;
    let failure: Value = serde_json::from_str(&host.wait_for_log(&["event failed"]).await).unwrap();
    assert_eq!(
        json!([failure["level"], failure["route"], failure["plugin"], failure["attempts"]]),
        json!(["ERROR", "in", "h", 1])
    );
    host.stop().await;

    rig.project.set_manifest("name =");
    let broken = rig.sandpost(&["run"]).env("SANDPOST_LOG_FORMAT", "json").output().await.exits(1);
    assert!(!broken.stderr.is_empty());
    for line in host.log().lines().chain(broken.stderr.lines()) {
        let entry: Value = serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
        assert!(["timestamp", "level", "message"].iter().all(|field| entry[field].is_string()), "{line}");
    }
}

#[tokio::test]
async fn events_that_succeed_log_nothing() {
    let rig = Rig::new(Project::new(&format!("name = 'shop'\n{DURABLE}")).with("h", guest("version"))).await;
    let mut host = rig.run().await;
    rig.bus.publish_all((0..500).map(|_| event("in"))).await;
    rig.outputs(500).await;
    host.stop().await;
    assert!(host.lines(&[]).len() < 20, "{}", host.log());
}

#[tokio::test]
async fn repeated_failures_are_logged_a_few_times_and_the_rest_are_counted() {
    let rig = Rig::new(cast(DURABLE, "h=reject", "")).await;
    let mut host = rig.run().await;
    rig.bus.publish_all((0..300).map(|_| event("in"))).await;
    rig.failed(300).await;
    host.stop().await;
    let count = |line: &String| line.rsplit_once("count=").unwrap().1.parse::<usize>().unwrap();
    let left_out: usize = host.lines(&["left out", "failures"]).iter().map(count).sum();
    assert_eq!(host.lines(&["event failed"]).len() + left_out, 300);
    assert!(left_out >= 200, "{left_out}");
}

#[tokio::test]
async fn no_secret_config_or_payload_shows_in_the_fullest_log_or_at_the_admin_address() {
    let config = "[plugin.h.config]\nsecret = '${KEY}'\nplain = 'private-setting'";
    let rig = Rig::new(Project::new(&format!("name = 'shop'\n{DURABLE}{config}")).with("h", guest("errand"))).await;
    let (mut host, admin) = Admin::run(rig.sandpost(&["run"]).env("KEY", "private-key").env("RUST_LOG", "trace")).await;
    for act in ["note", "log", "reject"] {
        rig.bus.publish(Message::json("in", json!([{"note": "private-payload"}, {act: "it is {secret}"}]))).await;
    }
    rig.outputs(2).await;
    rig.failed(1).await;
    let state = admin.get("/state").await.body;
    assert!(state.contains("it is [secret]"), "{state}");
    let shown = [state, admin.get("/metrics").await.body, rig.bus.request(event("$SRV.STATS")).await.text().into()];
    host.stop().await;
    for text in shown.into_iter().chain([host.log()]) {
        assert!(!text.contains("private-"), "{text}");
    }
}
