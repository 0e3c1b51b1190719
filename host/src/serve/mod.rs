//! The running host: starts a task for each route, swaps snapshots under them, and stops them.

mod core_route;
mod courier;
mod dispatch;
mod ordered;
mod places;
mod pressure;
mod reloader;
mod reporter;
mod station;
mod stored;
mod upkeep;

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use sandpost_core::{
    manifest::Manifest,
    route::{Delivery, Subscription},
};
use tokio::{
    net::TcpListener,
    sync::{Notify, RwLock, mpsc, watch},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::reloader::{Files, StartError};
use self::{
    reporter::Reporter,
    station::{Station, Status, View},
};
use crate::{
    broker::nats::Nats,
    clock::Clock,
    observe::{admin, hindrances, repeats, trace::Tracer},
    outside::Outside,
    pipeline::{Pipeline, Witness},
    reload::Snapshot,
    sandbox::Sandbox,
    web::PooledClient,
};

/// Of the time allowed for stopping, the part kept for handing events back and confirming acknowledgements.
const CLOSING_TIME: Duration = Duration::from_secs(2);

pub struct Host {
    pipeline: Pipeline<Nats>,
    sandbox: Arc<Sandbox>,
    outside: Outside,
    snapshot: watch::Sender<Arc<Snapshot>>,
    /// By consumer. A route with nothing that can run has none.
    stations: RefCell<HashMap<String, Rc<Station>>>,
    status_changed: Notify,
    has_started: Cell<bool>,
    /// Held while the server is being prepared for a new manifest, so that routes of the old one do not undo it.
    reloading: RwLock<()>,
    /// How long events that are running get to finish when their route stops.
    finishing_time: Duration,
    stop: CancellationToken,
    tasks: TaskTracker,
}

pub struct Options {
    pub stop: CancellationToken,
    /// How long stopping may take.
    pub grace: Duration,
    pub admin: Option<TcpListener>,
    pub tracer: Tracer,
    pub witness: Rc<dyn Witness>,
}

/// Serves until told to stop.
pub async fn run(files: Files, Options { stop, grace, admin, tracer, witness }: Options) -> Result<(), StartError> {
    let (reporter, mut chores) =
        (Reporter::new(&files.manifest.names.0), vec![crate::own_task(upkeep::summarise_logs())]);
    if let Some(listener) = admin {
        let (asker, questions) = mpsc::channel(64);
        chores.extend([
            crate::own_task(admin::serve(listener, asker)),
            crate::own_task(reporter.clone().answer_admin(questions)),
        ]);
    }
    let Some(started) = stop.run_until_cancelled(files.start()).await else { return Ok(()) };
    let (mut reloader, nats, snapshot) = started?;
    let host = Rc::new(Host {
        outside: Outside::new(Arc::new(PooledClient::default()), nats.plugin_buses()),
        pipeline: Pipeline {
            broker: nats,
            clock: Clock::system(),
            tracer,
            witnesses: vec![witness, reporter.failures.clone()],
            stand_ins: HashMap::new(),
        },
        sandbox: reloader.sandbox.clone(),
        snapshot: watch::Sender::new(snapshot.clone()),
        stations: RefCell::default(),
        status_changed: Notify::new(),
        has_started: Cell::new(false),
        reloading: RwLock::new(()),
        finishing_time: grace.saturating_sub(CLOSING_TIME).max(grace / 2),
        stop,
        tasks: TaskTracker::new(),
    });
    host.sandbox.compile_in_background();
    host.adopt(snapshot, None);
    host.tasks.spawn_local(stored::post_delayed(host.clone()));
    host.tasks.spawn_local(upkeep::look_after_leftovers(host.clone()));
    reporter.host.get_or_init(|| host.clone());
    chores.extend([
        crate::own_task(upkeep::release_idle(host.clone())),
        crate::own_task(host.nats().clone().watch_for_twin()),
        crate::own_task(host.clone().make_known(reporter.clone())),
    ]);
    host.stop.run_until_cancelled(reloader.keep_current(&host, &reporter)).await;
    host.shut_down(grace).await;
    Ok(())
}

impl Host {
    fn nats(&self) -> &Nats {
        &self.pipeline.broker
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.borrow().clone()
    }

    /// Whether every route is serving, as far as the host can tell.
    pub fn is_ready(&self) -> bool {
        self.nats().is_connected()
            && self.snapshot.borrow().plugins.iter().all(Option::is_some)
            && self.stations.borrow().values().all(|station| station.is_ready())
            && !self.nats().is_being_refused()
            && hindrances::lasting().is_empty()
            && !self.stop.is_cancelled()
    }

    /// Whether what is published to the routes' subjects is stored or heard. Once it has been, this stays true.
    pub fn has_started(&self) -> bool {
        let is_listening = |station: &Rc<Station>| {
            station.view().subscription().delivery == Delivery::Durable || *station.status() == Status::Serving
        };
        let is_stored = |route: &Subscription| route.delivery == Delivery::Core || self.nats().captures(route);
        if !self.has_started.get() {
            let snapshot = self.snapshot();
            let all_are_stored = snapshot.manifest.subscriptions.iter().all(is_stored);
            self.has_started.set(all_are_stored && self.stations.borrow().values().all(is_listening));
        }
        self.has_started.get()
    }

    /// Makes `snapshot` the one that new events get. A route is restarted only if how it reads has changed.
    fn adopt(self: &Rc<Self>, snapshot: Arc<Snapshot>, before: Option<&Snapshot>) {
        log_waiting_routes(&snapshot, before);
        self.nats().set_manifest(&snapshot.manifest);
        self.outside.keep_only(&snapshot.manifest.plugins);
        let mut old = self.stations.take();
        for (index, subscription) in snapshot.manifest.subscriptions.iter().enumerate() {
            if subscription.route.leaves().all(|leaf| snapshot.routes[leaf.index].lacks.is_some()) {
                continue;
            }
            let view = View { snapshot: snapshot.clone(), index };
            let station = match old.remove(&subscription.consumer) {
                Some(station)
                    if station.view().subscription().reads_like(subscription) && !station.stop.is_cancelled() =>
                {
                    station.with_view(view)
                }
                replaced => self.start_station(view, replaced),
            };
            self.stations.borrow_mut().insert(subscription.consumer.clone(), station);
        }
        old.values().for_each(|station| station.stop.cancel());
        self.snapshot.send_replace(snapshot);
        self.status_changed.notify_waiters();
    }

    /// Stops the durable routes whose place `next` will move, so that none handles an event that its successor will.
    fn stop_moving_routes(&self, next: &Manifest) {
        for route in &next.subscriptions {
            if let Some(station) = self.stations.borrow().get(&route.consumer)
                && let old = station.view()
                && old.subscription().delivery == Delivery::Durable
                && old.subscription().route.subject != route.route.subject
            {
                station.stop.cancel();
            }
        }
    }

    fn start_station(self: &Rc<Self>, view: View, replaced: Option<Rc<Station>>) -> Rc<Station> {
        let (delivery, station) = (view.subscription().delivery, Station::new(self, view));
        let (host, serving) = (self.clone(), station.clone());
        self.tasks.spawn_local(tokio::task::unconstrained(async move {
            let _ended = serving.ended.drop_guard_ref();
            match delivery {
                Delivery::Core => core_route::serve(&host, &serving, replaced).await,
                Delivery::Durable => {
                    serving.succeed(&host, replaced).await;
                    stored::serve(&host, &serving).await;
                }
            }
        }));
        station
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        while !holds() {
            // The connection's state is part of readiness, and changes without notice.
            let _ = tokio::time::timeout(Duration::from_millis(500), self.status_changed.notified()).await;
        }
    }

    /// Waits until every route has begun to serve, or has said why it cannot.
    async fn settled(&self) {
        let begun = || self.stations.borrow().values().all(|station| *station.status() != Status::Starting);
        let _ = tokio::time::timeout(Duration::from_secs(15), self.until(begun)).await;
    }

    /// Answers the services API, and says so once the host is ready.
    async fn make_known(self: Rc<Self>, reporter: Rc<Reporter>) {
        let listening = Notify::new();
        let announce = async {
            listening.notified().await;
            self.until(|| self.is_ready()).await;
            let manifest = self.snapshot().manifest.clone();
            tracing::info!(name = %manifest.names.0, routes = manifest.leaves().count(), "ready");
        };
        tokio::join!(reporter.answer_services(self.clone(), || listening.notify_one()), announce);
    }

    async fn shut_down(&self, grace: Duration) {
        tracing::info!("stopping: finishing the events that are running");
        self.tasks.close();
        let stopped = async {
            self.tasks.wait().await;
            self.nats().flush().await
        };
        if tokio::time::timeout(grace, stopped).await != Ok(true) {
            tracing::warn!(
                "the server has not confirmed the last acknowledgements, so some events may be handled again"
            );
        }
        repeats::summarise(true);
        log_totals(&self.snapshot());
        tracing::info!("stopped");
    }
}

fn log_waiting_routes(snapshot: &Snapshot, before: Option<&Snapshot>) {
    let lacking = |snapshot: &Snapshot| -> Vec<_> {
        snapshot
            .manifest
            .routes()
            .filter_map(|route| Some((route.path.clone(), snapshot.routes[route.index].lacks.clone()?)))
            .collect()
    };
    let known: std::collections::HashSet<_> = before.map(lacking).into_iter().flatten().collect();
    for (route, why) in lacking(snapshot).into_iter().filter(|lack| !known.contains(lack)) {
        tracing::warn!(%route, "route is waiting: {why}");
    }
}

fn log_totals(snapshot: &Snapshot) {
    for top in snapshot.manifest.subscriptions.iter().map(|subscription| &subscription.route) {
        let stats = &snapshot.routes[top.index].stats;
        let failed: u64 =
            top.tree().iter().map(|route| snapshot.routes[route.index].stats.failed.lock().values().sum::<u64>()).sum();
        let [received, handled, dropped, unmatched] =
            [&stats.received, &stats.handled, &stats.dropped, &stats.unmatched].map(|it| it.get());
        tracing::info!(route = %top.path, received, handled, dropped, unmatched, failed, "route totals");
    }
}
