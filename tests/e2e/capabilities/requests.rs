//! A plugin's requests to other NATS services.

use async_nats::HeaderMap;
use futures_util::StreamExt;
use futures_util::future::join_all;
use sandpost_tests::{Message, Rig, in_time};
use serde_json::{Value, json};

use crate::stage::{HOUR_MS, MAX_PAYLOAD, Stage, assert_refused};

const GRANT: &str = r#"plugin.errand.allow.request = ["stock.*", "desk"]"#;

/// Asks the core route to run `acts`.
fn ask_the_desk(acts: Value) -> Value {
    json!({"must": {"request": {"to": "desk", "text": acts.to_string(), "timeout_ms": HOUR_MS}}})
}

#[tokio::test]
async fn a_request_carries_headers_and_payload_both_ways_but_no_reserved_header() {
    let (stage, _host) = Stage::running(&[GRANT]).await;
    let mut service = stage.bus.client.subscribe("stock.check").await.unwrap();
    stage.bus.round_trip().await;
    let serve = async {
        let request = in_time("a request", service.next()).await.unwrap();
        let mut headers = HeaderMap::new();
        headers.insert("Nats-Service-Error", "sold out");
        stage.bus.client.publish_with_headers(request.reply.clone().unwrap(), headers, "none".into()).await.unwrap();
        Message::from(request)
    };
    let headers = [["Tag", "blue"], ["Nats-Rollup", "all"], ["Sandpost-Hops", "0"]];
    let act = json!({"request": {"to": "stock.check", "text": "sku-1", "headers": headers, "timeout_ms": HOUR_MS}});
    let (response, request) = tokio::join!(stage.perform(act), serve);

    assert_eq!(response, json!({"headers": [["Nats-Service-Error", "sold out"]], "text": "none"}));
    assert_eq!(
        request,
        Message::new("stock.check", "sku-1").with_header("Sandpost-Hops", "1").with_header("Tag", "blue")
    );
}

#[tokio::test]
async fn nobody_listening_nobody_answering_and_bad_arguments_are_told_apart() {
    let (stage, _host) = Stage::running(&[GRANT]).await;
    let _mute = stage.bus.subscribe("stock.mute").await;
    let cases = [
        (json!({"to": "stock.nobody"}), "unavailable", "stock.nobody"),
        (json!({"to": "stock.mute", "timeout_ms": 50}), "timeout", "stock.mute"),
        (json!({"to": "stock.*"}), "invalid", "wildcard"),
        (json!({"to": "stock.a b"}), "invalid", "stock.a b"),
        (json!({"to": "stock.mute", "padding": MAX_PAYLOAD}), "invalid", "max_payload"),
        (json!({"to": "stock.mute", "headers": [["Tag", "a\r\nb"]]}), "invalid", "Tag"),
    ];
    for (request, kind, words) in cases {
        assert_refused(&stage.perform(json!({"request": request})).await, kind, words);
    }
}

#[tokio::test]
async fn a_request_that_is_not_granted_is_not_sent_and_names_the_line_that_would_grant_it() {
    let (stage, _host) = Stage::running(&[GRANT]).await;
    let overheard = stage.bus.subscribe("stock.>").await;
    let result = stage.perform(json!({"request": {"to": "stock.a.b"}})).await;
    assert_refused(&result, "denied", r#"`allow.request = ["stock.a.b"]` under `[plugin.errand]`"#);
    assert_eq!(overheard.rest(&stage.bus).await, []);
}

#[tokio::test]
async fn a_wildcard_grant_reaches_neither_the_servers_api_nor_buckets_nor_the_hosts_own_subjects() {
    let (stage, _host) = Stage::running(&[r#"plugin.errand.allow.request = [">"]"#]).await;
    stage.bus.publish(Message::new("out.kept", "")).await;
    for subject in ["$JS.API.STREAM.PURGE.OUT", "$KV.seen.key", "_INBOX.someone", "sandpost.shop.work.delay"] {
        assert_refused(&stage.perform(json!({"request": {"to": subject}})).await, "denied", subject);
    }
    assert_eq!(stage.bus.count(Rig::OUTPUTS).await, 1);
}

#[tokio::test]
async fn a_route_that_asks_another_on_its_own_host_does_not_deadlock_even_with_no_memory_to_spare() {
    let stage = Stage::new(&[GRANT, "route.desk.concurrency = 1"]).await;
    let _host = stage.sandpost(&["run", "--guest-memory", "4MiB"]).spawn().ready().await;
    stage.send_many(300, json!([ask_the_desk(json!([]))])).await;
    for report in stage.reports(300).await {
        assert!(report["results"][0]["text"].as_str().unwrap().contains(r#""subject":"desk""#), "{report}");
    }
}

#[tokio::test]
async fn a_route_that_asks_itself_does_not_deadlock() {
    let (stage, _host) = Stage::running(&[GRANT, "route.desk.concurrency = 1"]).await;
    let act = ask_the_desk(json!([ask_the_desk(json!([stage.visit("/innermost")]))]));
    join_all((0..5).map(|_| stage.perform(act.clone()))).await;
    assert_eq!(stage.paths_visited(), ["/innermost"; 5]);
}

#[tokio::test]
async fn a_route_that_asks_itself_does_not_starve_when_two_hosts_share_it() {
    const CALLS: usize = 24;
    let (stage, _host) = Stage::running(&[GRANT, "route.desk.concurrency = 1"]).await;
    let _other = stage.run().await;
    // The server picks a host for each request at random, so some of the ten go to the other host.
    let acts = json!([stage.visit("/hold"), {"repeat": [10, ask_the_desk(json!([stage.visit("/inner")]))]}]);
    let release_once_both_are_full = async {
        stage.mock.wait_for_calls(2).await;
        stage.mock.release();
    };
    tokio::join!(join_all((0..CALLS).map(|_| stage.ask(acts.clone()))), release_once_both_are_full);
    assert_eq!(stage.paths_visited().iter().filter(|path| *path == "/inner").count(), 10 * CALLS);
}
