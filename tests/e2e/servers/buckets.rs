//! Buckets that are mirrors.

use sandpost_tests::Message;
use serde_json::json;

use crate::stage::{Stage, assert_refused};

#[tokio::test]
async fn a_mirrored_bucket_is_read_and_listed_and_refuses_a_write_by_name() {
    let stage = Stage::new(&["plugin.errand.allow.state.copy = 'write'"]).await;
    stage.bus.add_stream(json!({"name": "KV_origin", "subjects": ["$KV.origin.>"], "max_msgs_per_subject": 5})).await;
    stage.bus.add_stream(json!({"name": "KV_copy", "mirror": {"name": "KV_origin"}, "max_msgs_per_subject": 5})).await;
    stage.bus.publish_all([Message::new("$KV.origin.eu.a", "42"), Message::new("$KV.origin.us.a", "7")]).await;
    let deletion = Message::new("$KV.origin.eu.b", "").with_header("KV-Operation", "DEL");
    stage.bus.publish_all([Message::new("$KV.origin.eu.b", "1"), deletion]).await;
    stage.bus.wait_for("KV_copy", 4).await;
    let _host = stage.run().await;

    assert_eq!(stage.perform(json!({"get": ["copy", "eu.a"]})).await, json!({"value": "42", "revision": 1}));
    assert_eq!(stage.perform(json!({"get": ["copy", "eu"]})).await, json!(null));
    assert_eq!(stage.perform(json!({"list": ["copy", "eu."]})).await, json!(["eu.a"]));
    assert_refused(&stage.perform(json!({"set": ["copy", "eu.a", "1"]})).await, "invalid", "mirror");
}
