//! `sandpost failed list`, `show`, `retry` and `drop`.

use sandpost_tests::{Host, Message, Output, Rig, guest, module_hash};
use serde_json::{Value, json};

use crate::stage::{Stage, column};

const MENDED: &str = "plugin.errand.config.mended = true";
const OTHER_ROUTE: &str = r#"route.other = { subject = "other", handler = "errand", emits = ["out.>"] }"#;

async fn failed(stage: &Stage, arguments: &[&str]) -> Output {
    stage.sandpost(&["failed"]).args(arguments).output().await
}

async fn list(stage: &Stage, filter: &[&str]) -> Vec<Value> {
    failed(stage, &[&["list", "--json"], filter].concat()).await.exits(0).json_lines()
}

/// Entries with the errors `one`, `two` and `three`, of which the last is on the route `other`.
async fn three_entries() -> (Stage, Host) {
    let (stage, host) = Stage::running(&[OTHER_ROUTE]).await;
    for (index, (subject, reason)) in [("in.a", "one"), ("in.b", "two"), ("other", "three")].into_iter().enumerate() {
        stage
            .bus
            .publish(Message::json(subject, json!([stage.visit(&format!("/{reason}")), {"reject": reason}])))
            .await;
        stage.failed(index + 1).await;
    }
    (stage, host)
}

#[tokio::test]
async fn list_describes_each_entry_and_filters_by_route_id_and_age() {
    let (stage, _host) = three_entries().await;
    let all = list(&stage, &[]).await;
    let described = ["route", "plugin", "subject", "kind", "error", "attempts"].map(|field| all[1][field].clone());
    assert_eq!(json!(described), json!(["main", "errand", "in.b", "failed", "two", 1]));
    assert!(!all[1]["failed_at"].is_null());

    let filters: [(&[&str], &[&str]); 7] = [
        (&[], &["one", "two", "three"]),
        (&["--route", "other"], &["three"]),
        (&["--id", &all[1]["id"].to_string()], &["two"]),
        (&["--id", all[0]["event_id"].as_str().unwrap()], &["one"]),
        (&["--newer-than", "1h", "--route", "main"], &["one", "two"]),
        (&["--older-than", "1h"], &[]),
        (&["--older-than", "1ms"], &["one", "two", "three"]),
    ];
    for (filter, errors) in filters {
        assert_eq!(column(&list(&stage, filter).await, "error"), errors, "{filter:?}");
    }
    let table = failed(&stage, &["list"]).await.exits(0).stdout;
    assert!(table.lines().any(|line| line.contains("other") && line.contains("three")), "{table}");
}

#[tokio::test]
async fn before_any_host_has_run_the_list_is_empty_and_show_finds_nothing() {
    let stage = Stage::new(&[]).await;
    assert_eq!(list(&stage, &[]).await.len(), 0);
    assert!(failed(&stage, &["show", "7"]).await.exits(1).stderr.contains('7'));
}

#[tokio::test]
async fn show_gives_the_error_the_backtrace_the_last_stderr_and_the_modules_hash() {
    let (stage, _host) = Stage::running(&[]).await;
    let acts = json!([{"repeat": [1_000, {"stderr": "early words\n"}]}, {"stderr": "last words"}, {"panic": "oh no"}]);
    stage.bus.publish(Message::json("in.a", acts.clone()).with_header("Tag", "blue")).await;
    stage.failed(1).await;

    let id = list(&stage, &[]).await[0]["id"].to_string();
    let entry = failed(&stage, &["show", &id, "--json"]).await.exits(0).json_lines().remove(0);
    let text = failed(&stage, &["show", &id]).await.exits(0).stdout;
    let hash = module_hash(guest("errand"));
    for (field, words) in [("error", "oh no"), ("backtrace", "lose_nerve"), ("stderr", "last words"), ("module", &hash)]
    {
        assert!(entry[field].as_str().unwrap().contains(words), "{field}: {}", entry[field]);
        assert!(text.contains(words), "no `{words}` in {text}");
    }
    assert_eq!((&entry["data"], &entry["headers"]["Tag"]), (&acts, &json!("blue")));
}

