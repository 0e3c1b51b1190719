//! Instances: when they are reused, recycled and given back, and the bound on them all.

use sandpost_tests::{Message, Rig, until};
use serde_json::json;

use crate::stage::{Stage, column};

const MIB: usize = 1 << 20;

#[tokio::test]
async fn a_leaking_instance_is_recycled_before_it_meets_its_limit() {
    let (stage, _host) = Stage::running(&["plugin.errand.memory = '16MiB'", "route.main.concurrency = 1"]).await;
    stage.send_many(100, json!([stage.visit("/"), {"leak": MIB}])).await;
    let reports = stage.reports(100).await;

    assert_eq!(stage.mock.calls().len(), 100, "an event had to be run again");
    let oldest = reports.iter().filter_map(|report| report["instance_calls"].as_u64()).max().unwrap();
    assert!((3..16).contains(&oldest), "{oldest}");
}

#[tokio::test]
async fn an_event_that_exhausts_an_old_instance_runs_again_on_a_fresh_one_as_the_same_attempt() {
    let (stage, _host) = Stage::running(&["plugin.errand.memory = '32MiB'"]).await;
    for (index, leak) in [10 * MIB, 25 * MIB].into_iter().enumerate() {
        stage.send(json!([stage.visit(&format!("/{index}/{{attempt}}")), {"leak": leak}])).await;
        assert_eq!(stage.reports(index + 1).await[index]["instance_calls"], 1);
    }
    assert_eq!(stage.paths_visited(), ["/0/1", "/1/1", "/1/1"]);

    stage.send(json!([{"leak": 32 * MIB}])).await;
    assert_eq!(stage.expect_failure(1, "memory", "memory").await.header("Sandpost-Attempts"), Some("1"));
}

#[tokio::test]
async fn the_bound_on_all_guests_makes_events_wait_and_fails_none() {
    let stage = Stage::new(&["plugin.errand.isolation = 'event'"]).await;
    let _host = stage.sandpost(&["run", "--guest-memory", "64MiB"]).spawn().ready().await;
    stage.send_many(20, json!([{"leak": 10 * MIB}, stage.visit("/hold")])).await;
    stage.mock.wait_for_calls(3).await;

    // Another route still has room for one call, which is also time for more to begin, if they were going to.
    stage.ask(json!([{"leak": 10 * MIB}, {"sleep_ms": 300}])).await;
    assert!(stage.mock.calls().len() <= 64 / 10 + 1, "{} calls at once", stage.mock.calls().len());
    stage.mock.release();
    stage.settled(Rig::EVENTS).await;
    assert_eq!(column(&stage.reports(20).await, "attempt"), [1; 20]);
}

#[tokio::test]
async fn a_plugin_that_hogs_the_bound_leaves_a_small_one_its_warm_instance_and_its_concurrency() {
    let small = [
        "route.desk.handler = 'small'",
        "plugin.small = { file = 'errand.wasm', timeout = '10m', allow.http = ['MOCK'] }",
    ];
    let stage = Stage::new(&small).await;
    let _host = stage.sandpost(&["run", "--guest-memory", "128MiB"]).spawn().ready().await;
    stage.ask(json!([])).await;
    stage.send_many(50, json!([{"leak": 10 * MIB}, stage.visit("/hold/hog")])).await;
    stage.mock.wait_for_calls(3).await;
    stage.linger().await;
    assert_eq!(stage.ask(json!([])).await["instance_calls"], 3);

    for _ in 0..4 {
        stage.bus.send(Message::json("desk", json!([stage.visit("/hold/small")]))).await;
    }
    let overlapping = || stage.paths_visited().iter().filter(|path| *path == "/hold/small").count();
    until("four small calls at once", async || overlapping() == 4).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_instances_of_a_burst_are_given_back() {
    let (stage, host) = Stage::running(&[]).await;
    let resident = || crate::stage::memory_mib(&host, "VmRSS");
    stage.send_many(10, json!([{"leak": 20 * MIB}, stage.visit("/hold")])).await;
    stage.mock.wait_for_calls(10).await;
    let at_the_peak = resident();
    stage.mock.release();
    until("idle instances to go", async || resident() + 150 < at_the_peak).await;
}
