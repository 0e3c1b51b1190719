//! Gathers the host's report for whoever asks: the admin address and the NATS services API.

use std::{
    cell::{Cell, OnceCell},
    rc::Rc,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, StreamExt, stream};
use sandpost_core::route::{DeliveryMode, PluginRef, Route, Subscription};
use tokio::sync::{Mutex, mpsc};

use super::{
    Host,
    readiness::{self, NO_SERVER, Shown},
};
use crate::{
    adapters::nats::{
        admin::{Depths, depths},
        client::responder,
    },
    clock::Clock,
    engine::Config,
    observe::{
        admin::Question,
        hindrances,
        journal::Recent,
        report::{PluginReport, RecentFailure, Reload, ReloadCounts, Report, RouteReport, SubscriptionReport},
        service,
        stats::{Histogram, RouteStats},
    },
    reload::News,
};

/// However many ask, the server is asked about its queues at most this often, and waited for at most as long.
const DEPTHS_KEPT: Duration = Duration::from_millis(500);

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
        Rc::new(Self {
            identity,
            host: OnceCell::new(),
            failures: Rc::default(),
            reloads: Recent::default(),
            counts: Cell::default(),
            depths: Mutex::default(),
        })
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
        responder::respond(&host.nats().client, subjects, listening, answer).await;
    }

    async fn report(&self, with_depths: bool) -> Report {
        let mut report = self.identity.clone();
        if let Some(host) = self.host.get() {
            let depths = if with_depths { self.depths(host).await } else { Rc::default() };
            let config = host.config();
            let causes = hindrances::lasting();
            for subscription in &config.snapshot.manifest.subscriptions {
                for (route, shown) in readiness::show_tree(host, &config.snapshot, subscription, &causes) {
                    report.routes.push(route_report(config.stats(route), subscription, route, shown, &depths));
                }
            }
            report.plugins = plugin_reports(&config);
            report.started = readiness::has_started(host);
            report.hindrances = readiness::why_unready(host);
            report.ready = report.hindrances.is_empty();
            report.failed_depth = depths.failed;
            report.delayed = depths.delayed;
            report.work_records = depths.work;
        } else {
            report.hindrances.extend(hindrances::lasting().into_iter().map(|cause| cause.why));
        }
        Report {
            now_ms: Clock::system().now_ms(),
            reloads: self.counts.get(),
            recent_reloads: self.reloads.list(),
            recent_failures: self.failures.list(),
            ..report
        }
    }

    async fn depths(&self, host: &Host) -> Rc<Depths> {
        let mut kept = self.depths.lock().await;
        if let Some((_, depths)) = kept.as_ref().filter(|(at, _)| at.elapsed() < DEPTHS_KEPT) {
            return depths.clone();
        }
        let asked = tokio::time::timeout(2 * DEPTHS_KEPT, depths(&host.nats().admin, &host.manifest())).await;
        kept.insert((Instant::now(), Rc::new(asked.ok().and_then(Result::ok).unwrap_or_default()))).1.clone()
    }
}

fn route_report(
    stats: &RouteStats,
    subscription: &Subscription,
    route: &Route,
    Shown { status, why }: Shown,
    depths: &Depths,
) -> RouteReport {
    let names = |plugins: &[PluginRef]| plugins.iter().map(|plugin| plugin.name.clone()).collect();
    let received = stats.received.get();
    let handled = stats.handled.get();
    let dropped = stats.dropped.get();
    let top = std::ptr::eq(route, &subscription.route).then(|| SubscriptionReport {
        delivery: subscription.delivery,
        consumer: subscription.consumer.clone(),
        received,
        handled,
        dropped,
        dropped_connections: stats.dropped_connections.get(),
        unmatched: stats.unmatched.get(),
        backlog: match subscription.delivery {
            DeliveryMode::Durable => depths.backlog.get(&subscription.consumer).copied(),
            DeliveryMode::Core => Some(received.saturating_sub(handled + dropped)),
        },
        retries_waiting: depths.retries.get(&subscription.consumer).map(|queued| queued + stats.keys_waiting.get()),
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
        failed: stats.failed.borrow().clone(),
        posted: stats.posted.get(),
        calls: stats.calls.read(),
        top,
    }
}

fn plugin_reports(config: &Config) -> Vec<PluginReport> {
    let snapshot = &config.snapshot;
    let plugins = snapshot.manifest.plugins.iter().zip(&snapshot.plugins).zip(&config.plugin_stats);
    let reports = plugins.map(|((spec, loaded), stats)| PluginReport {
        name: spec.name.clone(),
        hash: loaded.as_ref().map(|plugin| plugin.module.hash.clone()),
        calls: stats.calls.get(),
        fuel: stats.fuel.get(),
        memory_bytes: loaded.as_ref().map_or(0, |plugin| plugin.profile.memory.load(Relaxed)),
    });
    reports.collect()
}
