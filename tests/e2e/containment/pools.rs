//! What plugins draw from one supply: wasmtime's pool and the host's open files. One that wants it all only waits.

use futures_util::StreamExt;
use sandpost_tests::{Message, Rig};
use serde_json::json;

use crate::handmade;
use crate::stage::{HOUR_MS, Stage};

/// The core route gets a plugin of its own, which needs a new instance for each call.
const NEIGHBOUR: [&str; 2] = [
    "route.desk.handler = 'neighbour'",
    "plugin.neighbour = { file = 'errand.wasm', isolation = 'event', timeout = '10m', allow.http = ['MOCK'] }",
];

/// Each of `routes` runs `events` events through a module that declares `more`, and waits for an answer in each call.
async fn assert_hog_only_waits(more: &str, routes: usize, events: usize) {
    let route =
        |n| format!("route.hog{n} = {{ subject = 'hog', handler = 'hog', emits = ['out.*'], retry.attempts = 1 }}");
    let hog_routes = (0..routes).map(route).collect::<Vec<_>>().join("\n");
    let hog = "plugin.hog = { timeout = '10m', allow.request = ['slow'] }";
    let stage = Stage::new(&[NEIGHBOUR[0], NEIGHBOUR[1], hog, &hog_routes]).await;
    stage.project.install("hog", handmade::asker(more));
    let _host = stage.run().await;
    let mut questions = stage.bus.client.subscribe("slow").await.unwrap();
    stage.bus.publish_all(vec![Message::new("hog", ""); events]).await;

    // The hog begins calls for as long as these take, and finishes none.
    for _ in 0..500 {
        stage.ask(json!([])).await;
    }
    assert_eq!(stage.bus.count(Rig::FAILED).await, 0);
    let answering = async {
        while let Some(question) = questions.next().await {
            stage.bus.client.publish(question.reply.unwrap(), "".into()).await.unwrap();
        }
    };
    tokio::select! {
        _ = stage.outputs(routes * events) => {}
        () = answering => panic!("the subscription ended"),
    }
}

#[tokio::test]
async fn a_module_with_the_most_tables_fails_no_event() {
    assert_hog_only_waits(&"(table 1 funcref)".repeat(15), 3, 256).await;
}

#[tokio::test]
async fn a_module_with_the_most_memories_fails_no_event() {
    assert_hog_only_waits(&"(memory 1)".repeat(3), 3, 256).await;
}

#[tokio::test]
async fn a_module_with_the_most_memories_and_a_gc_heap_fails_no_event() {
    assert_hog_only_waits(&("(memory 1)".repeat(3) + "(table 1 externref)"), 3, 256).await;
}

#[tokio::test]
async fn hundreds_of_routes_that_each_go_past_the_budget_fail_no_event() {
    assert_hog_only_waits(&"(table 1 funcref)".repeat(15), 300, 2).await;
}

#[tokio::test]
async fn a_plugin_that_wants_more_connections_than_there_are_files_fails_no_call() {
    for import in ["http", "fetch"] {
        let stage = Stage::new(&NEIGHBOUR).await;
        let _host = stage.sandpost(&["run"]).after_shell("ulimit -n 128").spawn().ready().await;
        let held = json!({"must": {import: {"to": stage.mock.url("/hold"), "timeout_ms": HOUR_MS}}});
        stage.send_many(200, json!([held])).await;
        stage.mock.wait_for_calls(16).await;

        for _ in 0..200 {
            stage.ask(json!([stage.visit("/")])).await;
        }
        assert_eq!(stage.bus.count(Rig::FAILED).await, 0);
        assert_eq!(stage.paths_visited().iter().filter(|path| *path == "/hold").count(), 16);
        stage.mock.release();
        stage.reports(200).await;
    }
}

#[tokio::test]
async fn a_low_soft_limit_on_files_does_not_bound_calls() {
    let stage = Stage::new(&[]).await;
    let _host = stage.sandpost(&["run"]).after_shell("ulimit -S -n 64").spawn().ready().await;
    stage.send_many(100, json!([stage.visit("/hold")])).await;
    stage.mock.wait_for_calls(100).await;
}
