//! After acks are lost, a key may repeat its latest events in order, but never an old one alone.

use std::time::Duration;

use sandpost_tests::{Host, Message, Mock, Proxy, Rig, in_time};
use serde_json::json;

use crate::stage::{HOUR_MS, Stage};

const ORDERED: &str = "route.main.order_by = 'subject'";
/// Part of the subject of each of the route's acks, in either form, and of no other subject.
const ACK: &str = ".IN.shop-main.";
/// The server delivers an event again this long after its ack was lost.
const ACK_WAIT: Duration = Duration::from_secs(3);

/// `count` events for each key, whose calls show at the mock.
fn events(mock: &Mock, keys: usize, count: usize) -> Vec<Message> {
    let event = |key, number| {
        let url = mock.url(&format!("/{key}/{number}"));
        Message::json(format!("in.{key}"), json!([{"must": {"http": {"to": url, "timeout_ms": HOUR_MS}}}]))
    };
    (1..=count).flat_map(|number| (0..keys).map(move |key| event(key, number))).collect()
}

#[track_caller]
fn assert_called_in_order(mock: &Mock, keys: usize, count: usize) {
    let mut calls_by_key = vec![Vec::<usize>::new(); keys];
    for call in mock.calls() {
        let (key, number) = call.path[1..].split_once('/').unwrap();
        calls_by_key[key.parse::<usize>().unwrap()].push(number.parse().unwrap());
    }
    for calls in calls_by_key {
        let never_skips = calls.windows(2).all(|pair| pair[1] <= pair[0] + 1);
        assert!(never_skips && calls.first() == Some(&1) && calls.last() == Some(&count), "a key's calls: {calls:?}");
    }
}

/// Has a host run five events of one key and lose the first one's ack. Returns once all five have their outputs.
async fn lose_the_first_ack(stage: &Stage, proxy: &Proxy) -> Host {
    let host = stage.project.sandpost(&["run", "--nats", &proxy.nats_url()]).spawn().ready().await;
    // An event on another key takes the host past whatever it sends only at its start.
    stage.send(json!([])).await;
    stage.settled("IN").await;

    proxy.swallow_from(ACK);
    stage.bus.publish_all(events(&stage.mock, 1, 5)).await;
    in_time("an ack to be lost", proxy.swallowing()).await;
    proxy.cut();
    stage.reports(1 + 5).await;
    host
}

#[tokio::test]
async fn an_event_whose_ack_is_lost_is_not_called_alone_after_later_ones() {
    let stage = Stage::new(&[ORDERED]).await;
    stage.set_ack_wait(ACK_WAIT).await;
    let proxy = Proxy::to(stage.server.address()).await;
    let _host = lose_the_first_ack(&stage, &proxy).await;

    stage.settled("IN").await;
    assert_called_in_order(&stage.mock, 1, 5);
}

#[tokio::test]
async fn the_next_lease_holder_does_not_call_an_event_alone_whose_ack_was_lost() {
    let stage = Stage::new(&[ORDERED]).await;
    stage.set_ack_wait(ACK_WAIT).await;
    let proxy = Proxy::to(stage.server.address()).await;
    let mut holder = lose_the_first_ack(&stage, &proxy).await;
    // The last ack may follow its output by a moment. A host that withholds it is right to, so it cannot be awaited.
    stage.linger().await;
    holder.kill();

    let _heir = stage.run().await;
    stage.settled("IN").await;
    assert_called_in_order(&stage.mock, 1, 5);
}

mod since_2_10 {
    use sandpost_tests::Cluster;

    use super::*;
    use crate::stage::{CONSUMER, manifest, project};

    #[tokio::test]
    async fn a_consumers_leader_may_step_down_without_an_old_event_being_called_alone() {
        const KEYS: usize = 20;
        const COUNT: usize = 50;
        let cluster = Cluster::start().await;
        let bus = cluster.bus().await;
        bus.jetstream.create_stream(Cluster::replicated("IN", "in.>")).await.unwrap();
        bus.jetstream.create_stream(Cluster::replicated(Rig::OUTPUTS, "out.>")).await.unwrap();
        let config = json!({"filter_subject": "in.>", "ack_wait": ACK_WAIT.as_nanos() as u64});
        bus.add_consumer("IN", CONSUMER, config).await;
        let mock = Mock::start().await;
        bus.publish_all(events(&mock, KEYS, COUNT)).await;

        let project = project(&manifest(&[ORDERED]).replace("MOCK", &mock.origin()));
        let _host = project.sandpost(&["run", "--nats", &cluster.url()]).spawn().ready().await;
        // Only acks that meet the moment without a leader are lost, so there are several such moments.
        for fifths in 1..=3 {
            mock.wait_for_calls(KEYS * COUNT * fifths / 5).await;
            cluster.depose_consumer_leader("IN", CONSUMER).await;
        }
        bus.wait_until_settled("IN", CONSUMER).await;
        assert_called_in_order(&mock, KEYS, COUNT);
    }
}
