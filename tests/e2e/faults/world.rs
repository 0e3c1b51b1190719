//! Servers, a network and two hosts on different manifests, and the faults that can befall them.

use std::time::Duration;

use async_nats::jetstream::stream::Config;
use futures_util::future::join_all;
use sandpost_tests::{Bus, Cluster, Host, Project, Proxy, Rig, Sandpost, Server, guest, until};

use crate::stage::WORK;

/// The operator's stream, which the ordered route reads. The other route reads the host's own.
pub const KEYED_STREAM: &str = "IN";

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// `kill -9`, and a new host in its place.
    KillHost,
    StopHost,
    Cut,
    Silence,
    Reload,
    SwapPlugin,
    RetryFailed,
    /// `kill -9`, and a start on the same store.
    RestartServer,
    /// `kill -9` of the node that leads one of the streams. It returns once the others have elected another.
    LoseLeader,
}

impl Fault {
    pub fn kills_a_server(self) -> bool {
        matches!(self, Self::RestartServer | Self::LoseLeader)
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
}

/// Where one host runs: its own project, and its own way to each server.
struct Site {
    host: Option<Host>,
    project: Project,
    proxies: Vec<Proxy>,
    /// Of the manifest and of the plugin.
    editions: [usize; 2],
}

impl World {
    /// Has all its streams and consumers, and no host yet.
    pub async fn new(servers: Servers) -> Self {
        let world = Self { sites: join_all([0, 1].map(|edition| Site::new(&servers, edition))).await, servers };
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
        let site = &mut self.sites[rng.usize(..2)];
        match (fault, &mut self.servers) {
            (Fault::KillHost | Fault::StopHost, _) => site.replace_host(fault).await,
            (Fault::Cut, _) => site.proxies.iter().for_each(Proxy::cut),
            (Fault::Silence, _) => site.proxies.iter().for_each(|proxy| {
                proxy.silence();
                proxy.restore();
            }),
            (Fault::Reload, _) => site.edit([1, 0]),
            (Fault::SwapPlugin, _) => site.edit([0, 1]),
            (Fault::RetryFailed, _) => site.retry_failed().await,
            (Fault::RestartServer, Servers::One(server)) => server.restart().await,
            (Fault::LoseLeader, Servers::Cluster(cluster)) => lose_leader(cluster, rng).await,
            (Fault::RestartServer | Fault::LoseLeader, _) => panic!("{fault:?} does not fit these servers"),
        }
    }
}

impl Site {
    async fn new(servers: &Servers, edition: usize) -> Self {
        let proxies = join_all(servers.nodes().iter().map(|node| Proxy::to(node.address()))).await;
        let mut site = Self { host: None, project: Project::new(""), proxies, editions: [0, 0] };
        site.edit([edition, edition]);
        site
    }

    fn sandpost(&self, arguments: &[&str]) -> Sandpost {
        let urls: Vec<_> = self.proxies.iter().map(Proxy::nats_url).collect();
        self.project.sandpost(arguments).args(&["--nats", &urls.join(",")])
    }

    fn edit(&mut self, steps: [usize; 2]) {
        self.editions = [0, 1].map(|index| self.editions[index] + steps[index]);
        self.project.set_manifest(&manifest(self.editions[0]));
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
        plugin.flaky.config.edition = {edition}"
    )
}

async fn lose_leader(cluster: &mut Cluster, rng: &mut fastrand::Rng) {
    let streams = [Rig::EVENTS, KEYED_STREAM, WORK, Rig::OUTPUTS, "shop-leases"];
    let stream = streams[rng.usize(..streams.len())];
    let leader = cluster.leader_of(stream).await;
    cluster.nodes[leader].kill();
    cluster.leader_of(stream).await;
    cluster.nodes[leader].restart().await;
    for stream in streams {
        cluster.wait_for_copies(stream).await;
    }
}
