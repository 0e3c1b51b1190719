//! State in NATS KV buckets, and in memory under `pipe`.

use async_nats::jetstream::stream::Config;
use sandpost_tests::{Message, Rig};
use serde_json::{Value, json};

use crate::stage::{Stage, assert_refused, manifest, project};

const GRANTS: &str = r#"plugin.errand.allow.state = { seen = "write", prices = "read" }"#;

/// Acts on an empty bucket, and what each comes to. Revisions are compared only while it has one key.
fn exercise() -> (Value, Value) {
    let steps = [
        (json!({"get": ["seen", "a.1"]}), json!(null)),
        (json!({"set": ["seen", "a.1", "one"]}), json!(1)),
        (json!({"get": ["seen", "a.1"]}), json!({"value": "one", "revision": 1})),
        (json!({"swap": ["seen", "a.1", "no", null]}), json!(null)),
        (json!({"swap": ["seen", "a.1", "two", 1]}), json!(2)),
        (json!({"swap": ["seen", "a.1", "no", 1]}), json!(null)),
        (json!({"delete": ["seen", "a.1"]}), json!(null)),
        (json!({"get": ["seen", "a.1"]}), json!(null)),
        (json!({"list": ["seen", ""]}), json!([])),
        (json!({"swap": ["seen", "a.1", "again", null]}), json!(4)),
        (json!({"increment": ["seen", "b", 5]}), json!(5)),
        (json!({"increment": ["seen", "b", -7]}), json!(-2)),
        (json!({"increment": ["seen", "a.0", 0]}), json!(0)),
        (json!({"list": ["seen", ""]}), json!(["a.0", "a.1", "b"])),
        (json!({"list": ["seen", "a"]}), json!(["a.0", "a.1"])),
        (json!({"list": ["seen", "a.1"]}), json!(["a.1"])),
        (json!({"delete": ["seen", "absent"]}), json!(null)),
    ];
    let (acts, results): (Vec<_>, Vec<_>) = steps.into_iter().unzip();
    (acts.into(), results.into())
}

#[tokio::test]
async fn every_operation_works_on_a_bucket_that_the_host_creates_and_other_clients_can_read() {
    let (stage, _host) = Stage::running(&[GRANTS]).await;
    let (acts, results) = exercise();
    assert_eq!(stage.ask(acts).await["results"], results);
    let bucket = stage.bus.jetstream.get_key_value("seen").await.unwrap();
    assert_eq!(bucket.get("a.1").await.unwrap().unwrap(), "again");
    assert_eq!(bucket.get("b").await.unwrap().unwrap(), "-2");
}

#[tokio::test]
async fn under_pipe_state_behaves_the_same_with_no_server() {
    let project = project(&manifest(&[GRANTS, "plugin.errand.allow.http = []"]));
    let (acts, results) = exercise();
    assert_eq!(project.pipe(&[Message::json("in.a", acts)]).await.exits(0).messages()[0].data()["results"], results);
}

#[tokio::test]
async fn an_existing_bucket_is_read_with_its_keys_as_they_are() {
    let stage = Stage::new(&[GRANTS]).await;
    // The client's `create_key_value` needs a newer server than the oldest that is supported.
    let config = Config { max_messages_per_subject: 5, allow_rollup: true, ..Config::default() };
    stage.bus.create_stream_with("KV_prices", &["$KV.prices.>"], config).await;
    let bucket = stage.bus.jetstream.get_key_value("prices").await.unwrap();
    for (key, value) in [("EU/sku_1.size=9-b", "old"), ("EU/sku_1.size=9-b", "1999"), ("deleted", ""), ("purged", "")] {
        bucket.put(key, value.into()).await.unwrap();
    }
    bucket.delete("deleted").await.unwrap();
    bucket.purge("purged").await.unwrap();

    let _host = stage.run().await;
    let acts =
        json!([{"get": ["prices", "EU/sku_1.size=9-b"]}, {"get": ["prices", "purged"]}, {"list": ["prices", ""]}]);
    assert_eq!(
        stage.ask(acts).await["results"],
        json!([{"value": "1999", "revision": 2}, null, ["EU/sku_1.size=9-b"]])
    );
}

#[tokio::test]
async fn a_refusal_names_the_line_that_would_grant_it_and_a_read_only_bucket_is_not_created() {
    let (stage, _host) = Stage::running(&[GRANTS]).await;
    for act in [json!({"get": ["other", "k"]}), json!({"list": ["other", ""]})] {
        assert_refused(
            &stage.perform(act).await,
            "denied",
            r#"`allow.state = { other = "read" }` under `[plugin.errand]`"#,
        );
    }
    let writes = json!([
        {"set": ["prices", "k", ""]}, {"delete": ["prices", "k"]},
        {"increment": ["prices", "k", 1]}, {"swap": ["prices", "k", "", null]},
    ]);
    for result in stage.ask(writes).await["results"].as_array().unwrap() {
        assert_refused(result, "denied", r#"allow.state = { prices = "write" }"#);
    }
    assert_refused(&stage.perform(json!({"get": ["prices", "k"]})).await, "unavailable", "prices");
    assert!(stage.bus.jetstream.get_stream("KV_prices").await.is_err());
}

#[tokio::test]
async fn bad_keys_and_values_get_a_clear_error_and_write_nothing() {
    let (stage, _host) = Stage::running(&[GRANTS]).await;
    for key in ["", "a b", "a..b", ".a", "*", ">", "é", "a\r\nPUB out.a 0", &"k".repeat(5_000)] {
        assert_refused(&stage.perform(json!({"set": ["seen", key, ""]})).await, "invalid", "key");
    }
    assert_eq!(stage.bus.count("KV_seen").await, 0);

    stage.ask(json!([{"set": ["seen", "word", "seven"]}, {"set": ["seen", "most", i64::MAX.to_string()]}])).await;
    for key in ["word", "most"] {
        assert_refused(&stage.perform(json!({"increment": ["seen", key, 1]})).await, "invalid", key);
    }
}

#[tokio::test]
async fn increments_from_many_calls_on_two_hosts_all_count() {
    let (stage, _first) = Stage::running(&[GRANTS]).await;
    let _second = stage.run().await;
    stage.send_many(500, json!([{"must": {"increment": ["seen", "count", 1]}}])).await;
    let mut sums: Vec<_> =
        stage.reports(500).await.iter().map(|report| report["results"][0].as_u64().unwrap()).collect();
    sums.sort_unstable();
    assert_eq!(sums, (1..=500).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_retry_sees_earlier_writes_so_a_key_made_of_the_events_id_is_won_once() {
    let (stage, _host) = Stage::running(&[GRANTS, "route.main.retry = { first = '10ms' }"]).await;
    let acts =
        json!([{"swap": ["seen", "{id}", "{attempt}", null]}, {"fail": {"until": 3}}, {"get": ["seen", "{id}"]}]);
    stage.send(acts).await;
    assert_eq!(stage.reports(1).await[0]["results"], json!([null, null, {"value": "1", "revision": 1}]));
    stage.settled(Rig::EVENTS).await;
}

#[tokio::test]
async fn listing_more_than_a_hundred_thousand_keys_is_refused() {
    let (stage, _host) = Stage::running(&[GRANTS]).await;
    let keys = (0..=100_000).map(|n| Message::new(format!("$KV.seen.{}.{n}", n / 2_500), ""));
    stage.bus.publish_all(keys).await;
    assert_refused(&stage.perform(json!({"list": ["seen", ""]})).await, "invalid", "prefix");
    assert_eq!(stage.perform(json!({"list": ["seen", "7."]})).await.as_array().unwrap().len(), 2_500);
}
