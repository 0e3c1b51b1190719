//! The task that serves one top-level route on a running host.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use sandpost_core::route::DeliveryMode;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{Host, core_route, finders};
use crate::{
    adapters::nats::Nats,
    engine::{Assignment, RouteConfig, Shard, Status},
};

pub struct RouteTask {
    pub shard: Rc<Shard<Nats>>,
    /// Why the server cannot be asked about the route's consumer just now.
    pub trouble: RefCell<Option<String>>,
    /// Someone has paused its consumer on the server.
    pub is_paused: Cell<bool>,
    pub stop: CancellationToken,
    ended: CancellationToken,
}

impl RouteTask {
    /// It takes over from `replaced`, which served an earlier version of the route.
    pub fn start(host: &Rc<Host>, route: RouteConfig, replaced: Option<Rc<Self>>) -> Rc<Self> {
        let delivery = route.subscription().delivery;
        let task = Rc::new(Self {
            shard: Rc::new(Shard::new(&host.engine, Assignment::Route(route))),
            trouble: RefCell::default(),
            is_paused: Cell::new(false),
            stop: host.stop.child_token(),
            ended: CancellationToken::new(),
        });
        let serving = task.clone();
        let serving_host = host.clone();
        // The dispatcher gives up the thread by the clock, so the runtime's budget would only get in its way.
        host.tasks.spawn_local(tokio::task::unconstrained(async move {
            let _ended = serving.ended.drop_guard_ref();
            match delivery {
                DeliveryMode::Core => core_route::serve(&serving_host, &serving, replaced).await,
                DeliveryMode::Durable => {
                    serving.take_over(replaced).await;
                    finders::serve_stored(&serving_host, &serving).await;
                }
            }
        }));
        task
    }

    pub fn route(&self) -> RouteConfig {
        self.shard.route().expect("its shard was made for a route")
    }

    /// The other's events finish alongside this one's, unless order has to begin with this one.
    async fn take_over(&self, replaced: Option<Rc<Self>>) {
        let is_ordered = |task: &Self| task.route().subscription().order_by.is_some();
        let Some(replaced) = replaced else { return };
        replaced.stop.cancel();
        if is_ordered(self)
            && !is_ordered(&replaced)
            && timeout(Duration::from_secs(2), replaced.ended.cancelled()).await.is_err()
        {
            self.shard.set_status(Status::Waits("events that were begun without order must finish first".into()));
            replaced.ended.cancelled().await;
        }
    }
}
