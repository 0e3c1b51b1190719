//! Outputs are confirmed in batches, and one that is refused costs the others nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use async_nats::jetstream::stream::{Config, DiscardPolicy};
use futures_util::StreamExt;
use sandpost_tests::{Message, Rig, Server, guest, in_time, until};

use crate::cast::{cast, cued, event, manifest, seen, sorted};

const ROUTE: &str = "[route.in]\nsubject = 'in.*'\nhandler = 'h'\nemits = ['kept.*']";
const EVENTS: usize = 600;
const KEYS: usize = 7;
const REFUSED_EVERY: usize = 50;
const ACCEPTED: usize = EVENTS - EVENTS / REFUSED_EVERY;
const MOST_BYTES: usize = 1_000;

/// A route whose handler reports each event to `kept.a`, in the stream `KEPT`. Events wait for it in `IN`.
async fn rig(server: Server, keys: &str, kept: Config) -> Rig {
    let route = format!("{ROUTE}\nstart = 'all'\nretry.attempts = 1\n{keys}");
    let rig = Rig::on(server, cast(&route, "h", "")).await;
    rig.bus.create_stream("IN", &["in.*"]).await;
    rig.bus.create_stream_with("KEPT", &["kept.*"], kept).await;
    rig
}

fn numbered(number: usize) -> Message {
    Message { payload: number.to_string().into(), ..cued(&format!("in.{}", number % KEYS), "h", "post kept.a") }
}

fn oversized(number: usize) -> Message {
    numbered(number).with_header("Padding", &"x".repeat(MOST_BYTES))
}

fn small_only() -> Config {
    Config { max_message_size: MOST_BYTES as i32, ..Config::default() }
}

async fn denying() -> Server {
    let user = "{ user: shop, password: open, permissions: { publish: { deny: \"kept.denied\" } } }";
    Server::stopped().config(&format!("no_auth_user: shop\nauthorization {{ users: [{user}] }}")).started().await
}

fn denied(number: usize) -> Message {
    Message { headers: cued("", "h", "post kept.denied").headers, ..numbered(number) }
}

fn number(event: &Message) -> usize {
    event.text().parse().unwrap()
}

/// The numbers of the events whose reports are in `KEPT`, as they were stored.
async fn kept(rig: &Rig) -> Vec<usize> {
    rig.bus.read("KEPT").await.iter().map(|report| number(&seen(report))).collect()
}

fn is_refused(number: &usize) -> bool {
    number.is_multiple_of(REFUSED_EVERY)
}

fn some_refused(refused: fn(usize) -> Message) -> impl Iterator<Item = Message> {
    (0..EVENTS).map(move |number| if is_refused(&number) { refused(number) } else { numbered(number) })
}

fn accepted() -> Vec<usize> {
    (0..EVENTS).filter(|number| !is_refused(number)).collect()
}

/// Has some events among many refused, and checks that only they fail. Returns what a subscriber heard of the others.
async fn only_the_refused_fail(rig: &Rig, refused: fn(usize) -> Message) -> Vec<Message> {
    rig.bus.publish_all(some_refused(refused)).await;
    let (overheard, mut host) = (rig.bus.subscribe("kept.a").await, rig.run().await);
    rig.bus.wait_until_settled("IN", "shop-in").await;
    host.stop().await;

    let failed = rig.bus.read(Rig::FAILED).await;
    assert_eq!(sorted(failed.iter().map(number)), Vec::from_iter((0..EVENTS).filter(is_refused)));
    for entry in &failed {
        let event = refused(number(entry));
        assert!(event.headers.iter().all(|header| entry.headers.contains(header)), "{entry:?}");
        let told = ["Sandpost-Subject", "Sandpost-Plugin", "Sandpost-Error-Kind"].map(|name| entry.header(name));
        assert_eq!(told, [&event.subject, "h", "output"].map(Some));
    }
    assert_eq!(host.total("in", "handled"), EVENTS);

    let mut heard = overheard.rest(&rig.bus).await;
    heard.retain(|report| !is_refused(&number(&seen(report))));
    // A report counts its instance's calls, so a second call would have made a different one.
    assert_eq!(BTreeSet::from_iter(heard.iter().map(|report| &report.payload)).len(), ACCEPTED);
    heard
}

#[tokio::test]
async fn outputs_that_go_together_share_a_reply_subject() {
    let rig = rig(Server::start().await, "", Config::default()).await;
    let overheard = rig.bus.client.subscribe("kept.*").await.unwrap();
    rig.bus.publish(cued("in.a", "h", "post kept.a kept.b kept.a")).await;
    let _host = rig.run().await;
    let replies: BTreeSet<_> =
        in_time("three outputs", overheard.take(3).map(|output| output.reply.unwrap().into_string()).collect()).await;
    rig.bus.wait_until_settled("IN", "shop-in").await;
    assert_eq!((replies.len(), rig.bus.count("KEPT").await), (1, 3));
}

#[tokio::test]
async fn an_output_that_the_stream_refuses_fails_only_its_own_event() {
    let rig = rig(Server::start().await, "", small_only()).await;
    only_the_refused_fail(&rig, oversized).await;
    assert_eq!(sorted(kept(&rig).await), accepted());
}

