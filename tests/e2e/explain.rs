//! `sandpost explain`: which routes take an event, and why the others do not.

use sandpost_tests::{Output, Project};
use serde_json::{Value, json};

const MANIFEST: &str = r#"
name = "shop"
interceptors = ["timer"]
route.elsewhere = { subject = "billing.>", handler = "ledger" }

[route.orders]
subject = "orders.>"
interceptors = ["auth"]
route.placed = { type = "placed", steps = ["db", ["email", "driver"]] }
route.large = { when = "data.total > 100", handler = "review" }
route.vip = { when = "headers['Tier'] == 'gold: plus'", handler = "concierge" }
route.other = { fallback = true, handler = "audit" }
"#;

async fn explain(arguments: &[&str]) -> Output {
    Project::new(MANIFEST).sandpost(&["explain"]).args(arguments).output().await
}

async fn verdicts(arguments: &[&str]) -> Vec<Value> {
    explain(&[arguments, &["--json"]].concat()).await.exits(0).json_lines()
}

fn matching(verdicts: &[Value]) -> Vec<&str> {
    verdicts
        .iter()
        .filter(|verdict| verdict["matches"] == true)
        .map(|verdict| verdict["route"].as_str().unwrap())
        .collect()
}

fn of<'a>(verdicts: &'a [Value], route: &str) -> &'a Value {
    verdicts.iter().find(|verdict| verdict["route"] == route).unwrap()
}

#[tokio::test]
async fn a_matching_route_shows_its_interceptors_and_steps() {
    let verdicts = verdicts(&["orders.eu", r#"{"type": "placed", "total": 5}"#]).await;
    assert_eq!(matching(&verdicts), ["orders", "orders.placed"]);
    assert_eq!(of(&verdicts, "orders.placed")["interceptors"], json!(["timer", "auth"]));
    assert_eq!(of(&verdicts, "orders.placed")["steps"], json!([["db"], ["email", "driver"]]));
}

#[tokio::test]
async fn every_other_route_says_why_not() {
    let verdicts = verdicts(&["orders.eu", r#"{"type": "lost", "total": 500}"#]).await;
    assert_eq!(matching(&verdicts), ["orders", "orders.large"]);
    let causes =
        [("elsewhere", "billing.>"), ("orders.placed", "lost"), ("orders.vip", "when"), ("orders.other", "fallback")];
    for (route, cause) in causes {
        assert!(of(&verdicts, route)["reason"].as_str().unwrap().contains(cause), "{}", of(&verdicts, route));
    }
}

#[tokio::test]
async fn headers_count_and_the_payload_may_be_left_out() {
    assert_eq!(matching(&verdicts(&["orders.eu"]).await), ["orders", "orders.other"]);
    assert_eq!(
        matching(&verdicts(&["orders.eu", "-H", "A:b", "-H", "Tier:gold: plus"]).await),
        ["orders", "orders.vip"]
    );
}

#[tokio::test]
async fn a_payload_that_is_not_json_is_shown_going_to_the_failed_queue() {
    let output = explain(&["orders.eu", "{oops"]).await.exits(0);
    assert!(output.stdout.contains("failed queue") && output.stdout.contains("not JSON"), "{output:?}");
}

#[tokio::test]
async fn a_wildcard_subject_or_a_header_without_a_colon_is_a_wrong_call() {
    explain(&["orders.*"]).await.exits(2);
    explain(&["orders.eu", "-H", "Tier"]).await.exits(2);
}
