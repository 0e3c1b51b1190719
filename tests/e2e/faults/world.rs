//! Servers, a network and two hosts on different manifests, and the faults that can befall them.

use std::time::Duration;

use async_nats::jetstream::stream::Config;
use futures_util::future::{join_all, select_all};
use sandpost_tests::{Bus, Cluster, Host, Project, Proxy, Rig, Sandpost, Server, guest, until};
use tokio::time::{sleep, timeout};

use super::call_log::CallLog;
use super::calls::Exception;
use crate::stage::WORK;

/// The operator's stream, which the ordered route reads. The other route reads the host's own.
pub const KEYED_STREAM: &str = "IN";
const KEYED_CONSUMER: &str = "shop-keyed";
/// Part of the subject of each of the ordered route's acks, in either form, and of no other subject.
const KEYED_ACK: &str = ".IN.shop-keyed.";
const STREAMS: [&str; 5] = [Rig::EVENTS, KEYED_STREAM, WORK, Rig::OUTPUTS, "shop-leases"];
/// Beside the ordered route's, each with its stream.
const OTHER_CONSUMERS: [(&str, &str); 3] = [(Rig::EVENTS, "shop-plain"), (WORK, "retry-shop-plain"), (WORK, "delay")];
/// The ordered route may have finished its share of the events, and then sends no ack to lose.
const LONGEST_WAIT_FOR_AN_ACK: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// `kill -9`, and a new host in its place.
    KillHost,
    StopHost,
    Cut,
    Silence,
    /// From one of the ordered route's acks on, nothing that its host sends arrives. Then the connection is cut.
    LoseAcks,
    Reload,
    SwapPlugin,
    RetryFailed,
    /// `kill -9`, and a start on the same store.
    RestartServer,
    /// `kill -9` of the node that leads one of the streams. It returns once the others have elected another.
    LoseLeader,
    /// The leader of one of the streams steps down.
    DeposeStreamLeader,
    /// The leaders of the ordered route's consumer and of one other step down.
    DeposeConsumerLeaders,
    /// The node that leads the ordered route's consumer leaves in lame duck mode, and starts again.
    LameDuck,
}

impl Fault {
    pub fn restarts_a_server(self) -> bool {
        matches!(self, Self::RestartServer | Self::LoseLeader | Self::LameDuck)
    }

    /// The exception to the order of calls that it brings into play.
    fn exception(self) -> Option<Exception> {
        match self {
            Self::RestartServer | Self::LoseLeader => Some(Exception::ServerKilled),
            Self::RetryFailed => Some(Exception::FailedRetry),
            _ => None,
        }
    }
}

pub enum Servers {
    One(Server),
    Cluster(Cluster),
}

impl Servers {
    pub async fn one() -> Self {
        Self::One(Server::start().await)
    }

    pub async fn cluster() -> Self {
        Self::Cluster(Cluster::start().await)
    }

    fn nodes(&self) -> &[Server] {
        match self {
            Self::One(server) => std::slice::from_ref(server),
            Self::Cluster(cluster) => &cluster.nodes,
        }
    }
}

pub struct World {
    sites: Vec<Site>,
    servers: Servers,
    pub call_log: CallLog,
}

/// Where one host runs: its own project, and its own way to each server.
struct Site {
    host: Option<Host>,
    project: Project,
    proxies: Vec<Proxy>,
    /// The lines of the manifest that make the plugin report its calls.
    reporting: String,
    /// Of the manifest and of the plugin.
    editions: [usize; 2],
}

impl World {
    /// Has all its streams and consumers, and no host yet.
    pub async fn new(servers: Servers) -> Self {
        let call_log = CallLog::start().await;
        let sites = join_all([0, 1].map(|index| Site::new(&servers, index, call_log.settings_for(index)))).await;
        let world = Self { sites, servers, call_log };
        let (bus, num_replicas) = (world.bus().await, world.servers.nodes().len());
        // Outputs are stored once only within the duplicate window, so it outlasts the run.
        let config = Config { num_replicas, duplicate_window: Duration::from_secs(24 * 3600), ..Config::default() };
        bus.create_stream_with(Rig::OUTPUTS, &["out.>"], config.clone()).await;
        bus.create_stream_with(KEYED_STREAM, &["in.keyed"], config).await;
        world.sites[0].sandpost(&["provision"]).output().await.exits(0);
        world
    }

    /// A connection that goes around the proxies.
    pub async fn bus(&self) -> Bus {
        match &self.servers {
            Servers::One(server) => server.bus().await,
            Servers::Cluster(cluster) => cluster.bus().await,
        }
    }

    pub async fn start_hosts(&mut self) {
        for site in &mut self.sites {
            site.host = Some(site.sandpost(&["run"]).spawn().ready().await);
        }
    }

    pub async fn suffer(&mut self, fault: Fault, rng: &mut fastrand::Rng) {
        let calls_before = self.call_log.history().calls.len();
        self.inflict(fault, rng).await;
        if let Some(exception) = fault.exception() {
            self.call_log.allow(exception, calls_before);
        }
    }

