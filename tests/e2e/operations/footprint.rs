//! A host where address space or memory is scarce.
#![cfg(target_os = "linux")]

use sandpost_tests::{Message, Project, Rig, guest};
use serde_json::json;

use super::{CORE, DURABLE};
use crate::cast::{configs, cued, event};

#[tokio::test]
async fn a_host_with_capped_address_space_serves_and_still_contains_a_greedy_guest() {
    for gibibytes in [2, 4] {
        let manifest =
            format!("name = 'shop'\n{DURABLE}{CORE}[plugin.desk]\nmemory = '64MiB'\n{}", configs("h desk=reply"));
        let rig = Rig::new(Project::new(&manifest).with("h", guest("script")).with("desk", guest("script"))).await;
        let capped = rig.sandpost(&["run"]).after_shell(&format!("ulimit -v {}", gibibytes << 20));
        let mut host = capped.spawn().ready().await;
        host.wait_for_log(&["address space is limited"]).await;
        rig.bus.publish_all(vec![event("in"); 500]).await;
        rig.outputs(500).await;
        let greedy = rig.bus.request(cued("desk", "desk", "allocate")).await;
        assert!(greedy.header("Nats-Service-Error").unwrap().contains("memory"), "{greedy:?}");
        assert_eq!(rig.bus.request(event("desk")).await.data()["by"], "desk");
        host.stop().await;
    }
}

#[tokio::test]
async fn many_waiting_calls_fit_in_capped_address_space() {
    let route = format!("{DURABLE}retry.attempts = 1\n[plugin.h]\ntimeout = '80s'\nallow.request = ['slow']");
    let rig = Rig::new(Project::new(&format!("name = 'shop'\n{route}")).with("h", guest("errand"))).await;
    let host = rig.sandpost(&["run"]).after_shell("ulimit -v 2097152").spawn().ready().await;
    let _unanswered = rig.bus.subscribe("slow").await;
    rig.bus.publish_all(vec![Message::json("in", json!([{"request": {"to": "slow", "timeout_ms": 200}}])); 300]).await;
    rig.bus.wait_until_settled(Rig::EVENTS, "shop-in").await;
    assert_eq!(rig.bus.count(Rig::OUTPUTS).await, 300, "{}", host.log());
}

/// A container's limit is on resident memory, and the host gives its guests half of it.
#[tokio::test]
async fn a_host_stays_within_twice_its_guest_memory_when_guests_leak() {
    let manifest = format!("name = 'shop'\n{DURABLE}retry.first = '10ms'\n[plugin.h]\nmemory = '32MiB'");
    let rig = Rig::new(Project::new(&manifest).with("h", guest("errand"))).await;
    let host = rig.sandpost(&["run", "--guest-memory", "128MiB"]).spawn().ready().await;
    rig.bus.publish_all(vec![Message::json("in", json!([{"leak": 4 << 20}])); 200]).await;
    rig.outputs(200).await;
    let status = std::fs::read_to_string(format!("/proc/{}/status", host.pid())).unwrap();
    let peak_kib: usize =
        status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1).unwrap().parse().unwrap();
    assert!(peak_kib < 256 << 10, "{peak_kib} KiB");
}
