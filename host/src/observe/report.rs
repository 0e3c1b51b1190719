//! A host's state at one moment. The metrics, the web console and the NATS services API are all made from it.
//! It holds no payloads and no config.

use std::collections::BTreeMap;

use sandpost_core::{outcome::Kind, route::DeliveryMode};
use serde::Serialize;

use super::stats::Distribution;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub name: String,
    pub id: String,
    pub hostname: String,
    pub version: &'static str,
    pub started_ms: u64,
    pub now_ms: u64,
    /// Whether the routes' subjects have been captured at any time since the host started.
    pub started: bool,
    pub ready: bool,
    /// Why the host is not ready.
    pub hindrances: Vec<String>,
    /// Parents first.
    pub routes: Vec<RouteReport>,
    pub plugins: Vec<PluginReport>,
    /// This count and the next two cover all hosts. They are none while the server cannot be asked.
    pub failed_depth: Option<u64>,
    pub delayed: Option<u64>,
    pub work_records: Option<u64>,
    pub reloads: ReloadCounts,
    pub recent_reloads: Vec<Reload>,
    pub recent_failures: Vec<RecentFailure>,
    /// The upper bounds of every distribution's buckets but the last.
    pub bucket_bounds_s: Vec<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RouteReport {
    pub path: String,
    pub subject: String,
    pub interceptors: Vec<String>,
    pub steps: Vec<Vec<String>>,
    pub emits: Vec<String>,
    /// `starting`, `serving`, `standby`, `paused`, `waiting` or `stood down`.
    pub status: &'static str,
    pub why: Option<String>,
    pub succeeded: u64,
    pub retried: u64,
    pub failed: BTreeMap<Kind, u64>,
    pub posted: u64,
    pub calls: Distribution,
    /// Only for a top-level route.
    pub top: Option<SubscriptionReport>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SubscriptionReport {
    pub delivery: DeliveryMode,
    pub consumer: String,
    pub received: u64,
    pub handled: u64,
    pub dropped: u64,
    pub dropped_connections: u64,
    pub unmatched: u64,
    /// Events not yet finished: on a durable route by any host, on a core route in this host's queue.
    pub backlog: Option<u64>,
    pub retries_waiting: Option<u64>,
    pub ages: Distribution,
}

#[derive(Clone, Debug, Serialize)]
pub struct PluginReport {
    pub name: String,
    /// None while it is not loaded.
    pub hash: Option<String>,
    pub calls: u64,
    pub fuel: u64,
    pub memory_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct ReloadCounts {
    pub plugins_loaded: u64,
    pub plugins_refused: u64,
    pub plugins_removed: u64,
    pub manifests_loaded: u64,
    pub manifests_refused: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Reload {
    pub at_ms: u64,
    /// None for the manifest.
    pub plugin: Option<String>,
    /// `loaded`, `refused` or `removed`.
    pub outcome: &'static str,
    /// The new hash, or the cause.
    pub detail: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct RecentFailure {
    pub at_ms: u64,
    pub route: String,
    pub plugin: String,
    pub event_id: String,
    pub kind: Kind,
    pub reason: String,
}

impl Report {
    /// Why the host is not ready, followed by its paused routes, which do not make it unready.
    pub fn notices(&self) -> impl Iterator<Item = String> {
        let paused = self.routes.iter().filter(|route| route.status == "paused" && route.top.is_some());
        self.hindrances
            .iter()
            .cloned()
            .chain(paused.filter_map(|route| Some(explain(&route.path, route.why.as_ref()?))))
    }

    /// A top-level route and those nested in it, for each top-level route.
    pub fn trees(&self) -> impl Iterator<Item = (&RouteReport, &SubscriptionReport, &[RouteReport])> {
        self.routes
            .chunk_by(|_, next| next.top.is_none())
            .filter_map(|tree| Some((&tree[0], tree[0].top.as_ref()?, tree)))
    }
}

/// A line that says why a route is not serving.
pub fn explain(route: &str, why: &str) -> String {
    format!("route {route}: {why}")
}
