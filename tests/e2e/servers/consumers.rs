//! A route works with each setting of an existing consumer, or names it.

use futures_util::StreamExt;
use serde_json::{Value, json};

use super::{Watched, is_refused};
use crate::stage::{CONSUMER, Stage};

const SECOND: u64 = 1_000_000_000;

async fn with_consumer(mut config: Value) -> Stage {
    let stage = Stage::new(&[]).await;
    stage.bus.create_stream("IN", &["in.>"]).await;
    config["filter_subject"] = "in.>".into();
    stage.bus.add_consumer("IN", CONSUMER, config).await;
    stage
}

async fn serves(config: Value) {
    let stage = with_consumer(config).await;
    let _host = stage.run().await;
    stage.send_many(30, json!([{"note": "x".repeat(2_000)}])).await;
    stage.settled("IN").await;
    assert_eq!(stage.reports(30).await.len(), 30);
}

#[tokio::test]
async fn a_route_keeps_within_a_consumers_limits() {
    serves(json!({"max_batch": 3, "max_bytes": 1_000, "max_expires": SECOND / 5, "max_ack_pending": 2})).await;
}

#[tokio::test]
async fn a_consumer_that_would_forget_its_place_is_refused() {
    is_refused(&with_consumer(json!({"inactive_threshold": 600 * SECOND})).await, &[CONSUMER, "inactive_threshold"])
        .await;
    is_refused(&with_consumer(json!({"mem_storage": true})).await, &[CONSUMER, "mem_storage"]).await;
}

#[tokio::test]
async fn a_pull_that_the_consumer_refuses_is_reported_in_the_servers_words() {
    let stage = with_consumer(json!({"max_waiting": 1})).await;
    let client = &stage.bus.client;
    let mut other_reader = client.subscribe("_INBOX.other").await.unwrap();
    let pull = json!({"batch": 1, "expires": 600 * SECOND}).to_string();
    client
        .publish_with_reply(format!("$JS.API.CONSUMER.MSG.NEXT.IN.{CONSUMER}"), "_INBOX.other", pull.into())
        .await
        .unwrap();
    stage.bus.round_trip().await;
    let watched = Watched::start(stage).await;
    watched.says_why("main", "409 Exceeded MaxWaiting").await;

    watched.stage.send(json!([])).await;
    other_reader.next().await.unwrap();
    watched.recovers().await;
}

mod since_2_10 {
    use super::*;

    #[tokio::test]
    async fn a_stream_that_would_make_a_consumer_forget_its_place_is_refused_before_any_is_made() {
        let stage = Stage::new(&[]).await;
        let limits = json!({"inactive_threshold": 5 * SECOND});
        stage.bus.add_stream(json!({"name": "IN", "subjects": ["in.>"], "consumer_limits": limits})).await;
        is_refused(&stage, &["stream `IN`", "inactive_threshold"]).await;
        assert_eq!(stage.bus.owed("IN", CONSUMER).await, None);
    }
}

mod since_2_11 {
    use super::*;

    #[tokio::test]
    async fn a_consumer_with_priority_groups_is_read() {
        serves(json!({"priority_groups": ["near", "far"], "priority_policy": "overflow"})).await;
    }

    #[tokio::test]
    async fn a_pinned_consumer_is_named() {
        let stage = with_consumer(json!({"priority_groups": ["one"], "priority_policy": "pinned_client"})).await;
        Watched::start(stage).await.says_why("main", "`pinned_client`").await;
    }

    #[tokio::test]
    async fn a_consumer_that_is_paused_on_the_server_is_shown_and_leaves_the_host_ready() {
        let watched = Watched::ready(with_consumer(json!({})).await).await;
        let pause = format!("CONSUMER.PAUSE.IN.{CONSUMER}");
        watched.stage.bus.api(&pause, json!({"pause_until": "2200-01-01T00:00:00Z"})).await;
        watched.admin.readiness_becomes(200, "route main: its consumer is paused").await;
        let status = watched.stage.sandpost(&["status", "--json"]).output().await.exits(0).json_lines().remove(0);
        assert_eq!(status["routes"]["main"], "paused");

        watched.stage.send(json!([])).await;
        watched.stage.bus.api(&pause, json!({})).await;
        watched.stage.reports(1).await;
        watched.host.wait_for_log(&["route=main", "resumed"]).await;
    }
}
