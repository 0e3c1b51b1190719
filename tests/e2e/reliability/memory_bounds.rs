//! What waits in a host, or on its way to one, stays within the bounds in `docs/limits.md`.
#![cfg(target_os = "linux")]

use std::time::Duration;

use futures_util::StreamExt;
use sandpost_tests::{Message, Rig, in_time, until};
use serde_json::json;

use crate::cast::cast;
use crate::stage::{CONSUMER, HOUR_MS, Stage, memory_mib};

#[tokio::test]
async fn calls_that_have_begun_wait_for_room_for_their_outputs_at_no_cost_to_their_timeout() {
    // Each posts a megabyte. 32 MiB is 34 of those, and each core may have been making one more.
    let most_finished = 36 + std::thread::available_parallelism().unwrap().get();
    let calls = most_finished + 16;
    let stage = Stage::new(&["plugin.errand.timeout = '6s'"]).await;
    let host = stage.sandpost(&["run"]).env("RUST_LOG", "debug").spawn().ready().await;
    stage.cap_stream(Rig::OUTPUTS, 1).await;
    stage.bus.publish(Message::new("out.filler", "")).await;
    stage.send_many(calls, json!([stage.visit("/hold"), {"post": {"subject": "out.large", "size": 1_000_000}}])).await;
    stage.mock.wait_for_calls(calls).await;

    stage.mock.release();
    // Once this later call has run out of time, so would all of those have.
    let overdue = stage.bus.request(Message::json("desk", json!([{"sleep_ms": HOUR_MS}]))).await;
    assert!(overdue.header("Nats-Service-Error").is_some(), "{overdue:?}");
    let returned = ["called `handle`", "route=main"];
    host.wait_for_log(&returned).await;
    let finished = host.lines(&returned).len();
    assert!(finished <= most_finished, "{finished} of {calls} calls have handed over a megabyte each");

    stage.cap_stream(Rig::OUTPUTS, -1).await;
    stage.settled(Rig::EVENTS).await;
    assert_eq!(stage.bus.count(Rig::FAILED).await, 0, "calls have timed out");
    assert_eq!(stage.bus.count(Rig::OUTPUTS).await, 1 + 2 * calls);
    assert_eq!(stage.mock.calls().len(), calls, "an event had to be run again");
}

#[tokio::test]
async fn events_behind_a_slow_key_are_counted_at_their_parsed_size() {
    const EVENTS: usize = 800;
    let manifest = "[route.main]
        subject = 'in'
        handler = 'h'
        emits = ['out.*']
        order_by = 'data.key'
        when = 'size(data.items) > 0'
        [plugin.h]
        allow.request = ['slow']
        timeout = '10m'";
    let rig = Rig::new(cast(manifest, "h=nothing", "")).await;
    let mut dependency = rig.bus.client.subscribe("slow").await.unwrap();
    let host = rig.run().await;
    let before = memory_mib(&host, "VmHWM");

    // Each is 8 KB as text, and tens of times that once parsed.
    let event = Message::json("in", json!({"key": 1, "items": vec![json!({"q": 1}); 1_000]}));
    let slow = event.clone().with_header("Cue-h", "ask slow");
    rig.bus.publish_all([slow].into_iter().chain(vec![event; EVENTS - 1])).await;
    let request = in_time("a request", dependency.next()).await.unwrap();
    // The key stays slow until the host has stopped taking events, for lack of either events or room.
    let events = rig.bus.jetstream.get_stream(Rig::EVENTS).await.unwrap();
    let mut looks = tokio::time::interval(Duration::from_secs(1));
    let mut delivered = 0;
    let has_stopped = async || {
        looks.tick().await;
        let now = events.consumer_info(CONSUMER).await.unwrap().delivered.stream_sequence;
        std::mem::replace(&mut delivered, now) == now
    };
    until("the host to stop taking events", has_stopped).await;
    rig.bus.client.publish(request.reply.unwrap(), "".into()).await.unwrap();

    rig.bus.wait_until_settled(Rig::EVENTS, CONSUMER).await;
    assert_eq!(rig.bus.count(Rig::FAILED).await, 0);
    let growth = memory_mib(&host, "VmHWM") - before;
    println!("grew by {growth} MiB");
    assert!(growth < 96, "grew by {growth} MiB");
}

mod since_2_10 {
    use sandpost_tests::Signal;

    use super::*;

    #[tokio::test]
    async fn large_events_on_many_routes_do_not_overrun_what_the_server_buffers_for_a_host() {
        const ROUTES: usize = 32;
        let route = |n| format!("route.r{n} = {{ subject = 'in', handler = 'h' }}\n");
        let rig = Rig::new(cast(&(0..ROUTES).map(route).collect::<String>(), "h=nothing", "")).await;
        let mut host = rig.run().await;
        let consumers: Vec<_> = (0..ROUTES).map(|n| format!("shop-r{n}")).collect();
        let all_settle = async || {
            for consumer in &consumers {
                rig.bus.wait_until_settled(Rig::EVENTS, consumer).await;
            }
        };
        // Every route is pulling once it has had an event.
        rig.bus.publish(Message::new("in", "")).await;
        all_settle().await;

        // A host that reads nothing for a moment leaves the server holding all that its open pulls ask for.
        host.signal(Signal::STOP);
        rig.bus.publish_all(vec![Message::new("in", vec![b'x'; 1_000_000]); 4]).await;
        let events = rig.bus.jetstream.get_stream(Rig::EVENTS).await.unwrap();
        for consumer in &consumers {
            let is_served = async || {
                let info = events.consumer_info(consumer).await.unwrap();
                info.num_waiting == 0 || info.delivered.stream_sequence == 5
            };
            until("the open pulls to be served", is_served).await;
        }
        host.signal(Signal::CONT);

        all_settle().await;
        assert_eq!(rig.server.log().matches("Slow Consumer").count(), 0, "slow consumers");
        assert_eq!(rig.bus.count(Rig::FAILED).await, 0);
    }
}
