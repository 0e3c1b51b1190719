//! What an earlier release stored, and a plugin built for it, still work.

use sandpost_tests::{Message, Project, Rig, repository};
use serde_json::Value;

use crate::cast::sorted;

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(repository().join("tests/fixtures").join(name)).unwrap()
}

fn values(name: &str) -> Vec<Value> {
    serde_json::Deserializer::from_slice(&fixture(name)).into_iter().map(Result::unwrap).collect()
}

async fn restore(rig: &Rig) {
    let create = async |call: String, body: &Value| {
        let answer = rig.bus.request(Message::json(format!("$JS.API.{call}"), body.clone())).await.data();
        assert!(answer["error"].is_null(), "{answer}");
    };
    let name = |value: &Value| value.as_str().unwrap().to_owned();
    for stream in values("streams.json")[0].as_array().unwrap() {
        create(format!("STREAM.CREATE.{}", name(&stream["name"])), stream).await;
    }
    for consumer in values("consumers.json")[0].as_array().unwrap() {
        let (stream, durable) = (name(&consumer["stream_name"]), name(&consumer["config"]["durable_name"]));
        create(format!("CONSUMER.DURABLE.CREATE.{stream}.{durable}"), consumer).await;
    }
    for line in values("records-v1.jsonl") {
        rig.bus.publish(Message::from_line(&line)).await;
    }
}

#[tokio::test]
async fn every_kind_of_stored_record_opens_whole_and_runs_on_a_plugin_of_its_time() {
    let project = Project::new(&String::from_utf8(fixture("sandpost.toml")).unwrap()).with("h", fixture("echo.wasm"));
    let rig = Rig::new(project).await;
    rig.bus.create_stream("GREETINGS", &["greetings"]).await;
    restore(&rig).await;
    rig.bus.publish(Message::new("plain", r#"[{"note":"owed"}]"#)).await;

    let entries = rig.sandpost(&["failed", "show", "--json"]).output().await.exits(0).json_lines();
    assert_eq!(entries.len(), 2);
    for entry in &entries {
        assert_eq!([&entry["error"], &entry["subject"], &entry["headers"]["Tenant"]], ["no", "plain", "a"]);
        assert!(entry["headers"]["Nats-Msg-Id"].is_string(), "{entry}");
    }
    let _host = rig.run().await;
    rig.sandpost(&["failed", "retry", "--all"]).output().await.exits(0);

    let outputs = rig.bus.wait_for("GREETINGS", 8).await;
    let notes: Vec<_> = outputs.iter().map(|output| output.data()[0]["note"].as_str().unwrap().to_owned()).collect();
    let expected = "delayed failed failed-in-parts held-back held-front owed retry retry-in-parts";
    assert_eq!(sorted(notes.clone()).join(" "), expected);
    assert_eq!(notes.iter().filter(|note| note.starts_with("held")).collect::<Vec<_>>(), ["held-front", "held-back"]);
    assert_eq!(outputs.iter().filter(|output| output.text().contains(&"x".repeat(3700))).count(), 2);
}
