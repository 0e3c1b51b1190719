//! A report in the terms of the NATS services API, which `nats micro` and `sandpost status` read.

use std::{
    collections::BTreeMap,
    time::{Duration, UNIX_EPOCH},
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::report::{Report, RouteReport, SubscriptionReport};

pub const VERBS: [&str; 3] = ["PING", "INFO", "STATS"];
/// Each plugin's hash is in the metadata under this prefix and its name.
pub const PLUGIN: &str = "plugin.";
pub const HOSTNAME: &str = "hostname";
pub const READY: &str = "ready";
/// Why the host is not ready or a route is paused, one cause a line.
pub const NOTICES: &str = "notices";
const MOST_NOTICES: usize = 20;
pub const RUNTIME: (&str, &str) = ("runtime", "sandpost");

/// What `sandpost status` reads of an answer to `STATS`.
#[derive(Deserialize)]
pub struct Stats {
    pub id: String,
    pub version: String,
    pub started: String,
    pub metadata: BTreeMap<String, String>,
    pub endpoints: Vec<EndpointStats>,
}

/// A top-level route.
#[derive(Serialize, Deserialize)]
pub struct EndpointStats {
    pub name: String,
    subject: String,
    queue_group: String,
    pub num_requests: u64,
    pub num_errors: u64,
    last_error: String,
    /// In nanoseconds.
    processing_time: u64,
    average_processing_time: u64,
    pub data: EndpointData,
}

#[derive(Serialize, Deserialize)]
pub struct EndpointData {
    pub status: String,
    pub backlog: Option<u64>,
    pub retries_waiting: Option<u64>,
}

pub fn answer(verb: &str, report: &Report) -> Value {
    let facts = [(HOSTNAME, report.hostname.as_str()), (READY, if report.ready { "true" } else { "false" }), RUNTIME];
    let notices = report.notices().take(MOST_NOTICES).collect::<Vec<_>>().join("\n");
    let facts = facts.into_iter().chain((!notices.is_empty()).then_some((NOTICES, notices.as_str())));
    let hashes =
        report.plugins.iter().filter_map(|plugin| Some((format!("{PLUGIN}{}", plugin.name), plugin.hash.as_deref()?)));
    let metadata: BTreeMap<_, _> = facts.map(|(key, value)| (key.to_owned(), value)).chain(hashes).collect();
    let mut answer = json!({
        "type": format!("io.nats.micro.v1.{}_response", verb.to_lowercase()),
        "name": report.name, "id": report.id, "version": report.version, "metadata": metadata,
    });
    if verb == "INFO" {
        let endpoint = |(route, top, _): (&RouteReport, &SubscriptionReport, _)| json!({ "name": route.path, "subject": route.subject, "queue_group": top.consumer, "metadata": { "delivery": top.delivery } });
        answer["description"] = "Sandpost host".into();
        answer["endpoints"] = report.trees().map(endpoint).collect();
    } else if verb == "STATS" {
        let started = humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(report.started_ms));
        let endpoints: Vec<_> =
            report.trees().map(|(route, top, tree)| endpoint_stats(report, route, top, tree)).collect();
        answer["started"] = started.to_string().into();
        answer["endpoints"] = json!(endpoints);
    }
    answer
}

fn endpoint_stats(
    report: &Report,
    route: &RouteReport,
    top: &SubscriptionReport,
    tree: &[RouteReport],
) -> EndpointStats {
    let processing_time = tree.iter().map(|route| route.calls.total_ns).sum::<u64>();
    let last_failure =
        report.recent_failures.iter().find(|failure| tree.iter().any(|route| route.path == failure.route));
    let status = tree.iter().find(|route| route.why.is_some()).unwrap_or(route).status.to_owned();
    EndpointStats {
        name: route.path.clone(),
        subject: route.subject.clone(),
        queue_group: top.consumer.clone(),
        num_requests: top.received,
        num_errors: tree.iter().flat_map(|route| route.failed.values()).sum(),
        // Anyone in the account can ask, so they get the kind and not a reason that may quote an event.
        last_error: last_failure.map(|failure| failure.kind.to_string()).unwrap_or_default(),
        processing_time,
        average_processing_time: processing_time.checked_div(top.received).unwrap_or(0),
        data: EndpointData { status, backlog: top.backlog, retries_waiting: top.retries_waiting },
    }
}
