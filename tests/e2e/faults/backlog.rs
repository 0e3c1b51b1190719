//! Backlogs that are larger than the host may hold.

use sandpost_tests::{Bus, Message, Rig, eventually};
use serde_json::json;

use super::scaled;
use crate::stage::{Stage, column};

/// Waits for `count` outputs, however long they keep coming.
async fn outputs_reach(bus: &Bus, count: usize) {
    let mut seen = 0;
    while seen < count {
        seen = eventually("more outputs", async || Some(bus.count(Rig::OUTPUTS).await).filter(|now| *now > seen)).await;
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_backlog_of_megabyte_events_drains_with_the_host_under_300_mib() {
    let count = scaled(400, 2_000);
    let stage = Stage::new(&["route.main.start = 'all'", "route.main.handler = 'flaky'"]).await;
    stage.project.install("flaky", sandpost_tests::guest("flaky"));
    stage.bus.create_stream("IN", &["in.>"]).await;
    let event = Message::json("in.a", json!({"number": 0, "fate": "Passes", "padding": "x".repeat(1_000_000)}));
    for _ in 0..count {
        stage.bus.publish(event.clone()).await;
    }

    let host = stage.run().await;
    outputs_reach(&stage.bus, count).await;
    stage.settled("IN").await;
    let peak = crate::stage::memory_mib(&host, "VmHWM");
    println!("peak: {peak} MiB");
    assert!(peak < 300, "{peak} MiB");
}

#[tokio::test]
async fn a_key_in_backoff_holds_up_no_other_however_many_events_wait_behind_it() {
    let behind = scaled(3_000, 100_000);
    let settings =
        ["route.main.order_by = 'subject'", "route.main.retry = { attempts = 100000, first = '100ms', max = '100ms' }"];
    let (stage, host) = Stage::running(&settings).await;
    stage.send(json!([{"need": "mended"}])).await;
    stage.send_many(behind, json!([])).await;
    stage.bus.publish(Message::new("in.other", "[]")).await;
    assert_eq!(column(&stage.reports(1).await, "subject"), ["in.other"]);

    stage.reload(&host, &[&settings[..], &["plugin.errand.config.mended = true"]].concat()).await;
    outputs_reach(&stage.bus, behind + 2).await;
    let sequences = column(&stage.reports(behind + 2).await[1..], "sequence");
    assert!(sequences.iter().eq(&(1..=behind + 1).map(|sequence| json!(sequence)).collect::<Vec<_>>()), "out of order");
}
