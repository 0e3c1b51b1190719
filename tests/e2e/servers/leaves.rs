//! A host on a leaf node, whose link is dropped by anything larger than `max_payload`.

use sandpost_tests::{Host, LeafPort, Message, RawClient, Rig, Sandpost, Server, until};
use serde_json::{Value, json};

use super::server_with;
use crate::stage::{HOUR_MS, MAX_PAYLOAD, Stage, WORK};

/// Too large to cross the link as base64.
const LARGE: usize = 900_000;

/// The stage is on the hub, which has the only JetStream.
struct Edge {
    stage: Stage,
    leaf: Server,
    _port: LeafPort,
}

impl Edge {
    async fn new(settings: &[&str]) -> Self {
        Self::with("", settings).await
    }

    /// `config` is for both servers.
    async fn with(config: &str, settings: &[&str]) -> Self {
        let port = LeafPort::reserve();
        let hub = server_with(&format!("{config}\njetstream {{ domain: hub }}\n{}", port.hub_config())).await;
        let leaf = Server::stopped().without_jetstream().config(&format!("{config}\n{}", port.leaf_config()));
        let leaf = leaf.started().await;
        leaf.wait_for_domain("hub").await;
        Self { stage: Stage::on(hub, &[&["nats.domain = 'hub'"], settings].concat()).await, leaf, _port: port }
    }

    fn sandpost(&self, arguments: &[&str]) -> Sandpost {
        self.stage.project.sandpost(arguments).on(&self.leaf)
    }

    async fn run(&self) -> Host {
        self.sandpost(&["run"]).spawn().ready().await
    }

    fn assert_link_held(&self) {
        assert!(!self.leaf.log().to_lowercase().contains("payload"), "{}", self.leaf.log());
    }
}

fn padded(act: Value, size: usize) -> Value {
    json!([act, {"note": "x".repeat(size)}])
}

#[tokio::test]
async fn a_host_starts_on_a_named_leaf_node_with_its_own_jetstream() {
    let port = LeafPort::reserve();
    let _hub = server_with(&format!("jetstream {{ domain: hub }}\n{}", port.hub_config())).await;
    let leaf = server_with(&format!("server_name: edge\njetstream {{ domain: edge }}\n{}", port.leaf_config())).await;
    let stage = Stage::on(leaf, &[]).await;
    let host = stage.run().await;
    stage.send(json!([])).await;
    stage.reports(1).await;
    assert_eq!(stage.stream_config(Rig::EVENTS).await.num_replicas, 1);
    assert_eq!(host.lines(&["replica"]), [""; 0]);
}

#[tokio::test]
async fn large_events_wait_behind_their_key_and_come_back() {
    let edge = Edge::new(&["route.main.order_by = 'subject'"]).await;
    let _host = edge.run().await;
    for size in [LARGE, MAX_PAYLOAD - 100] {
        edge.stage.send(padded(json!({"fail": {"until": 2, "after_ms": 10}}), size)).await;
    }
    edge.stage.reports(2).await;
    edge.stage.settled(Rig::EVENTS).await;
    edge.assert_link_held();
}

#[tokio::test]
async fn a_large_failed_event_is_shown_and_retried() {
    let edge = Edge::new(&[]).await;
    let _host = edge.run().await;
    edge.stage.send(padded(json!({"reject": "no"}), LARGE)).await;
    edge.stage.settled(Rig::EVENTS).await;
    assert!(edge.sandpost(&["failed", "show"]).output().await.exits(0).stdout.len() > LARGE);
    assert_eq!(edge.sandpost(&["failed", "retry", "--all"]).output().await.exits(0).stdout, "retried 1 event\n");
    edge.stage.settled(Rig::EVENTS).await;
    edge.assert_link_held();
}

