//! The release that a host serves, and the task of each of its routes.

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, HashSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use sandpost_core::{manifest::Manifest, route::DeliveryMode};
use tokio::{
    sync::{RwLock, watch},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::route_task::RouteTask;
use crate::{
    adapters::nats::Nats,
    engine::{Config, Engine, Status},
    observe::repeats,
    reload::Snapshot,
};

/// Of the time allowed for stopping, the part kept for sending naks and confirming acks.
const CLOSING_TIME: Duration = Duration::from_secs(2);

pub struct Host {
    pub engine: Rc<Engine<Nats>>,
    pub config: watch::Sender<Rc<Config>>,
    /// By consumer. A route with nothing that can run has none.
    pub routes: RefCell<HashMap<String, Rc<RouteTask>>>,
    pub has_started: Cell<bool>,
    /// Held while the server is being prepared for a new manifest, so that routes of the old one do not undo it.
    pub reloading: RwLock<()>,
    /// How long events that are running get to finish when their route stops.
    pub finishing_time: Duration,
    pub stop: CancellationToken,
    pub tasks: TaskTracker,
}

impl Host {
    /// `grace` is how long stopping may take.
    pub fn start(engine: Engine<Nats>, snapshot: Arc<Snapshot>, stop: CancellationToken, grace: Duration) -> Rc<Self> {
        log_waiting_routes(&snapshot, None);
        let host = Rc::new(Self {
            engine: Rc::new(engine),
            config: watch::Sender::new(Config::new(snapshot, None)),
            routes: RefCell::default(),
            has_started: Cell::new(false),
            reloading: RwLock::new(()),
            finishing_time: grace.saturating_sub(CLOSING_TIME).max(grace / 2),
            stop,
            tasks: TaskTracker::new(),
        });
        host.update_routes();
        host
    }

    pub fn nats(&self) -> &Nats {
        &self.engine.broker
    }

    pub fn config(&self) -> Rc<Config> {
        self.config.borrow().clone()
    }

    pub fn manifest(&self) -> Arc<Manifest> {
        self.config.borrow().snapshot.manifest.clone()
    }

    /// Makes `snapshot` the one that new events get.
    pub fn adopt(self: &Rc<Self>, snapshot: Arc<Snapshot>) {
        let before = self.config();
        log_waiting_routes(&snapshot, Some(&before.snapshot));
        self.config.send_replace(Config::new(snapshot, Some(&before)));
        self.update_routes();
    }

    /// A route's task is restarted only if how it reads has changed.
    fn update_routes(self: &Rc<Self>) {
        let config = self.config();
        let snapshot = &config.snapshot;
        self.nats().client.set_manifest(&snapshot.manifest);
        self.engine.capabilities.keep_only(&snapshot.manifest.plugins);
        let mut old = self.routes.take();
        for route in config.routes() {
            let subscription = route.subscription();
            if subscription.route.leaves().all(|leaf| snapshot.lacks[leaf.index].is_some()) {
                continue;
            }
            let consumer = subscription.consumer.clone();
            let task = match old.remove(&consumer) {
                Some(task) if task.route().subscription().reads_like(subscription) && !task.stop.is_cancelled() => {
                    task.shard.reconfigure(route);
                    task
                }
                replaced => RouteTask::start(self, route, replaced),
            };
            self.routes.borrow_mut().insert(consumer, task);
        }
        for removed in old.values() {
            removed.stop.cancel();
        }
        self.engine.status_changed.notify_waiters();
    }

    /// Stops the durable routes whose consumers `next` will migrate, so that none handles an event that its successor
    /// will.
    pub fn stop_migrating_routes(&self, next: &Manifest) {
        for route in &next.subscriptions {
            if let Some(task) = self.routes.borrow().get(&route.consumer)
                && let old = task.route()
                && old.subscription().delivery == DeliveryMode::Durable
                && old.subscription().route.subject != route.route.subject
            {
                task.stop.cancel();
            }
        }
    }

    pub async fn until(&self, holds: impl Fn() -> bool) {
        while !holds() {
            // The connection's state is part of readiness, and changes without notice.
            let _ = timeout(Duration::from_millis(500), self.engine.status_changed.notified()).await;
        }
    }

    /// Waits until every route has begun to serve, or has said why it cannot.
    pub async fn routes_begun(&self) {
        let have_begun = || self.routes.borrow().values().all(|task| *task.shard.status() != Status::Starting);
        let _ = timeout(Duration::from_secs(15), self.until(have_begun)).await;
    }

    pub async fn shut_down(&self, grace: Duration) {
        tracing::info!("stopping: finishing the events that are running");
        self.tasks.close();
        let stopped = async {
            self.tasks.wait().await;
            self.nats().client.flush().await
        };
        if timeout(grace, stopped).await != Ok(true) {
            tracing::warn!(
                "the server has not confirmed the last acknowledgements, so some events may be handled again"
            );
        }
        repeats::summarise(true);
        log_totals(&self.config());
        tracing::info!("stopped");
    }
}

fn log_waiting_routes(snapshot: &Snapshot, before: Option<&Snapshot>) {
    let known: HashSet<_> = before.into_iter().flat_map(waiting_routes).collect();
    for (route, why) in waiting_routes(snapshot).filter(|waiting| !known.contains(waiting)) {
        tracing::warn!(%route, "route is waiting: {why}");
    }
}

/// Each one's path, and what it lacks.
fn waiting_routes(snapshot: &Snapshot) -> impl Iterator<Item = (&String, &String)> {
    snapshot.manifest.routes().filter_map(|route| Some((&route.path, snapshot.lacks[route.index].as_ref()?)))
}

fn log_totals(config: &Config) {
    for top in config.snapshot.manifest.subscriptions.iter().map(|subscription| &subscription.route) {
        let stats = config.stats(top);
        let failed: u64 =
            top.tree().iter().map(|route| config.stats(route).failed.borrow().values().sum::<u64>()).sum();
        tracing::info!(
            route = %top.path,
            received = stats.received.get(),
            handled = stats.handled.get(),
            dropped = stats.dropped.get(),
            unmatched = stats.unmatched.get(),
            failed,
            "route totals"
        );
    }
}
