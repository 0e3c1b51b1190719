//! Gathers the host's report for whoever asks: the admin address and the NATS services API.

use std::{
    cell::{Cell, OnceCell},
    rc::Rc,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, StreamExt, stream};
use sandpost_core::route::{Delivery, PluginRef, Route, Subscription};
use tokio::sync::{Mutex, mpsc};

use super::{
    Host,
    station::{Station, Status},
};
use crate::{
    broker::nats::Depths,
    clock::Clock,
    observe::{
        admin::Question,
        hindrances::{self, Cause},
        journal::Recent,
        report::{PluginReport, RecentFailure, Reload, ReloadCounts, Report, RouteReport, SubscriptionReport},
        service,
        stats::Histogram,
    },
    reload::{News, Snapshot},
};

/// However many ask, the server is asked about its queues at most this often, and waited for at most as long.
const DEPTHS_KEPT: Duration = Duration::from_millis(500);

const NO_SERVER: &str = "no connection to the server";

/// It is there from the start, so that probes are answered while the host waits for its server.
pub struct Reporter {
    /// What does not change.
    identity: Report,
    pub host: OnceCell<Rc<Host>>,
    pub failures: Rc<Recent<RecentFailure>>,
    reloads: Recent<Reload>,
    counts: Cell<ReloadCounts>,
    depths: Mutex<Option<(Instant, Rc<Depths>)>>,
}

impl Reporter {
    pub fn new(name: &str) -> Rc<Self> {
        let identity = Report {
            name: name.to_owned(),
            id: (0..12).map(|_| fastrand::alphanumeric()).collect(),
            hostname: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            version: env!("CARGO_PKG_VERSION"),
            started_ms: Clock::system().now_ms(),
            hindrances: vec![NO_SERVER.into()],
            bucket_bounds_s: Histogram::bounds_s(),
            ..Report::default()
        };
        let (host, failures, reloads, counts, depths) = Default::default();
        Rc::new(Self { identity, host, failures, reloads, counts, depths })
    }

    /// Logs a change to the project's files, and keeps it for the console and the metrics.
    pub fn tell(&self, news: &News) {
        news.log();
        let mut counts = self.counts.get();
        let (count, plugin, outcome, detail) = match news {
            News::Loaded { plugin, hash } => (&mut counts.plugins_loaded, Some(plugin), "loaded", hash.clone()),
            News::Refused { plugin, why, .. } => {
                (&mut counts.plugins_refused, Some(plugin), "refused", why.to_string())
            }
            News::Removed { plugin } => (&mut counts.plugins_removed, Some(plugin), "removed", String::new()),
            News::ManifestLoaded => (&mut counts.manifests_loaded, None, "loaded", String::new()),
            // The cause may quote a value from the manifest, which is for the log alone.
            News::ManifestRefused(_) => {
                (&mut counts.manifests_refused, None, "refused", "the log has the cause".into())
            }
        };
        *count += 1;
        self.reloads.add(Reload { at_ms: Clock::system().now_ms(), plugin: plugin.cloned(), outcome, detail });
        self.counts.set(counts);
    }

    pub async fn answer_admin(self: Rc<Self>, mut questions: mpsc::Receiver<Question>) {
        let answer = |Question { with_depths, answer }| self.report(with_depths).map(|it| drop(answer.send(it)));
        stream::poll_fn(|cx| questions.poll_recv(cx)).for_each_concurrent(64, answer).await;
    }

    pub async fn answer_services(self: Rc<Self>, host: Rc<Host>, listening: impl FnOnce()) {
        let Report { name, id, .. } = &self.identity;
        let subjects = service::VERBS.iter().flat_map(|verb| {
            [format!("$SRV.{verb}"), format!("$SRV.{verb}.{name}"), format!("$SRV.{verb}.{name}.{id}")]
        });
        let answer = async |subject: &str| {
            let verb = subject.split('.').nth(1).unwrap_or_default();
            service::answer(verb, &self.report(verb == "STATS").await).to_string().into_bytes()
        };
        host.nats().respond(subjects, listening, answer).await;
    }

    async fn report(&self, with_depths: bool) -> Report {
        let mut report = self.identity.clone();
        if let Some(host) = self.host.get() {
            let depths = if with_depths { self.depths(host).await } else { Rc::default() };
            let snapshot = host.snapshot();
            let causes = hindrances::lasting();
            for subscription in &snapshot.manifest.subscriptions {
                let status = route_status(host.stations.borrow().get(&subscription.consumer).map(Rc::as_ref), &causes);
                let routes = subscription.route.tree().into_iter();
                report
                    .routes
                    .extend(routes.map(|route| route_report(&snapshot, subscription, route, &status, &depths)));
            }
            report.plugins = plugin_reports(&snapshot);
            report.started = host.has_started();
            report.ready = host.is_ready();
            report.hindrances = if report.ready { Vec::new() } else { why_unready(host, &report, &causes) };
            (report.failed_depth, report.delayed, report.work_records) = (depths.failed, depths.delayed, depths.work);
        } else {
            report.hindrances.extend(hindrances::lasting().into_iter().map(|cause| cause.why));
        }
        let (recent_reloads, recent_failures) = (self.reloads.list(), self.failures.list());
        Report {
            now_ms: Clock::system().now_ms(),
            reloads: self.counts.get(),
            recent_reloads,
            recent_failures,
            ..report
        }
    }