#[tokio::test]
async fn a_large_failed_entry_that_is_not_in_parts_is_shown_too() {
    let edge = Edge::new(&[]).await;
    let _host = edge.run().await;
    edge.stage.send(json!([{"reject": "no"}])).await;
    // The first release kept an event whole up to `max_payload`.
    let mut entry = edge.stage.failed(1).await.remove(0);
    entry.headers.retain(|(name, _)| name != "Nats-Msg-Id");
    edge.stage.bus.publish(Message { payload: vec![b'x'; LARGE], ..entry }).await;
    assert!(edge.sandpost(&["failed", "show", "2"]).output().await.exits(0).stdout.len() > LARGE);
    edge.assert_link_held();
}

#[tokio::test]
async fn large_history_asks_for_start_and_can_be_compared() {
    let edge = Edge::new(&[]).await;
    edge.stage.bus.create_stream("IN", &["in.>"]).await;
    edge.stage.send(padded(json!("config"), LARGE)).await;
    edge.sandpost(&["run"]).spawn().wait_for_log(&["route is waiting", "holds earlier events"]).await;
    let compared = edge.sandpost(&["diff", "errand", "plugins/errand.wasm", "--last", "5"]).output().await.exits(0);
    assert!(compared.stdout.contains("1 event"), "{compared:?}");
    edge.assert_link_held();
}

#[tokio::test]
async fn an_unparseable_event_is_found_among_large_ones() {
    let edge = Edge::new(&["route.main.start = 'all'"]).await;
    edge.stage.bus.create_stream("IN", &["in.>"]).await;
    RawClient::connect(&edge.stage.server).await.publish("in.a", &[b"Odd Name: value"], b"").await;
    edge.stage.send_many(2, padded(json!("config"), LARGE)).await;
    let _host = edge.run().await;
    edge.stage.expect_failure(1, "unreadable", "header").await;
    edge.stage.reports(2).await;
    edge.assert_link_held();
}

/// The size of what the host's plugin reads of a key, through the durable route.
async fn size_read(edge: &Edge, key: &str) -> usize {
    let before = edge.stage.bus.count(Rig::OUTPUTS).await;
    edge.stage.send(json!([{"length": {"must": {"get": ["seen", key]}}}])).await;
    edge.stage.reports(before + 1).await[before]["results"][0].as_u64().unwrap() as usize
}

#[tokio::test]
async fn large_state_is_read() {
    let edge = Edge::new(&["plugin.errand.allow.state.seen = 'write'"]).await;
    let _host = edge.run().await;
    for (key, size) in [("small", 10), ("large", LARGE)] {
        edge.stage.bus.publish(Message::new(format!("$KV.seen.{key}"), vec![b'x'; size])).await;
        assert_eq!(size_read(&edge, key).await, size);
    }
    assert_eq!(size_read(&edge, "absent").await, 0);
    edge.assert_link_held();

    // Nothing shows the size of a value this close to the limit, so the first read may cost the link.
    edge.stage.bus.publish(Message::new("$KV.seen.largest", vec![b'x'; MAX_PAYLOAD])).await;
    assert_eq!(size_read(&edge, "largest").await, MAX_PAYLOAD);
    let drops = || edge.leaf.log().matches("Leafnode connection closed").count();
    let before = drops();
    assert_eq!(size_read(&edge, "largest").await, MAX_PAYLOAD);
    assert_eq!(drops(), before);
}

#[tokio::test]
async fn more_waiting_keys_than_one_answer_can_list_are_found_again() {
    const KEYS: usize = 400;
    let edge = Edge::with("max_payload: 16384", &["route.main.order_by = 'subject'"]).await;
    let mut first = edge.run().await;
    let waits = json!([{"fail": {"until": 2, "after_ms": HOUR_MS}}]);
    edge.stage.bus.publish_all((0..KEYS).map(|key| Message::json(format!("in.{key}"), waits.clone()))).await;
    edge.stage.records_waiting(KEYS).await;
    first.stop().await;

    let _second = edge.run().await;
    edge.stage.bus.publish(Message::new("in.0", "[]")).await;
    until("it to wait behind its key", async || edge.stage.bus.count(WORK).await == KEYS + 1).await;
    edge.assert_link_held();
}
