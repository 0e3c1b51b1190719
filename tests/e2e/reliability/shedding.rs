//! A core route that cannot keep up.

use sandpost_tests::Message;
use serde_json::json;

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
