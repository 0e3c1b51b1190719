//! Durable delivery: the main job, streams and consumers, and where a route begins.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{SystemTime, UNIX_EPOCH};

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy, Source};
use sandpost_tests::{Message, Project, Rig, Server, example};
use serde_json::json;

use crate::cast::{calls, cast, cued, event, manifest, seen, sorted};
use crate::gate::{GRANT, Gate};

/// A route named `in`, with more keys.
fn route(keys: &str) -> String {
    format!("[route.in]\nsubject = 'in.a'\nhandler = 'h'\nemits = ['out.*', 'loose']\n{keys}")
}

/// That route, and a stream `IN` that covers it and holds these payloads.
async fn rig_with_stream(keys: &str, history: &[&str]) -> Rig {
    let rig = Rig::new(cast(&route(keys), "h", "")).await;
    rig.bus.create_stream("IN", &["in.>"]).await;
    rig.bus.publish_all(history.iter().map(|text| Message::new("in.a", *text))).await;
    rig
}

/// Publishes one more event, and returns the payloads of all that were handled once the consumer has settled.
async fn handled_after(rig: &Rig, consumer: &str, text: &str) -> Vec<String> {
    rig.bus.publish(Message::new("in.a", text)).await;
    rig.bus.wait_until_settled("IN", consumer).await;
    sorted(rig.outputs(0).await.iter().map(|report| seen(report).text().to_owned()))
}

