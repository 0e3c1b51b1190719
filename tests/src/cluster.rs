//! Three nats-servers that form one JetStream cluster.

use std::time::Duration;

use async_nats::jetstream::stream::{ClusterInfo, Config};
use async_nats::jetstream::{Context, ContextBuilder};
use futures_util::future::join_all;
use serde_json::Value;
use tokio::time::timeout;

use crate::{Bus, Message, Port, Server, eventually, until};

/// A request that meets an election gets no answer at all, so it is soon given up and asked again.
const ELECTION_TIMEOUT: Duration = Duration::from_secs(2);
/// By default a lame duck waits ten seconds before it sends its first client away.
const QUICK_LAME_DUCK: &str = "lame_duck_grace_period: 100ms\n";

pub struct Cluster {
    pub nodes: Vec<Server>,
    _route_ports: Vec<Port>,
}

impl Cluster {
    pub const NODES: usize = 3;

    /// Returns once the cluster can place a stream on all its nodes.
    pub async fn start() -> Self {
        Self::start_with(|_| String::new()).await
    }

    /// `more` gives each node, by its index, more configuration. A node's name, `node-N`, is also its tag.
    pub async fn start_with(more: impl Fn(usize) -> String) -> Self {
        let cluster = Self::unformed(more).await;
        let (jetstream, probe) = (cluster.impatient().await, Self::replicated("PROBE", "probe"));
        until("the cluster to form", async || jetstream.create_stream(probe.clone()).await.is_ok()).await;
        cluster
    }

    /// Returns as soon as the nodes run, for a cluster that lets in no client without credentials.
    pub async fn unformed(more: impl Fn(usize) -> String) -> Self {
        let ports: Vec<Port> = (0..Self::NODES).map(|_| Port::reserve()).collect();
        let start =
            |node| Server::stopped().config(&(node_config(node, &ports) + QUICK_LAME_DUCK + &more(node))).started();
        Self { nodes: join_all((0..Self::NODES).map(start)).await, _route_ports: ports }
    }

    /// A stream with a copy on every node.
    pub fn replicated(name: &str, subject: &str) -> Config {
        Config { name: name.into(), subjects: vec![subject.into()], num_replicas: Self::NODES, ..Config::default() }
    }

    /// Every node's URL, joined by commas.
    pub fn url(&self) -> String {
        self.nodes.iter().map(Server::url).collect::<Vec<_>>().join(",")
    }

    /// A new connection, which moves to another node when its own dies.
    pub async fn bus(&self) -> Bus {
        Bus::new(async_nats::connect(self.nodes.iter().map(Server::url).collect::<Vec<_>>()).await.unwrap())
    }

    /// Waits until a running node leads `stream`, and returns its index.
    pub async fn leader_of(&self, stream: &str) -> usize {
        let jetstream = self.impatient().await;
        let leader = async || peers(&jetstream, stream).await?.leader?.strip_prefix("node-")?.parse().ok();
        eventually(&format!("{stream} to have a leader"), leader).await
    }

    /// Waits until a running node leads a consumer, and returns its index.
    pub async fn leader_of_consumer(&self, stream: &str, consumer: &str) -> usize {
        let bus = self.bus().await;
        let leader = async || {
            let info = ask(&bus, &format!("CONSUMER.INFO.{stream}.{consumer}")).await?;
            info["cluster"]["leader"].as_str()?.strip_prefix("node-")?.parse().ok()
        };
        eventually(&format!("{consumer} to have a leader"), leader).await
    }

    /// Has the leader of `stream` step down, and waits until there is one again.
    pub async fn depose_leader(&self, stream: &str) {
        self.step_down(&format!("STREAM.LEADER.STEPDOWN.{stream}")).await;
        self.leader_of(stream).await;
    }

    /// Has the leader of a consumer step down, and waits until there is one again.
    pub async fn depose_consumer_leader(&self, stream: &str, consumer: &str) {
        self.step_down(&format!("CONSUMER.LEADER.STEPDOWN.{stream}.{consumer}")).await;
        self.leader_of_consumer(stream, consumer).await;
    }

    /// Waits until no copy of `stream` lags, so that any one node may be lost.
    pub async fn wait_for_copies(&self, stream: &str) {
        let jetstream = self.impatient().await;
        let current =
            |peers: ClusterInfo| peers.leader.is_some() && peers.replicas.iter().all(|replica| replica.current);
        until(&format!("the copies of {stream}"), async || peers(&jetstream, stream).await.is_some_and(current)).await;
    }

    /// Waits until `stream` holds exactly `count` messages.
    pub async fn wait_for_count(&self, stream: &str, count: u64) {
        let jetstream = self.impatient().await;
        let is_reached =
            async || jetstream.get_stream(stream).await.is_ok_and(|it| it.cached_info().state.messages == count);
        until(&format!("{count} messages in {stream}"), is_reached).await;
    }

    async fn step_down(&self, call: &str) {
        let bus = self.bus().await;
        until(&format!("{call} to succeed"), async || ask(&bus, call).await.is_some_and(|it| it["success"] == true))
            .await;
    }

    async fn impatient(&self) -> Context {
        ContextBuilder::new().timeout(ELECTION_TIMEOUT).build(self.bus().await.client)
    }
}

/// Calls the JetStream API. None if no answer comes soon.
async fn ask(bus: &Bus, call: &str) -> Option<Value> {
    let request = bus.try_request(Message::new(format!("$JS.API.{call}"), ""));
    Some(timeout(ELECTION_TIMEOUT, request).await.ok()?.ok()?.data())
}

async fn peers(jetstream: &Context, stream: &str) -> Option<ClusterInfo> {
    jetstream.get_stream(stream).await.ok()?.cached_info().cluster.clone()
}

/// The nodes do not tell clients of each other, or a client would find its way around a [`crate::Proxy`].
fn node_config(node: usize, ports: &[Port]) -> String {
    let (listen, routes) = (ports[node].address(), ports.iter().map(Port::nats_url).collect::<Vec<_>>());
    format!(
        "server_name: node-{node}\nserver_tags: [node-{node}]\ncluster {{ name: test, listen: \"{listen}\", no_advertise: true, routes: {routes:?} }}\n"
    )
}
