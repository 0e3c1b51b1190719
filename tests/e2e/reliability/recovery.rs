//! The host gets over each kind of trouble on the server's side by itself.

use sandpost_tests::{Bus, Cluster, Message, Mock, Proxy, Rig, until};
use serde_json::json;

use crate::stage::{CONSUMER, HOUR_MS, Stage, WORK, column, desk_answers, manifest, project};

const QUICK_RETRIES: &str = r#"route.main.retry = { first = "10ms" }"#;

/// Waits until the core route answers, then sends the durable one an event that needs a retry and awaits its output.
async fn assert_serving(bus: &Bus) {
    desk_answers(bus).await;
    let mut reports = bus.subscribe("out.report").await;
    bus.publish(Message::json("in.probe", json!([{"fail": {"until": 2}}]))).await;
    while reports.next().await.data()["subject"] != "in.probe" {}
}

#[tokio::test]
async fn after_a_server_restart_what_was_running_is_finished_and_both_deliveries_serve() {
    let (mut stage, _host) = Stage::running(&[QUICK_RETRIES]).await;
    stage.send_many(5, json!([stage.visit("/hold")])).await;
    stage.mock.wait_for_calls(5).await;
    stage.rig.server.kill();
    stage.mock.release();
    stage.restart_server().await;

    assert_eq!(column(&stage.reports(5).await, "attempt"), [1; 5]);
    assert_serving(&stage.bus).await;
}

