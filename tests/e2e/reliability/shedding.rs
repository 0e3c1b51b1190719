//! A core route that cannot keep up.

use sandpost_tests::{Message, until};
use serde_json::json;

use crate::operations::admin::Admin;
use crate::stage::Stage;

#[tokio::test]
async fn a_core_route_that_falls_behind_sheds_says_so_and_accounts_for_every_event() {
    const SENT: usize = 80;
    let (stage, mut host) = Stage::running(&["route.desk.concurrency = 1"]).await;
    let megabyte = Message::json("desk", json!([stage.visit("/hold"), {"note": "x".repeat(1_000_000)}]));
    for _ in 0..SENT {
        stage.bus.send(megabyte.clone()).await;
        stage.bus.round_trip().await;
    }
    host.wait_for_log(&["shed", "route=desk", "dropped="]).await;
    stage.mock.release();
    // The queue holds 64 MiB.
    stage.mock.wait_for_calls(60).await;
    host.stop().await;

    let [received, handled, dropped] = ["received", "handled", "dropped"].map(|figure| host.total("desk", figure));
    assert_eq!((received, handled + dropped), (SENT, SENT));
    assert_eq!(handled, stage.mock.calls().len());
    assert!(dropped > 0);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn small_events_that_wait_do_not_keep_the_large_messages_that_came_with_them() {
    const PAIRS: usize = 200;
    // They wait in the queue, and then inside their calls.
    for concurrency in [1, PAIRS] {
        let concurrency_key = format!("route.desk.concurrency = {concurrency}");
        let stage = Stage::new(&["route.desk.subject = '*.desk'", &concurrency_key]).await;
        let (host, admin) = Admin::run(stage.sandpost(&["run"])).await;
        // This makes the peak start again from the present size.
        std::fs::write(format!("/proc/{}/clear_refs", host.pid()), "5").unwrap();
        let before = crate::stage::memory_mib(&host, "VmHWM");
        for sent in 1..=PAIRS {
            // The route's wildcard hears this subject, and leaves it alone.
            stage.bus.send(Message::new("_large.desk", vec![b'x'; 1_000_000])).await;
            stage.bus.send(Message::json("small.desk", json!([stage.visit("/hold")]))).await;
            stage.bus.round_trip().await;
            stage.mock.wait_for_calls(sent.min(concurrency)).await;
            // The server would disconnect a host that fell 64 MiB behind.
            if sent % 20 == 0 {
                let heard = format!("sandpost_events_received_total{{route=\"desk\"}} {sent}\n");
                until("the host to catch up", async || admin.get("/metrics").await.body.contains(&heard)).await;
            }
        }
        stage.mock.release();
        stage.mock.wait_for_calls(PAIRS).await;
        let growth = crate::stage::memory_mib(&host, "VmHWM") - before;
        assert!(growth < 120, "{growth} MiB with a concurrency of {concurrency}");
    }
}
