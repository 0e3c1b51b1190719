//! `sandpost status`: every host of this name, in one table.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{IsTerminal, Write},
    time::{Duration, SystemTime},
};

use anyhow::Context;
use sandpost_core::text::one_line;
use serde::Serialize;

use super::{
    Project, Succeeded,
    output::{self, Json},
};
use crate::{
    adapters::nats::{Nats, client::requests},
    observe::service::{self, Stats},
};

const PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Status {
    /// Ask again every two seconds
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    output: Json,
}

#[derive(Serialize)]
struct Host {
    id: String,
    hostname: String,
    version: String,
    started: String,
    ready: bool,
    received: u64,
    failed: u64,
    backlog: u64,
    retries_waiting: u64,
    /// Each top-level route's status.
    routes: BTreeMap<String, String>,
    /// Why it is not ready, or a route is paused.
    notices: Vec<String>,
    /// Each plugin's hash.
    plugins: BTreeMap<String, String>,
    /// The plugins of which another host runs another version.
    differing: Vec<String>,
}

impl Status {
    pub async fn run(self, project: &Project) -> anyhow::Result<Succeeded> {
        let (nats, manifest) = project.connect().await?;
        let name = &manifest.names.0;
        if !self.watch {
            return self.show(name, &gather_hosts(&nats).await?);
        }
        loop {
            let hosts = gather_hosts(&nats).await;
            if !self.output.json && std::io::stdout().is_terminal() {
                write!(std::io::stdout(), "\x1b[2J\x1b[H")?;
            }
            match hosts {
                Ok(hosts) => _ = self.show(name, &hosts)?,
                Err(error) => eprintln!("{error:#}"),
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    fn show(&self, name: &str, hosts: &[Host]) -> anyhow::Result<Succeeded> {
        if hosts.is_empty() {
            eprintln!("no host named `{name}` answers");
        } else if self.output.json {
            hosts.iter().try_for_each(|host| output::json_line(std::io::stdout(), host))?;
        } else {
            print(hosts)?;
        }
        Ok(Succeeded(!hosts.is_empty()))
    }
}

async fn gather_hosts(nats: &Nats) -> anyhow::Result<Vec<Host>> {
    anyhow::ensure!(nats.client.is_connected(), "cannot ask the hosts: no connection to the server");
    let answers = requests::ask_hosts(&nats.client, "STATS").await.context("cannot ask the hosts")?;
    // Another service may share the name.
    Ok(compare(answers.iter().filter_map(|answer| Host::from_stats(serde_json::from_slice(answer).ok()?)).collect()))
}

impl Host {
    fn from_stats(Stats { id, version, started, metadata, endpoints }: Stats) -> Option<Self> {
        metadata.get(service::RUNTIME.0).filter(|runtime| *runtime == service::RUNTIME.1)?;
        let plugins = metadata
            .iter()
            .filter_map(|(key, hash)| Some((key.strip_prefix(service::PLUGIN)?.to_owned(), hash.clone())));
        Some(Self {
            hostname: metadata.get(service::HOSTNAME)?.clone(),
            ready: metadata.get(service::READY)? == "true",
            received: endpoints.iter().map(|route| route.num_requests).sum(),
            failed: endpoints.iter().map(|route| route.num_errors).sum(),
            backlog: endpoints.iter().filter_map(|route| route.data.backlog).sum(),
            retries_waiting: endpoints.iter().filter_map(|route| route.data.retries_waiting).sum(),
            routes: endpoints.into_iter().map(|route| (route.name, route.data.status)).collect(),
            notices: metadata.get(service::NOTICES).into_iter().flat_map(|text| text.lines()).map(Into::into).collect(),
            plugins: plugins.collect(),
            differing: Vec::new(),
            id,
            version,
            started,
        })
    }

    fn row(&self) -> [String; 10] {
        let started = humantime::parse_rfc3339(&self.started).unwrap_or(SystemTime::now());
        let up = humantime::format_duration(Duration::from_secs(started.elapsed().unwrap_or_default().as_secs()))
            .to_string();
        let routes = self
            .routes
            .iter()
            .filter(|(_, status)| *status != "serving")
            .map(|(route, status)| format!("{route}: {status}"));
        let plugins = self.differing.iter().map(|plugin| format!("{plugin}@{:.12}", self.plugins[plugin]));
        let [received, failed, backlog, retries] =
            [self.received, self.failed, self.backlog, self.retries_waiting].map(|count| count.to_string());
        let (ready, notes) =
            (if self.ready { "yes" } else { "no" }.to_owned(), routes.chain(plugins).collect::<Vec<_>>().join(", "));
        [
            self.hostname.clone(),
            self.id.clone(),
            self.version.clone(),
            up,
            ready,
            received,
            failed,
            backlog,
            retries,
            notes,
        ]
    }
}

/// Sorts the hosts, and marks the plugins on which they disagree.
fn compare(mut hosts: Vec<Host>) -> Vec<Host> {
    let mut versions = BTreeMap::<_, BTreeSet<_>>::new();
    for (plugin, hash) in hosts.iter().flat_map(|host| &host.plugins) {
        versions.entry(plugin.clone()).or_default().insert(hash.clone());
    }
    for host in &mut hosts {
        host.differing = host.plugins.keys().filter(|plugin| versions[*plugin].len() > 1).cloned().collect();
    }
    hosts.sort_by(|a, b| (&a.hostname, &a.started).cmp(&(&b.hostname, &b.started)));
    hosts
}

fn print(hosts: &[Host]) -> std::io::Result<()> {
    output::table(
        ["HOST", "ID", "VERSION", "UP", "READY", "EVENTS", "FAILED", "BACKLOG", "RETRIES", "NOTES"],
        hosts.iter().map(Host::row),
    )?;
    for host in hosts {
        for notice in &host.notices {
            writeln!(std::io::stdout(), "{}: {}", one_line(&host.id), one_line(notice))?;
        }
    }
    let differing: BTreeSet<_> = hosts.iter().flat_map(|host| &host.differing).collect();
    differing.into_iter().try_for_each(|plugin| {
        writeln!(std::io::stdout(), "warning: hosts run different versions of plugin `{}`", one_line(plugin))
    })
}