#[tokio::test]
async fn two_hosts_share_100_000_events_and_give_exactly_as_many_right_outputs() {
    const EVENTS: usize = 100_000;
    let price = "route.price = { subject = 'orders.created', handler = 'price', emits = ['priced.orders'] }";
    let rig = Rig::new(Project::new(&manifest(price, "")).with("price", example("price"))).await;
    rig.bus.create_stream("PRICED", &["priced.>"]).await;
    let (first, second) = (rig.start(), rig.start());
    let mut hosts = [first.ready().await, second.ready().await];

    let order =
        |n| format!(r#"{{"id":"{n}","items":[{{"sku":"a","qty":2,"cents":{n}}},{{"sku":"b","qty":1,"cents":7}}]}}"#);
    rig.bus.publish_all((0..EVENTS).map(|n| Message::new("orders.created", order(n)))).await;
    rig.bus.wait_until_settled(Rig::EVENTS, "shop-price").await;

    let outputs = rig.bus.read("PRICED").await;
    let right: BTreeSet<Vec<u8>> =
        (0..EVENTS).map(|n| format!(r#"{{"id":"{n}","total":{}}}"#, 2 * n + 7).into()).collect();
    assert_eq!(outputs.len(), EVENTS);
    assert!(
        outputs.into_iter().map(|output| output.payload).collect::<BTreeSet<_>>() == right,
        "some totals are wrong"
    );
    for host in &mut hosts {
        host.stop().await;
    }
    let shares = hosts.each_ref().map(|host| host.total("price", "handled"));
    assert!(shares[0] + shares[1] == EVENTS && !shares.contains(&0), "{shares:?}");
}

#[tokio::test]
async fn a_restart_replays_nothing_and_misses_nothing() {
    let rig = rig_with_stream("", &[]).await;
    let mut first = rig.run().await;
    handled_after(&rig, "shop-in", "before").await;
    first.stop().await;
    rig.bus.publish(Message::new("in.a", "between")).await;

    let mut second = rig.run().await;
    assert_eq!(handled_after(&rig, "shop-in", "after").await, ["after", "before", "between"]);
    second.stop().await;
    assert_eq!(second.total("in", "received"), 2);
}

#[tokio::test]
async fn a_new_route_on_a_stream_with_history_asks_for_start() {
    for (start, expected) in [("all", &["new", "old"][..]), ("new", &["new"])] {
        let rig = rig_with_stream("", &["old"]).await;
        let host = rig.start();
        host.wait_for_log(&["route is waiting", "route=in", "start"]).await;
        assert!(!host.is_ready());
        assert_eq!(rig.bus.owed("IN", "shop-in").await, None);

        rig.project.set_manifest(&manifest(&route(&format!("start = '{start}'")), "h"));
        let _host = host.ready().await;
        assert_eq!(handled_after(&rig, "shop-in", "new").await, expected);
    }
}

#[tokio::test]
async fn history_on_other_subjects_needs_no_start() {
    let rig = rig_with_stream("", &[]).await;
    rig.bus.publish(event("in.other")).await;
    let _host = rig.run().await;
    assert_eq!(handled_after(&rig, "shop-in", "new").await, ["new"]);
}

#[tokio::test]
async fn a_work_queue_is_read_from_its_beginning_without_start() {
    let rig = Rig::new(cast(&route(""), "h", "")).await;
    rig.bus
        .create_stream_with("IN", &["in.>"], Config { retention: RetentionPolicy::WorkQueue, ..Config::default() })
        .await;
    rig.bus.publish(Message::new("in.a", "old")).await;
    let _host = rig.run().await;
    assert_eq!(handled_after(&rig, "shop-in", "new").await, ["new", "old"]);
}

#[tokio::test]
async fn a_subject_that_no_stream_covers_goes_into_the_hosts_own() {
    let rig = Rig::new(cast(&route(""), "h", "")).await;
    let host = rig.run().await;
    assert!(!host.lines(&[Rig::EVENTS, "in.a"]).is_empty(), "the host says what it added");
    let config = rig.bus.jetstream.get_stream(Rig::EVENTS).await.unwrap().cached_info().config.clone();
    assert_eq!(config.subjects, ["in.a"]);
    assert_eq!((config.retention, config.discard), (RetentionPolicy::Interest, DiscardPolicy::New));
    assert!(config.max_bytes > 0, "it is capped");
}

#[tokio::test]
async fn a_stream_that_covers_the_subject_is_used_as_it_is() {
    let rig = rig_with_stream("", &[]).await;
    let config = async || rig.bus.jetstream.get_stream("IN").await.unwrap().cached_info().config.clone();
    let before = config().await;
    let _host = rig.run().await;
    assert_eq!(handled_after(&rig, "shop-in", "new").await, ["new"]);
    assert_eq!(config().await, before);
}

#[tokio::test]
async fn partial_cover_is_an_error_that_names_the_stream() {
    let rig = Rig::new(cast("route.in = { subject = 'in.*', handler = 'h' }", "h", "")).await;
    rig.bus.create_stream("HALF", &["in.a"]).await;
    let output = rig.sandpost(&["run"]).output().await.exits(1);
    assert!(output.stderr.contains("HALF") && output.stderr.contains("in.*"), "{output:?}");
}

#[tokio::test]
async fn a_server_without_jetstream_is_an_error_that_names_the_fix() {
    let server = Server::stopped().without_jetstream().started().await;
    let output = cast(&route(""), "h", "").sandpost(&["run"]).on(&server).output().await.exits(1);
    assert!(output.stderr.contains("JetStream") && output.stderr.contains("core"), "{output:?}");
}

#[tokio::test]
async fn a_named_stream_may_be_a_mirror() {
    let rig = rig_with_stream("stream = 'COPY'", &[]).await;
    let mirror = Some(Source { name: "IN".into(), ..Source::default() });
    rig.bus.create_stream_with("COPY", &[], Config { mirror, ..Config::default() }).await;
    let _host = rig.run().await;
    rig.bus.publish(event("in.a")).await;
    rig.outputs(1).await;
    rig.bus.wait_until_settled("COPY", "shop-in").await;
    assert_eq!(rig.bus.owed("IN", "shop-in").await, None);
}

#[tokio::test]
async fn a_renamed_route_keeps_its_place_by_naming_its_consumer() {
    let rig = rig_with_stream("", &[]).await;
    let mut first = rig.run().await;
    handled_after(&rig, "shop-in", "before").await;
    first.stop().await;

    rig.project.set_manifest(&manifest(&route("consumer = 'shop-in'").replace("route.in", "route.renamed"), "h"));
    let _second = rig.run().await;
    assert_eq!(handled_after(&rig, "shop-in", "after").await, ["after", "before"]);
}

#[tokio::test]
async fn a_route_can_take_over_an_existing_consumer() {
    let rig = rig_with_stream("consumer = 'legacy'", &["old"]).await;
    let legacy =
        pull::Config { durable_name: Some("legacy".into()), filter_subject: "in.a".into(), ..Default::default() };
    rig.bus.jetstream.create_consumer_on_stream(legacy, "IN").await.unwrap();
    let _host = rig.run().await;
    assert_eq!(handled_after(&rig, "legacy", "new").await, ["new", "old"]);
}

#[tokio::test]
async fn an_event_has_its_place_its_time_and_one_id_on_every_route() {
    let now_ms = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    let other = "[route.other]\nsubject = 'in.*'\nhandler = 'h'\nemits = ['out.*']";
    let rig = rig_with_stream(other, &[]).await;
    let (_host, began_ms) = (rig.run().await, now_ms());
    rig.bus.publish_all([event("in.a"), event("in.a")]).await;
    let stored_within = began_ms..=now_ms();

    let mut ids = BTreeMap::<u64, BTreeSet<String>>::new();
    for report in rig.outputs(4).await.iter().map(Message::data) {
        assert!(stored_within.contains(&report["timestamp_ms"].as_u64().unwrap()), "{report}");
        ids.entry(report["sequence"].as_u64().unwrap()).or_default().insert(report["id"].to_string());
    }
    assert!(ids[&1].len() == 1 && ids[&2].len() == 1 && ids[&1] != ids[&2], "{ids:?}");
}

#[tokio::test]
async fn an_event_that_is_handled_twice_has_its_outputs_stored_once() {
    let rig = rig_with_stream("start = 'all'", &[]).await;
    rig.bus.publish(cued("in.a", "h", "post out.a out.a out.b")).await;
    for _ in 0..2 {
        let mut host = rig.run().await;
        rig.bus.wait_until_settled("IN", "shop-in").await;
        host.stop().await;
        assert_eq!(calls(&host.log()), ["h"]);
        assert_eq!(rig.bus.count(Rig::OUTPUTS).await, 3);
        rig.bus.delete_consumer("IN", "shop-in").await;
    }
}

#[tokio::test]
async fn an_input_is_acknowledged_only_once_its_output_is_stored() {
    let rig = rig_with_stream("", &[]).await;
    let full = Config { max_messages: 1, discard: DiscardPolicy::New, ..Config::default() };
    let stream = rig.bus.create_stream_with("FULL", &["loose"], full).await;
    rig.bus.publish(Message::new("loose", "filler")).await;
    let (_host, mut tries) = (rig.run().await, rig.bus.subscribe("loose").await);
    rig.bus.publish(cued("in.a", "h", "post loose")).await;
    tries.take(2).await;
    assert_eq!(rig.bus.owed("IN", "shop-in").await, Some(1));

    stream.purge().await.unwrap();
    rig.bus.wait_until_settled("IN", "shop-in").await;
    assert_eq!(rig.bus.read("FULL").await[0].data()["by"], "h");
}

#[tokio::test]
async fn an_output_that_no_stream_captures_goes_by_core_nats() {
    let rig = rig_with_stream("", &[]).await;
    let (_host, subscription) = (rig.run().await, rig.bus.subscribe("loose").await);
    rig.bus.publish(cued("in.a", "h", "post loose")).await;
    rig.bus.wait_until_settled("IN", "shop-in").await;
    assert_eq!(subscription.rest(&rig.bus).await.len(), 1);
}

#[tokio::test]
async fn a_failing_event_is_retried_and_then_kept() {
    let rig = rig_with_stream("retry = { attempts = 3, first = '10ms' }", &[]).await;
    let mut host = rig.run().await;
    rig.bus.publish(Message::json("in.a", json!(7)).with_header("Cue-h", "fail")).await;
    let entry = rig.failed(1).await.remove(0);
    host.stop().await;
    assert_eq!((entry.subject.as_str(), entry.text()), ("sandpost.shop.failed.in", "7"));
    assert_eq!(["Sandpost-Attempts", "Sandpost-Error"].map(|name| entry.header(name)), ["3", "h is down"].map(Some));
    assert_eq!((calls(&host.log()).len(), host.lines(&["event failed"]).len()), (3, 1));
}

#[tokio::test]
async fn a_reply_is_an_error_on_a_durable_route() {
    let rig = rig_with_stream("retry.attempts = 1", &[]).await;
    let _host = rig.run().await;
    rig.bus.publish(cued("in.a", "h", "reply")).await;
    assert_eq!(rig.failed(1).await[0].header("Sandpost-Error-Kind"), Some("output"));
}

#[tokio::test]
async fn concurrency_bounds_the_calls_in_flight() {
    let rig = rig_with_stream(&format!("concurrency = 2\n[plugin.h]\n{GRANT}"), &[]).await;
    let (_host, mut gate) = (rig.run().await, Gate::new(&rig.bus).await);
    rig.bus.publish_all(vec![cued("in.a", "h", "ask gate"); 6]).await;
    for done in [2, 4, 6] {
        let waiting = [gate.arrival().await, gate.arrival().await];
        assert!(gate.is_clear().await, "a third call began");
        for call in waiting {
            gate.release(call).await;
        }
        rig.outputs(done).await;
    }
}
