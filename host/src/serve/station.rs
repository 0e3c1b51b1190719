//! One top-level route on a running host: what it serves with now, and how it is doing.

use std::{
    cell::{Cell, Ref, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use sandpost_core::{job::Job, route::Subscription, text::one_line};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Host;
use crate::{
    broker::nats::Nats,
    observe::stats::RouteStats,
    pipeline::{Arrival, Run},
    reload::Snapshot,
    sandbox::Caller,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    Starting,
    Serving,
    HoldsLease,
    /// Another host holds the lease on this ordered route.
    StandsBy,
    Waits(String),
    StandsDown(String),
}

/// One subscription of one snapshot.
#[derive(Clone)]
pub struct View {
    pub snapshot: Arc<Snapshot>,
    pub index: usize,
}

impl View {
    pub fn subscription(&self) -> &Subscription {
        &self.snapshot.manifest.subscriptions[self.index]
    }

    pub fn stats(&self) -> &RouteStats {
        &self.snapshot.routes[self.subscription().route.index].stats
    }

    /// Counts a stored event that has had its first outcome.
    pub fn count_handled(&self, since_epoch: Duration, stored_ms: u64) {
        self.stats().handled.add(1);
        self.stats().ages.observe(since_epoch.saturating_sub(Duration::from_millis(stored_ms)));
    }

    pub fn run<'a>(
        &'a self,
        host: &'a Host,
        caller: &'a Arc<Caller>,
        job: &'a Job,
        arrival: Arrival<'a>,
    ) -> Run<'a, Nats> {
        Run {
            pipeline: &host.pipeline,
            snapshot: &self.snapshot,
            subscription: self.subscription(),
            caller,
            job,
            arrival,
        }
    }
}

pub struct Station {
    view: RefCell<Rc<View>>,
    status: RefCell<Status>,
    /// Why the server cannot be asked about the route's consumer just now.
    pub trouble: RefCell<Option<String>>,
    /// Someone has paused its consumer on the server.
    pub is_paused: Cell<bool>,
    pub caller: Arc<Caller>,
    pub stop: CancellationToken,
    pub ended: CancellationToken,
}

impl Station {
    pub fn new(host: &Host, view: View) -> Rc<Self> {
        let caller = Caller::new(&host.sandbox, view.subscription(), host.outside.clone());
        let (view, status) = (Rc::new(view).into(), Status::Starting.into());
        Rc::new(Self {
            view,
            status,
            trouble: RefCell::default(),
            is_paused: Cell::new(false),
            caller,
            stop: host.stop.child_token(),
            ended: CancellationToken::new(),
        })
    }

    pub fn view(&self) -> Rc<View> {
        self.view.borrow().clone()
    }

    pub fn with_view(self: Rc<Self>, view: View) -> Rc<Self> {
        self.view.replace(Rc::new(view));
        self
    }

    pub fn status(&self) -> Ref<'_, Status> {
        self.status.borrow()
    }

    pub fn is_ready(&self) -> bool {
        matches!(*self.status(), Status::Serving | Status::HoldsLease | Status::StandsBy)
            && self.trouble.borrow().is_none()
    }

    pub fn set_status(&self, host: &Host, status: Status) {
        if self.status.replace(status.clone()) == status {
            return;
        }
        let view = self.view();
        let route = &view.subscription().route.path;
        match &status {
            Status::Starting => {}
            Status::Serving => tracing::info!(%route, "route is serving"),
            Status::HoldsLease => tracing::info!(%route, "route is serving: route holds the lease"),
            Status::StandsBy => tracing::info!(%route, "route stands by: another host has its lease"),
            Status::Waits(why) => tracing::warn!(%route, "route is waiting: {}", one_line(why)),
            Status::StandsDown(why) => tracing::warn!(%route, "route stands down: {}", one_line(why)),
        }
        host.status_changed.notify_waiters();
    }

    /// Takes over from another. Its events finish alongside, unless order has to begin with this one.
    pub async fn succeed(&self, host: &Host, replaced: Option<Rc<Self>>) {
        let is_ordered = |station: &Self| station.view().subscription().order_by.is_some();
        let Some(replaced) = replaced else { return };
        replaced.stop.cancel();
        if is_ordered(self)
            && !is_ordered(&replaced)
            && timeout(Duration::from_secs(2), replaced.ended.cancelled()).await.is_err()
        {
            self.set_status(host, Status::Waits("events that were begun without order must finish first".into()));
            replaced.ended.cancelled().await;
        }
    }
}