#[tokio::test]
async fn an_output_that_the_server_denies_fails_only_its_own_event() {
    let rig = rig(denying().await, "", Config::default()).await;
    only_the_refused_fail(&rig, denied).await;
    assert_eq!(sorted(kept(&rig).await), accepted());
}

#[tokio::test]
async fn outputs_that_no_stream_captures_are_heard_once_beside_one_that_is_denied() {
    let rig = rig(denying().await, "", Config::default()).await;
    rig.bus.jetstream.delete_stream("KEPT").await.unwrap();
    assert_eq!(only_the_refused_fail(&rig, denied).await.len(), ACCEPTED);
}

#[tokio::test]
async fn an_ordered_route_keeps_its_order_around_a_refused_output() {
    let rig = rig(Server::start().await, "order_by = 'tokens[1]'", small_only()).await;
    only_the_refused_fail(&rig, oversized).await;
    let by_key = |mut numbers: Vec<usize>| {
        numbers.sort_by_key(|number| number % KEYS);
        numbers
    };
    assert_eq!(by_key(kept(&rig).await), by_key(accepted()));
}

#[tokio::test]
async fn a_stream_that_soon_forgets_ids_is_never_sent_an_output_that_it_has_accepted() {
    let forgetful = Config { duplicate_window: Duration::from_millis(100), ..small_only() };
    let heard = only_the_refused_fail(&rig(Server::start().await, "", forgetful).await, oversized).await;
    assert_eq!(heard.len(), ACCEPTED);
}

#[tokio::test]
async fn when_a_stream_fills_up_exactly_the_events_that_it_took_are_acknowledged() {
    const ROOM: usize = EVENTS - 37;
    let limited = Config { max_messages: ROOM as i64, discard: DiscardPolicy::New, ..Config::default() };
    let rig = rig(Server::start().await, "", limited).await;
    rig.bus.publish_all((0..EVENTS).map(numbered)).await;
    let host = rig.run().await;
    host.wait_for_log(&["outputs are waiting", "KEPT"]).await;
    until("the rest to be owed", async || rig.bus.owed("IN", "shop-in").await == Some(EVENTS - ROOM)).await;

    let stream = rig.bus.jetstream.get_stream("KEPT").await.unwrap();
    rig.bus.jetstream.update_stream(Config { max_messages: -1, ..stream.cached_info().config.clone() }).await.unwrap();
    rig.bus.wait_until_settled("IN", "shop-in").await;
    assert_eq!(sorted(kept(&rig).await), Vec::from_iter(0..EVENTS));
}

#[tokio::test]
async fn what_a_route_stored_before_it_became_core_has_no_ids_and_is_still_stored_once() {
    let rig = rig(Server::start().await, "", small_only()).await;
    rig.sandpost(&["provision"]).output().await.exits(0);
    rig.project.set_manifest(&manifest(&format!("{ROUTE}\ndelivery = 'core'"), "h"));
    rig.bus.publish_all(some_refused(oversized)).await;
    let mut host = rig.run().await;
    rig.failed(EVENTS - ACCEPTED).await;
    rig.bus.wait_for("KEPT", ACCEPTED).await;
    host.stop().await;
    assert_eq!(sorted(kept(&rig).await), accepted());
}

#[tokio::test]
async fn retries_go_on_while_new_events_wait_for_a_full_stream() {
    let full = Config { max_messages: 1, discard: DiscardPolicy::New, ..Config::default() };
    let rig = rig(Server::start().await, "", full).await;
    let keys = "emits = ['kept.*', 'out.*']\nstart = 'all'\nretry = { attempts = 10000, first = '50ms', max = '50ms' }";
    let route = format!("[route.in]\nsubject = 'in.*'\nsteps = ['h', 'g']\n{keys}");
    rig.project.install("g", guest("script"));
    rig.project.set_manifest(&manifest(&route, "h=fail g=nothing"));
    rig.bus.publish(event("in.retried")).await;
    let _host = rig.run().await;
    rig.bus.wait_until_settled("IN", "shop-in").await;

    rig.bus.publish_all((0..6_000).map(numbered)).await;
    let pending = async || rig.bus.jetstream.get_stream("IN").await.unwrap().consumer_info("shop-in").await.unwrap();
    until("the route to hold all that it will", async || pending().await.num_ack_pending >= 1_500).await;
    rig.project.set_manifest(&manifest(&route, "h g=nothing"));
    assert_eq!(seen(&rig.outputs(1).await[0]).subject, "in.retried");
}

/// Older servers queue without limit.
mod since_2_11 {
    use super::*;

    #[tokio::test]
    async fn a_burst_of_outputs_is_stored_once_even_if_it_floods_the_stream() {
        let server = Server::stopped().config("jetstream { max_buffered_msgs: 50 }").started().await;
        let rig = rig(server, "", Config::default()).await;
        rig.bus.publish_all(vec![cued("in.a", "h", &format!("post{}", " kept.a".repeat(1_000))); 5]).await;
        let host = rig.run().await;
        rig.bus.wait_until_settled("IN", "shop-in").await;
        assert_eq!(rig.bus.count("KEPT").await, 5_000);
        assert_eq!(host.lines(&["no answer came in time"]), [""; 0]);
        assert!(rig.server.log().contains("excessive stream ingest rate"), "the stream was never flooded");
    }
}