#[tokio::test]
async fn a_deleted_consumer_is_made_again_and_neither_skips_new_events_nor_replays_old_ones() {
    let stage = Stage::new(&[r#"route.main.start = "new""#]).await;
    stage.bus.create_stream("IN", &["in.>"]).await;
    let mut earlier = stage.run().await;
    stage.send_many(3, json!([stage.visit("/before")])).await;
    stage.settled("IN").await;
    // What a host has only just acknowledged, it may run again.
    earlier.stop().await;

    let _host = stage.run().await;
    stage.bus.delete_consumer("IN", CONSUMER).await;
    stage.send(json!([stage.visit("/after")])).await;
    stage.reports(4).await;
    stage.settled("IN").await;
    assert_eq!(stage.paths_visited(), ["/before", "/before", "/before", "/after"]);
}

#[tokio::test]
async fn a_recreated_stream_is_read_from_its_start_and_its_events_are_not_taken_for_repeats() {
    let stage = Stage::new(&[]).await;
    stage.bus.create_stream("IN", &["in.>"]).await;
    let _host = stage.run().await;
    stage.send_many(2, json!([])).await;
    stage.settled("IN").await;

    stage.bus.jetstream.delete_stream("IN").await.unwrap();
    stage.bus.create_stream("IN", &["in.>"]).await;
    stage.send_many(2, json!([])).await;
    assert_eq!(stage.reports(4).await.len(), 4);
}

#[tokio::test]
async fn the_hosts_own_streams_are_made_again() {
    let (stage, _host) = Stage::running(&[QUICK_RETRIES]).await;
    for stream in [WORK, Rig::FAILED, Rig::EVENTS] {
        stage.bus.jetstream.delete_stream(stream).await.unwrap();
    }
    until("a new consumer", async || stage.bus.owed(Rig::EVENTS, CONSUMER).await.is_some()).await;
    until("its subject", async || stage.stream_config(Rig::EVENTS).await.subjects == ["in.>"]).await;
    assert_serving(&stage.bus).await;
    stage.send(json!([{"reject": "no"}])).await;
    stage.expect_failure(1, "failed", "no").await;
}

#[tokio::test]
async fn a_full_output_stream_makes_events_wait_without_using_an_attempt() {
    let (stage, host) = Stage::running(&[]).await;
    stage.cap_stream(Rig::OUTPUTS, 2).await;
    stage.send_many(10, json!([])).await;
    host.wait_for_log(&["waiting", Rig::OUTPUTS]).await;
    until("two acknowledgements", async || stage.bus.owed(Rig::EVENTS, CONSUMER).await == Some(8)).await;

    stage.cap_stream(Rig::OUTPUTS, -1).await;
    stage.settled(Rig::EVENTS).await;
    assert_eq!(column(&stage.reports(10).await, "attempt"), [1; 10]);
    assert_eq!(stage.bus.count(Rig::FAILED).await, 0);
}

#[tokio::test]
async fn a_network_that_falls_silent_is_noticed_and_left() {
    let stage = Stage::new(&[QUICK_RETRIES]).await;
    let proxy = Proxy::to(stage.server.address()).await;
    let _host = stage.project.sandpost(&["run", "--nats", &proxy.nats_url()]).spawn().ready().await;
    stage.send(json!([stage.visit("/hold")])).await;
    stage.mock.wait_for_calls(1).await;

    proxy.silence();
    proxy.restore();
    stage.mock.release();
    stage.send_many(5, json!([])).await;
    assert_eq!(stage.reports(6).await.len(), 6);
    assert_serving(&stage.bus).await;
}

#[tokio::test]
async fn outputs_that_wait_for_a_full_stream_are_bounded_in_bytes() {
    let (stage, host) = Stage::running(&["route.main.concurrency = 4"]).await;
    stage.cap_stream(Rig::OUTPUTS, 1).await;
    stage.send_many(100, json!([stage.visit("/"), {"post": {"subject": "out.large", "size": 1_000_000}}])).await;
    host.wait_for_log(&["waiting", Rig::OUTPUTS]).await;
    stage.mock.wait_for_calls(20).await;
    stage.linger().await;
    // 32 MiB, and the calls that were running when it was reached.
    assert!(stage.mock.calls().len() < 50, "{} megabytes are waiting", stage.mock.calls().len());

    stage.cap_stream(Rig::OUTPUTS, -1).await;
    stage.settled(Rig::EVENTS).await;
    assert_eq!(stage.bus.count(Rig::OUTPUTS).await, 200);
}

mod since_2_10 {
    use super::*;

    #[tokio::test]
    async fn a_cluster_may_lose_the_leader_of_the_hosts_own_streams() {
        let mut cluster = Cluster::start().await;
        let bus = cluster.bus().await;
        bus.jetstream.create_stream(Cluster::replicated(Rig::OUTPUTS, "out.>")).await.unwrap();
        let project = project(&manifest(&[QUICK_RETRIES, "plugin.errand.allow.http = []"]));
        let _host = project.sandpost(&["run", "--nats", &cluster.url()]).spawn().ready().await;
        assert_serving(&bus).await;
        for stream in [Rig::EVENTS, WORK, Rig::FAILED] {
            assert_eq!(
                bus.jetstream.get_stream(stream).await.unwrap().cached_info().config.num_replicas,
                3,
                "{stream}"
            );
        }

        bus.publish(Message::json("in.a", json!([{"reject": "no"}]))).await;
        assert!(bus.wait_for(Rig::FAILED, 1).await[0].header("Nats-Msg-Id").is_some());

        let leader = cluster.leader_of(Rig::EVENTS).await;
        cluster.nodes[leader].kill();
        cluster.leader_of(Rig::EVENTS).await;
        assert_serving(&cluster.bus().await).await;
    }

    #[tokio::test]
    async fn outputs_wait_for_a_stream_whose_only_node_is_down() {
        let (mut cluster, mock) = (Cluster::start().await, Mock::start().await);
        cluster.bus().await.create_stream(Rig::OUTPUTS, &["out.>"]).await;
        let home = cluster.leader_of(Rig::OUTPUTS).await;
        let survivor = &cluster.nodes[(home + 1) % Cluster::NODES];
        let (bus, project) = (survivor.bus().await, project(&manifest(&[]).replace("MOCK", &mock.origin())));
        let host = project.sandpost(&["run"]).on(survivor).spawn().ready().await;
        let held = json!([{"http": {"to": mock.url("/hold"), "timeout_ms": HOUR_MS}}]);
        bus.publish_all(vec![Message::json("in.a", held); 5]).await;
        mock.wait_for_calls(5).await;

        cluster.nodes[home].kill();
        cluster.leader_of(Rig::EVENTS).await;
        mock.release();
        host.wait_for_log(&["waiting", Rig::OUTPUTS]).await;
        // The cluster now lists the stream only as missing, and the host must not take its subject for a core one.
        for _ in 0..2 {
            let listed = async || bus.client.request("$JS.API.STREAM.LIST", "".into()).await.ok().map(Message::from);
            until("a listing", async || listed().await.is_some_and(|list| list.text().contains("missing"))).await;
        }
        cluster.nodes[home].restart().await;
        cluster.wait_for_count(Rig::OUTPUTS, 5).await;
    }
}
