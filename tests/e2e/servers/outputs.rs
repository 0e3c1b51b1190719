//! An output that belongs in a stream is never posted unconfirmed, and a refusal is waited out only if it can clear.

use sandpost_tests::{Message, Rig, Signal, until};
use serde_json::{Value, json};

use super::{Watched, post_to};
use crate::stage::{CONSUMER, Stage, WORK};

const EMITS: &str = r#"route.main.emits = ["out.>", "kept.>"]"#;

async fn with_kept(settings: &[&str], mut stream: Value) -> Watched {
    let stage = Stage::new(&[&[EMITS], settings].concat()).await;
    stream["name"] = "KEPT".into();
    stream["subjects"] = json!(["kept.>"]);
    stage.bus.add_stream(stream).await;
    Watched::ready(stage).await
}

#[tokio::test]
async fn outputs_wait_for_a_stream_that_is_deleted_or_narrowed_and_are_stored_when_it_is_back() {
    for is_deleted in [true, false] {
        let watched = with_kept(&[], json!({})).await;
        let bus = &watched.stage.bus;
        if is_deleted {
            bus.api("STREAM.DELETE.KEPT", Value::Null).await;
        } else {
            bus.edit_stream("KEPT", json!({"subjects": ["kept.other"]})).await;
        }
        watched.stage.send(post_to("kept.a")).await;
        watched.says_why("main", "stream `KEPT` no longer captures `kept.>`").await;
        assert_eq!(bus.owed(Rig::EVENTS, CONSUMER).await, Some(1));

        bus.create_stream("NEW", &["kept.a"]).await;
        bus.wait_for("NEW", 1).await;
        watched.stage.settled(Rig::EVENTS).await;
        watched.recovers().await;
    }
}

#[tokio::test]
async fn sighup_accepts_that_an_outputs_stream_is_gone() {
    let mut watched = with_kept(&[], json!({})).await;
    watched.stage.bus.api("STREAM.DELETE.KEPT", Value::Null).await;
    watched.stage.send(post_to("kept.a")).await;
    watched.says_why("main", "SIGHUP").await;

    let mut heard = watched.stage.bus.subscribe("kept.a").await;
    watched.host.signal(Signal::HUP);
    heard.next().await;
    watched.stage.settled(Rig::EVENTS).await;
    watched.recovers().await;
}

#[tokio::test]
async fn a_delayed_message_waits_for_its_stream_too() {
    let watched = with_kept(&[], json!({})).await;
    let bus = &watched.stage.bus;
    bus.api("STREAM.DELETE.KEPT", Value::Null).await;
    watched.stage.send(json!([{"post": {"subject": "kept.a", "delay_ms": 1}}])).await;
    watched.admin.readiness_becomes(503, "no longer captures").await;
    assert_eq!(bus.count(WORK).await, 1);

    bus.create_stream("NEW", &["kept.a"]).await;
    bus.wait_for("NEW", 1).await;
}

#[tokio::test]
async fn a_core_route_fails_an_event_whose_outputs_stream_is_gone() {
    let watched = with_kept(&["route.desk.emits = ['kept.>']"], json!({})).await;
    watched.stage.bus.api("STREAM.DELETE.KEPT", Value::Null).await;
    // The host hears of the deletion a moment later, and until then the stream's silence fails the event.
    let is_withheld = async || {
        let reply = watched.stage.bus.request(Message::json("desk", post_to("kept.a"))).await;
        assert_eq!(reply.header("Nats-Service-Error"), Some("output"));
        !watched.host.lines(&["no longer captures"]).is_empty()
    };
    until("the output to be withheld", is_withheld).await;
}

const NEXT: &str = "route.next = { subject = 'kept.a', handler = 'errand', retry.attempts = 1 }";

#[tokio::test]
async fn an_output_to_a_subject_that_a_durable_route_reads_waits_while_nothing_captures_it() {
    let stage = Stage::new(&[EMITS, NEXT, "nats.provision = false"]).await;
    stage.sandpost(&["provision"]).output().await.exits(0);
    stage.bus.edit_stream(Rig::EVENTS, json!({"subjects": ["in.>"]})).await;
    let watched = Watched::start(stage).await;
    watched.stage.send(post_to("kept.a")).await;
    watched.says_why("main", "route `next` reads `kept.a`, and no stream acknowledges it").await;

    watched.stage.sandpost(&["provision"]).output().await.exits(0);
    // Its payload is no list of acts, so this is how it shows that the second route had it.
    assert_eq!(watched.stage.failed(1).await[0].subject, "sandpost.shop.failed.next");
}

