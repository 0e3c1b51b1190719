//! A large record is stored as parts and then a head. Parts whose head never came are swept away.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use sandpost_tests::{Message, Rig, until};
use serde_json::json;

use crate::stage::{CONSUMER, HOUR_MS, Stage, WORK};

const ORDERED: &str = "route.main.order_by = 'subject'";
/// Each stream, and how the subjects of its parts begin.
const STORES: [(&str, &str); 2] = [(WORK, "sandpost.shop.work.parts"), (Rig::FAILED, "sandpost.shop.failed-parts")];
const DUPLICATE_WINDOW: Duration = Duration::from_millis(500);
/// How long a head may yet come: twice the duplicate window, and 15 seconds.
const GRACE: Duration = Duration::from_secs(16);
/// Too large for one record.
const LARGE: usize = 900_000;

/// The subjects of the parts in both streams.
async fn parts(stage: &Stage) -> BTreeSet<String> {
    let mut subjects = BTreeSet::new();
    for (stream, prefix) in STORES {
        let info =
            stage.bus.api(&format!("STREAM.INFO.{stream}"), json!({"subjects_filter": format!("{prefix}.>")})).await;
        subjects.extend(info["state"]["subjects"].as_object().into_iter().flat_map(|counts| counts.keys().cloned()));
    }
    subjects
}

/// Leaves a large record of each kind: a delayed message, a retry, an event parked behind it, and a failed entry.
async fn store_whole_records(stage: &Stage) {
    let padding = json!({"note": "x".repeat(LARGE)});
    let events = [
        Message::json("in.delays", json!([{"post": {"subject": "out.later", "size": LARGE, "delay_ms": HOUR_MS}}])),
        Message::json("in.waits", json!([{"fail": {"until": 2, "after_ms": HOUR_MS}}, padding])),
        Message::json("in.waits", json!([padding])),
        Message::json("in.fails", json!([{"reject": "no"}, padding])),
    ];
    stage.bus.publish_all(events).await;
    stage.bus.wait_until_settled(Rig::EVENTS, CONSUMER).await;
}

#[tokio::test]
async fn parts_without_a_head_are_swept_once_none_can_come_and_parts_with_one_stay() {
    let stage = Stage::new(&[ORDERED]).await;
    stage.sandpost(&["provision"]).output().await.exits(0);
    for (stream, _) in STORES {
        stage.bus.edit_stream(stream, json!({"duplicate_window": DUPLICATE_WINDOW.as_nanos() as u64})).await;
    }
    let host = stage.run().await;
    store_whole_records(&stage).await;
    let with_heads = parts(&stage).await;
    assert_eq!(with_heads.len(), 8, "each of four records has two parts: {with_heads:?}");

    let stored_at = Instant::now();
    let id = "0123456789abcdef".repeat(2);
    let orphans: BTreeSet<_> =
        STORES.iter().flat_map(|(_, prefix)| [0, 1].map(|index| format!("{prefix}.{id}.{index}"))).collect();
    stage.bus.publish_all(orphans.iter().map(|subject| Message::new(subject, "part"))).await;

    // A reload brings on a sweep within two seconds. Without one they are half a minute apart.
    let mut edition = 0;
    let are_swept = async || {
        edition += 1;
        stage.reload(&host, &[ORDERED, &format!("plugin.errand.config.edition = {edition}")]).await;
        stage.perform(json!({"sleep_ms": 2_500})).await;
        let left = parts(&stage).await;
        assert!(left.is_superset(&with_heads), "parts with a head were swept: {left:?}");
        assert!(left.is_superset(&orphans) || stored_at.elapsed() >= GRACE, "swept after {:?}", stored_at.elapsed());
        left.is_disjoint(&orphans)
    };
    until("the parts without a head to be swept", are_swept).await;
}