#[tokio::test]
async fn retry_returns_an_event_to_the_route_and_step_that_failed_and_to_nobody_else() {
    let settings = [
        r#"route.main.handler = ["errand", "sibling"]"#,
        r#"route.audit = { subject = "in.>", handler = "audit", emits = ["out.>"] }"#,
        r#"plugin.sibling = { file = "script.wasm", config.name = "sibling" }"#,
        r#"plugin.audit = { file = "script.wasm", config.name = "audit" }"#,
    ];
    let (stage, mut host) = Stage::running(&settings).await;
    let bystander = stage.bus.subscribe("in.>").await;
    stage.send(json!([{"need": "mended"}])).await;
    let entry = stage.expect_failure(1, "failed", "needs mended").await;

    stage.reload(&host, &[&settings[..], &[MENDED]].concat()).await;
    failed(&stage, &["retry", "--route", "main"]).await.exits(0);
    let report = stage.reports(3).await.remove(0);
    assert_eq!((report["id"].as_str(), &report["attempt"]), (entry.header("Sandpost-Event-Id"), &json!(1)));
    stage.settled(Rig::EVENTS).await;
    host.stop().await;
    assert_eq!([host.lines(&["<called sibling>"]).len(), host.lines(&["<called audit>"]).len()], [1, 1]);
    assert_eq!(bystander.rest(&stage.bus).await.len(), 1);
    assert_eq!(stage.bus.count(Rig::FAILED).await, 0);
}

#[tokio::test]
async fn an_event_that_fails_again_after_retry_is_there_again_each_time() {
    let (stage, _host) = three_entries().await;
    for _ in 0..3 {
        let id = list(&stage, &["--route", "other"]).await[0]["id"].clone();
        failed(&stage, &["retry", "--id", &id.to_string()]).await.exits(0);
        stage.records_waiting(0).await;
        let entries = list(&stage, &[]).await;
        assert_eq!(column(&entries, "error"), ["one", "two", "three"]);
        assert_ne!(entries[2]["id"], id);
    }
    assert_eq!(stage.paths_visited(), ["/one", "/two", "/three", "/three", "/three", "/three"]);
}

#[tokio::test]
async fn retry_takes_thousands_with_no_host_running_and_shows_its_progress() {
    let (stage, mut host) = Stage::running(&[]).await;
    stage.send_many(2_500, json!([{"need": "mended"}])).await;
    stage.settled(Rig::EVENTS).await;
    host.stop().await;

    let output = failed(&stage, &["retry", "--all"]).await.exits(0);
    assert!(output.stdout.contains("2500") && output.stderr.contains(" of 2500"), "{output:?}");
    stage.project.set_manifest(&stage.manifest(&[MENDED]));
    let _host = stage.run().await;
    stage.settled(Rig::EVENTS).await;
    assert_eq!([stage.bus.count(Rig::OUTPUTS).await, stage.bus.count(Rig::FAILED).await], [2_500, 0]);
}

#[tokio::test]
async fn retry_and_drop_need_a_filter_and_drop_needs_consent() {
    let (stage, _host) = three_entries().await;
    failed(&stage, &["retry"]).await.exits(2);
    failed(&stage, &["drop", "--yes"]).await.exits(2);
    let unconfirmed = failed(&stage, &["drop", "--all"]).await.exits(1);
    assert!(unconfirmed.stderr.contains("--yes"), "{unconfirmed:?}");
    failed(&stage, &["drop", "--older-than", "1h"]).await.exits(0);
    assert_eq!(stage.bus.count(Rig::FAILED).await, 3);

    failed(&stage, &["drop", "--route", "main", "--yes"]).await.exits(0);
    assert_eq!(column(&list(&stage, &[]).await, "error"), ["three"]);
    failed(&stage, &["drop", "--all", "--yes"]).await.exits(0);
    assert_eq!((stage.bus.count(Rig::FAILED).await, stage.mock.calls().len()), (0, 3));
}