#[tokio::test]
async fn a_stream_with_no_ack_takes_outputs_unconfirmed_unless_a_durable_route_reads_them() {
    let watched = with_kept(&[NEXT], json!({"no_ack": true})).await;
    watched.stage.send(post_to("kept.unread")).await;
    watched.stage.bus.wait_for("KEPT", 1).await;
    watched.stage.send(post_to("kept.a")).await;
    watched.says_why("main", "`no_ack`").await;

    watched.stage.bus.edit_stream("KEPT", json!({"no_ack": false})).await;
    watched.stage.bus.wait_for("KEPT", 2).await;
}

#[tokio::test]
async fn a_full_output_stream_is_reported_until_it_has_room() {
    let by_subject = json!({"max_msgs_per_subject": 2, "discard": "new", "discard_new_per_subject": true});
    for full in [json!({"max_msgs": 2, "discard": "new"}), by_subject] {
        let watched = with_kept(&[], full).await;
        watched.stage.send_many(3, post_to("kept.a")).await;
        watched.says_why("main", "outputs are waiting at stream `KEPT`: the server says: maximum messages").await;
        assert!(watched.admin.get("/metrics").await.body.contains("sandpost_route_up{route=\"main\"} 0"));

        watched.stage.bus.api("STREAM.PURGE.KEPT", Value::Null).await;
        watched.stage.settled(Rig::EVENTS).await;
        watched.recovers().await;
        assert_eq!(watched.stage.bus.count(Rig::FAILED).await, 0);
    }
}

#[tokio::test]
async fn a_full_failed_queue_is_reported_until_it_has_room() {
    let watched = Watched::ready(Stage::new(&[]).await).await;
    watched.stage.cap_stream(Rig::FAILED, 1).await;
    watched.stage.send_many(2, json!([{"reject": "no"}])).await;
    watched.says_why("main", "cannot write to `shop-failed`").await;

    watched.stage.cap_stream(Rig::FAILED, -1).await;
    watched.stage.failed(2).await;
    watched.recovers().await;
}

#[tokio::test]
async fn a_record_goes_in_parts_to_a_stream_that_takes_only_small_messages() {
    let (stage, mut first) = Stage::running(&[]).await;
    first.stop().await;
    stage.bus.edit_stream(Rig::FAILED, json!({"max_msg_size": 8192})).await;
    let _host = stage.run().await;
    let note = "x".repeat(20_000);
    stage.send(json!([{"reject": "no"}, {"note": note}])).await;
    stage.settled(Rig::EVENTS).await;
    assert!(stage.sandpost(&["failed", "show"]).output().await.exits(0).stdout.contains(&note));
}

/// Sends the acts twice, and asserts that the last event fails with these words and leaves the host ready.
async fn fails_for_good(stream: Value, acts: Value, words: &str) {
    let watched = with_kept(&[], stream).await;
    watched.stage.send_many(2, acts).await;
    watched.stage.expect_failure(1, "output", words).await;
    watched.stage.settled(Rig::EVENTS).await;
    assert_eq!(watched.admin.get("/readyz").await.status, 200);
}

#[tokio::test]
async fn a_second_message_for_a_subject_that_is_kept_once_and_for_good_fails_its_event() {
    let unique = json!({"max_msgs_per_subject": 1, "discard": "new", "discard_new_per_subject": true});
    fails_for_good(unique, post_to("kept.a"), "per subject").await;
}

#[tokio::test]
async fn a_message_larger_than_its_whole_stream_fails_its_event() {
    let acts = json!([{"post": {"subject": "kept.a", "size": 5_000}}]);
    fails_for_good(json!({"max_bytes": 4_000, "discard": "new"}), acts, "at most 4000").await;
}

mod since_2_12 {
    use super::*;

    #[tokio::test]
    async fn a_stream_of_counters_fails_the_event() {
        fails_for_good(json!({"allow_msg_counter": true}), post_to("kept.a"), "counter").await;
    }
}
