//! A plugin that spins, sleeps or waits takes only its share.

use sandpost_tests::Message;
use serde_json::{Value, json};

use super::{HEALTHY_ROUTE, assert_healthy};
use crate::stage::{HOUR_MS, Stage};

/// With the stage's timeout, no call that hogs ends before the test does.
const ENDLESS_FUEL: &str = "plugin.errand.fuel = 1_000_000_000_000_000";

async fn start_hogs(stage: &Stage, count: usize, act: Value) {
    stage.send_many(count, json!([{"log": "<hogging>"}, act])).await;
}

#[tokio::test]
async fn waiting_handlers_overlap_even_beside_a_route_with_a_thousand_spinning_events() {
    let waiting = "route.waiting = { subject = 'waiting', handler = 'errand', emits = ['out.>'] }";
    let (stage, host) = Stage::running(&[ENDLESS_FUEL, waiting]).await;
    start_hogs(&stage, 1_000, json!("spin")).await;
    host.wait_for_log(&["<hogging>"]).await;

    stage.bus.publish_all(vec![Message::json("waiting", json!([stage.visit("/hold")])); 300]).await;
    stage.mock.wait_for_calls(200).await;
    stage.mock.release();
    assert_eq!(stage.reports(300).await.len(), 300);
}

#[tokio::test]
async fn beside_guests_that_never_finish_the_host_answers_reloads_and_stops() {
    let in_host_calls = json!({"repeat": [u64::MAX, {"random": 65_536}]});
    for act in [json!("spin"), json!({"sleep_ms": HOUR_MS}), in_host_calls] {
        let stage = Stage::new(&[ENDLESS_FUEL, HEALTHY_ROUTE]).await;
        let mut host = stage.sandpost(&["run", "--grace", "100ms"]).spawn().ready().await;
        // Cheap calls first, so that the host does not expect the plugin to be slow.
        stage.send_many(200, json!([])).await;
        stage.reports(200).await;
        start_hogs(&stage, 300, act).await;
        host.wait_for_log(&["<hogging>"]).await;

        for _ in 0..20 {
            assert_healthy(&stage).await;
        }
        stage.reload(&host, &[ENDLESS_FUEL, HEALTHY_ROUTE, "plugin.errand.config.new = true"]).await;
        assert_eq!(stage.perform(json!("config")).await, json!({"new": true}));
        host.stop().await;
    }
}
