//! The sandbox's limits and isolation modes, as one guest meets them.

use sandpost_tests::{Message, Rig};

use crate::cast::{cast, cued, event};
use crate::handmade;

const ROUTE: &str = "route.in = { subject = 'in', handler = 'h', emits = ['out.*'], retry.attempts = 1 }";

async fn rig_with(plugin_keys: &str) -> Rig {
    Rig::new(cast(&format!("{ROUTE}\n[plugin.h]\n{plugin_keys}"), "h", "")).await
}

/// Returns the error of the event that failed.
async fn fails_alone(rig: &Rig, bad: Message, kind: &str) -> String {
    let _host = rig.run().await;
    rig.bus.publish(bad).await;
    let entry = rig.failed(1).await.remove(0);
    assert_eq!(entry.header("Sandpost-Error-Kind"), Some(kind), "{entry:?}");

    rig.bus.publish(event("in")).await;
    assert_eq!((rig.outputs(1).await.len(), rig.failed(1).await.len()), (1, 1));
    entry.header("Sandpost-Error").unwrap().to_owned()
}

async fn fails_alone_in_both_modes(plugin_keys: &str, cue: &str, kind: &str, word: &str) {
    for isolation in ["shared", "event"] {
        let rig = rig_with(&format!("isolation = '{isolation}'\n{plugin_keys}")).await;
        let error = fails_alone(&rig, cued("in", "h", cue), kind).await;
        assert!(error.contains(word), "{error}");
    }
}

#[tokio::test]
async fn a_spinning_guest_runs_out_of_fuel() {
    fails_alone_in_both_modes("fuel = 50_000_000", "spin", "fuel", "fuel").await;
}

#[tokio::test]
async fn a_spinning_guest_with_fuel_to_spare_runs_out_of_time() {
    fails_alone_in_both_modes("fuel = 1_000_000_000_000_000\ntimeout = '1s'", "spin", "timeout", "timeout").await;
}

#[tokio::test]
async fn an_allocating_guest_runs_out_of_memory() {
    fails_alone_in_both_modes("memory = '16MiB'", "allocate", "memory", "memory").await;
}

#[tokio::test]
async fn a_guest_that_overflows_its_stack_traps() {
    fails_alone_in_both_modes("", "recurse", "trap", "stack").await;
}

#[tokio::test]
async fn a_sleeping_guest_runs_out_of_time_by_default() {
    let rig = rig_with("").await;
    rig.project.install("h", handmade::sleeper());
    fails_alone(&rig, Message::new("in", "sleep"), "timeout").await;
}

#[tokio::test]
async fn fuel_and_memory_are_limited_by_default() {
    // On a loaded machine the default timeout could come before the fuel is spent.
    fails_alone(&rig_with("timeout = '80s'").await, cued("in", "h", "spin"), "fuel").await;
    fails_alone(&rig_with("").await, cued("in", "h", "allocate"), "memory").await;
}

#[tokio::test]
async fn an_instance_serves_event_after_event_unless_isolation_is_by_event() {
    for (plugin_keys, expected) in [("", [1, 2, 3]), ("isolation = 'event'", [1, 1, 1])] {
        let rig = rig_with(plugin_keys).await;
        let _host = rig.run().await;
        for (before, count) in expected.into_iter().enumerate() {
            rig.bus.publish(event("in")).await;
            assert_eq!(rig.outputs(before + 1).await[before].data()["instance_reports"], count);
        }
    }
}

#[tokio::test]
async fn fuel_is_given_afresh_to_each_call() {
    let project = cast(&format!("{ROUTE}\n[plugin.h]\nfuel = 1_000_000"), "h", "");
    assert_eq!(project.pipe(&vec![event("in"); 1_000]).await.exits(0).messages().len(), 1_000);
}
