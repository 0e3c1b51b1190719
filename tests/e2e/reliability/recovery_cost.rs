//! Looking for lost deliveries costs what was in flight, however many finished events lie above the ack floor.

use std::time::Duration;

use async_nats::jetstream::AckKind;
use async_nats::jetstream::consumer::PullConsumer;
use futures_util::StreamExt;
use sandpost_tests::{Proxy, until};
use serde_json::json;
use tokio::task::JoinSet;

use crate::stage::{CONSUMER, Stage, desk_answers};

const FINISHED: usize = 500;

/// Plays another host, which has the first event on its second delivery and keeps it alive until the result is
/// dropped. The ack floor stays below that event.
async fn hold_the_first_event(stage: &Stage, stream: &str) -> JoinSet<()> {
    stage.sandpost(&["provision"]).output().await.exits(0);
    stage.send(json!([])).await;
    let consumer: PullConsumer = stage.bus.jetstream.get_consumer_from_stream(CONSUMER, stream).await.unwrap();
    let pull = async || consumer.batch().max_messages(1).messages().await.unwrap().next().await.unwrap().unwrap();
    pull().await.ack_with(AckKind::Nak(None)).await.unwrap();
    let event = pull().await;
    let mut other_host = JoinSet::new();
    other_host.spawn(async move {
        let mut keep_alives = tokio::time::interval(Duration::from_secs(1));
        loop {
            keep_alives.tick().await;
            event.ack_with(AckKind::Progress).await.unwrap();
        }
    });
    other_host
}

async fn finish_a_backlog(stage: &Stage, stream: &str) {
    stage.send_many(FINISHED, json!([])).await;
    stage.outputs(FINISHED).await;
    until("only the first event to be owed", async || stage.bus.owed(stream, CONSUMER).await == Some(1)).await;
}

#[tokio::test]
async fn repeated_disconnects_do_not_make_the_host_read_the_events_that_it_has_finished() {
    let stage = Stage::new(&[]).await;
    stage.bus.create_stream("IN", &["in.>"]).await;
    let _other_host = hold_the_first_event(&stage, "IN").await;
    let proxy = Proxy::to(stage.server.address()).await;
    let _host = stage.project.sandpost(&["run", "--nats", &proxy.nats_url()]).spawn().ready().await;
    finish_a_backlog(&stage, "IN").await;

    let gets = ["$JS.API.STREAM.MSG.GET.IN", "$JS.API.DIRECT.GET.IN", "$JS.API.DIRECT.GET.IN.>"];
    let reads = stage.bus.subscribe_all(&gets).await;
    for cuts in 1..=3 {
        proxy.cut();
        desk_answers(&stage.bus).await;
        stage.send(json!([])).await;
        stage.outputs(FINISHED + cuts).await;
    }
    let reads = reads.rest(&stage.bus).await.len();
    assert!(reads < FINISHED / 10, "{reads} messages were read one by one");
}

mod since_2_10 {
    use sandpost_tests::Rig;

    use super::*;

    /// The sequence that an ack is for, if the server never gave out its subject. A real one ends with the stream's
    /// sequence, the consumer's, the event's time and a count, and the host cannot know that time.
    fn made_up_for(subject: &str) -> Option<usize> {
        let [_, time, _, sequence, ..] = subject.rsplit('.').collect::<Vec<_>>()[..] else { return None };
        (time == "0").then(|| sequence.parse().unwrap())
    }

    #[tokio::test]
    async fn a_healthy_server_is_sent_no_made_up_acks() {
        let stage = Stage::new(&[]).await;
        let _other_host = hold_the_first_event(&stage, Rig::EVENTS).await;
        let acks = stage.bus.subscribe("$JS.ACK.>").await;
        let mut host = stage.run().await;
        finish_a_backlog(&stage, Rig::EVENTS).await;

        // A pull that brings nothing is what could make a host suspect that the consumer is stuck.
        let pulls = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{CONSUMER}", Rig::EVENTS);
        stage.bus.subscribe(&pulls).await.take(3).await;
        host.stop().await;
        let acks = acks.rest(&stage.bus).await;
        assert!(acks.len() >= FINISHED, "the test heard only {} acks", acks.len());
        // A host may use a sequence that is no event's to find out whether acks get through.
        let events = 1..=1 + FINISHED;
        let made_up =
            acks.iter().filter_map(|ack| made_up_for(&ack.subject)).filter(|sequence| events.contains(sequence));
        assert_eq!(made_up.count(), 0, "made-up acks");
    }
}