    async fn inflict(&mut self, fault: Fault, rng: &mut fastrand::Rng) {
        let site = &mut self.sites[rng.usize(..2)];
        match (fault, &mut self.servers) {
            (Fault::KillHost | Fault::StopHost, _) => site.replace_host(fault).await,
            (Fault::Cut, _) => site.proxies.iter().for_each(Proxy::cut),
            (Fault::Silence, _) => site.proxies.iter().for_each(|proxy| {
                proxy.silence();
                proxy.restore();
            }),
            (Fault::LoseAcks, _) => lose_acks(&self.sites, rng).await,
            (Fault::Reload, _) => site.edit([1, 0]),
            (Fault::SwapPlugin, _) => site.edit([0, 1]),
            (Fault::RetryFailed, _) => site.retry_failed().await,
            (Fault::RestartServer, Servers::One(server)) => server.restart().await,
            (Fault::LoseLeader, Servers::Cluster(cluster)) => lose_leader(cluster, rng).await,
            (Fault::DeposeStreamLeader, Servers::Cluster(cluster)) => {
                cluster.depose_leader(STREAMS[rng.usize(..STREAMS.len())]).await;
            }
            (Fault::DeposeConsumerLeaders, Servers::Cluster(cluster)) => depose_consumer_leaders(cluster, rng).await,
            (Fault::LameDuck, Servers::Cluster(cluster)) => lame_duck(cluster).await,
            _ => panic!("{fault:?} does not fit these servers"),
        }
    }
}

impl Site {
    async fn new(servers: &Servers, edition: usize, reporting: String) -> Self {
        let proxies = join_all(servers.nodes().iter().map(|node| Proxy::to(node.address()))).await;
        let mut site = Self { host: None, project: Project::new(""), proxies, reporting, editions: [0, 0] };
        site.edit([edition, edition]);
        site
    }

    fn sandpost(&self, arguments: &[&str]) -> Sandpost {
        let urls: Vec<_> = self.proxies.iter().map(Proxy::nats_url).collect();
        self.project.sandpost(arguments).args(&["--nats", &urls.join(",")])
    }

    fn edit(&mut self, steps: [usize; 2]) {
        self.editions = [0, 1].map(|index| self.editions[index] + steps[index]);
        self.project.set_manifest(&(manifest(self.editions[0]) + &self.reporting));
        // An empty custom section makes another file of the same code.
        let section: &[u8] = if self.editions[1].is_multiple_of(2) { &[] } else { &[0, 2, 1, b'x'] };
        self.project.install("flaky", [&guest("flaky"), section].concat());
    }

    async fn replace_host(&mut self, fault: Fault) {
        let mut old = self.host.take().unwrap();
        match fault {
            Fault::StopHost => old.stop().await,
            _ => old.kill(),
        }
        self.host = Some(self.sandpost(&["run"]).spawn().ready().await);
    }

    /// The command may fail during an election, and must lose nothing if it does.
    async fn retry_failed(&self) {
        let retry = async || {
            let ended = self.sandpost(&["failed", "retry", "--all"]).output().await;
            ended.stderr.lines().rev().take(2).for_each(|line| println!("failed retry: {line}"));
            ended.code == Some(0)
        };
        until("`failed retry` to succeed", retry).await;
    }
}

/// Editions differ in settings that do not change what becomes of an event.
fn manifest(edition: usize) -> String {
    let (concurrency, first) = ([256, 16, 64][edition % 3], 10 + edition % 20);
    let common = format!("handler = 'flaky', emits = ['out.>'], concurrency = {concurrency}");
    let retry = format!("retry = {{ attempts = 3, first = '{first}ms' }}");
    format!(
        "name = 'shop'
        route.plain = {{ subject = 'in.plain', {common}, {retry} }}
        route.keyed = {{ subject = 'in.keyed', {common}, {retry}, order_by = 'data.key' }}
        plugin.flaky.config.edition = {edition}\n"
    )
}

async fn lose_acks(sites: &[Site], rng: &mut fastrand::Rng) {
    // Either host may hold the lease.
    let proxies: Vec<_> = sites.iter().flat_map(|site| &site.proxies).collect();
    for proxy in &proxies {
        proxy.swallow_from(KEYED_ACK);
    }
    let swallowing = select_all(proxies.iter().map(|proxy| Box::pin(proxy.swallowing())));
    if timeout(LONGEST_WAIT_FOR_AN_ACK, swallowing).await.is_err() {
        println!("there was no ack to lose");
    }
    // How long the fault lasts decides how many acks it takes.
    sleep(Duration::from_millis(rng.u64(..100))).await;
    for proxy in proxies {
        proxy.cut();
    }
}

async fn lose_leader(cluster: &mut Cluster, rng: &mut fastrand::Rng) {
    let stream = STREAMS[rng.usize(..STREAMS.len())];
    let leader = cluster.leader_of(stream).await;
    cluster.nodes[leader].kill();
    cluster.leader_of(stream).await;
    rejoin(cluster, leader).await;
}

async fn depose_consumer_leaders(cluster: &Cluster, rng: &mut fastrand::Rng) {
    let (stream, other) = OTHER_CONSUMERS[rng.usize(..OTHER_CONSUMERS.len())];
    tokio::join!(
        cluster.depose_consumer_leader(KEYED_STREAM, KEYED_CONSUMER),
        cluster.depose_consumer_leader(stream, other)
    );
}

async fn lame_duck(cluster: &mut Cluster) {
    let leader = cluster.leader_of_consumer(KEYED_STREAM, KEYED_CONSUMER).await;
    cluster.nodes[leader].retire().await;
    rejoin(cluster, leader).await;
}

/// Starts a node again, and waits until the cluster could lose another.
async fn rejoin(cluster: &mut Cluster, node: usize) {
    cluster.nodes[node].restart().await;
    for stream in STREAMS {
        cluster.wait_for_copies(stream).await;
    }
}