    async fn depths(&self, host: &Host) -> Rc<Depths> {
        let mut kept = self.depths.lock().await;
        if let Some((_, depths)) = kept.as_ref().filter(|(at, _)| at.elapsed() < DEPTHS_KEPT) {
            return depths.clone();
        }
        let asked = tokio::time::timeout(2 * DEPTHS_KEPT, host.nats().depths(&host.snapshot().manifest)).await;
        kept.insert((Instant::now(), Rc::new(asked.ok().and_then(Result::ok).unwrap_or_default()))).1.clone()
    }
}

fn why_unready(host: &Host, report: &Report, causes: &[Cause]) -> Vec<String> {
    let of_host = [
        (!host.nats().is_connected(), NO_SERVER),
        (host.nats().is_being_refused(), "the server's permissions refuse a subject, which the log names"),
        (host.stop.is_cancelled(), "the host is stopping"),
    ];
    let mut reasons: Vec<_> = of_host.into_iter().filter(|(holds, _)| *holds).map(|(_, why)| why.to_owned()).collect();
    let is_a_routes = |cause: &&Cause| report.trees().any(|(_, top, _)| cause.consumer.as_ref() == Some(&top.consumer));
    reasons.extend(causes.iter().filter(|cause| !is_a_routes(cause)).map(|cause| cause.why.clone()));
    reasons.extend(report.routes.iter().filter(|route| route.status != "paused").filter_map(RouteReport::explain));
    let unloaded = report.plugins.iter().filter(|plugin| plugin.hash.is_none());
    reasons.extend(unloaded.map(|plugin| format!("plugin {}: not loaded", plugin.name)));
    reasons
}

/// A top-level route's status, and why it is not serving.
fn route_status(station: Option<&Station>, causes: &[Cause]) -> (&'static str, Option<String>) {
    let Some(station) = station else { return ("waiting", Some("none of its routes has its plugins".into())) };
    let view = station.view();
    let own = causes.iter().filter(|cause| cause.consumer.as_ref() == Some(&view.subscription().consumer));
    let held_up = own.map(|cause| cause.why.clone()).reduce(|first, next| format!("{first}; {next}"));
    match (station.status().clone(), station.trouble.borrow().clone().or(held_up)) {
        (Status::Waits(why), _) => ("waiting", Some(why)),
        (Status::StandsDown(why), _) => ("stood down", Some(why)),
        (_, Some(why)) => ("waiting", Some(why)),
        (Status::Starting, _) => ("starting", None),
        _ if station.is_paused.get() => ("paused", Some("its consumer is paused on the server".into())),
        (Status::StandsBy, _) => ("standby", None),
        (Status::Serving | Status::HoldsLease, _) => ("serving", None),
    }
}

fn route_report(
    snapshot: &Snapshot,
    subscription: &Subscription,
    route: &Route,
    top_status: &(&'static str, Option<String>),
    depths: &Depths,
) -> RouteReport {
    let state = &snapshot.routes[route.index];
    let (status, why) = match &state.lacks {
        Some(why) => ("waiting", Some(why.clone())),
        None => top_status.clone(),
    };
    let (stats, names) =
        (&state.stats, |plugins: &[PluginRef]| plugins.iter().map(|plugin| plugin.name.clone()).collect());
    let [received, handled, dropped, unmatched] =
        [&stats.received, &stats.handled, &stats.dropped, &stats.unmatched].map(|count| count.get());
    let top = std::ptr::eq(route, &subscription.route).then(|| SubscriptionReport {
        delivery: subscription.delivery,
        consumer: subscription.consumer.clone(),
        received,
        handled,
        dropped,
        dropped_connections: stats.dropped_connections.get(),
        unmatched,
        backlog: match subscription.delivery {
            Delivery::Durable => depths.backlog.get(&subscription.consumer).copied(),
            Delivery::Core => Some(received.saturating_sub(handled + dropped)),
        },
        retries_waiting: depths
            .retries
            .get(&subscription.consumer)
            .map(|queued| queued + stats.keys_waiting.load(Relaxed)),
        ages: stats.ages.read(),
    });
    RouteReport {
        path: route.path.clone(),
        subject: route.subject.to_string(),
        interceptors: names(&route.interceptors),
        steps: route.stages().iter().map(|stage| names(stage)).collect(),
        emits: route.emits.iter().map(ToString::to_string).collect(),
        status,
        why,
        succeeded: stats.succeeded.get(),
        retried: stats.retried.get(),
        failed: stats.failed.lock().clone(),
        posted: stats.posted.get(),
        calls: stats.calls.read(),
        top,
    }
}

fn plugin_reports(snapshot: &Snapshot) -> Vec<PluginReport> {
    let loaded = snapshot.manifest.plugins.iter().zip(&snapshot.plugins);
    let reports = loaded.map(|(spec, plugin)| {
        let stats = plugin.as_ref().map(|plugin| plugin.profile.stats.clone()).unwrap_or_default();
        let (calls, fuel, memory_bytes) = (stats.calls.get(), stats.fuel.get(), stats.memory.load(Relaxed));
        PluginReport {
            name: spec.name.clone(),
            hash: plugin.as_ref().map(|plugin| plugin.module.hash.clone()),
            calls,
            fuel,
            memory_bytes,
        }
    });
    reports.collect()
}
