//! A real Prometheus server, for the tests of metrics and alerts.

use std::process::Stdio;

use sandpost_tests::{Port, Project, eventually, repository, until};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use super::admin::Admin;
use super::tool;

/// Killed on drop.
pub struct Prometheus {
    api: Admin,
    _process: Child,
    _port: Port,
}

impl Prometheus {
    /// All are in one job, as a cluster's pods are. It also loads the alerting rules that the manual recommends.
    pub async fn scraping(addresses: &[&str], folder: &Project) -> Self {
        let (port, rules) = (Port::reserve(), repository().join("deploy/alerts.yaml"));
        let job = format!("{{job_name: pods, static_configs: [{{targets: {addresses:?}}}]}}");
        let config = format!(
            "global: {{scrape_interval: 2s, evaluation_interval: 1s}}\nrule_files: [{rules:?}]\nscrape_configs: [{job}]"
        );
        folder.write("prometheus/prometheus.yml", config);
        let mut command = Command::new(tool("PROMETHEUS"));
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address={}", port.address())).current_dir(folder.path("prometheus"));
        let mut process = command.stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        until("Prometheus to listen", async || {
            assert_eq!(process.try_wait().unwrap(), None, "Prometheus refuses its configuration or the rules");
            TcpStream::connect(port.address()).await.is_ok()
        })
        .await;
        Self { api: Admin { address: port.address().to_string() }, _process: process, _port: port }
    }

    /// The value of a query, once it has one.
    pub async fn value(&self, query: &str) -> f64 {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        eventually(&format!("a value of {query}"), async || {
            let answer = self.api.get(&format!("/api/v1/query?query={encoded}")).await;
            assert_ne!(answer.status, 400, "{answer:?}");
            serde_json::from_str::<Value>(&answer.body).ok()?["data"]["result"][0]["value"][1].as_str()?.parse().ok()
        })
        .await
    }
}
