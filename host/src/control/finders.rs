//! Finds the consumers of a route, and the one of delayed messages, and says when it cannot.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use sandpost_core::route::DeliveryMode;

use super::{
    Host,
    route_task::RouteTask,
    session::{Consumers, Finder, keep_reading},
};
use crate::{
    adapters::nats::admin::{EnsureMode, ProvisionError, RouteConsumer},
    engine::{Assignment, RouteConfig, Shard, Status},
    observe::{hindrances::Hindrance, repeats},
};

/// A core route takes over a durable consumer of its name after this many looks in a row find nobody reading it.
const UNREAD_LOOKS: u32 = 2;

/// Serves a route's stored events and its retries.
pub async fn serve_stored(host: &Host, task: &RouteTask) {
    let finder = RouteFinder { host, task, unread_looks: Cell::new(UNREAD_LOOKS) };
    keep_reading(host, &task.shard, &task.stop, finder).await;
}

pub async fn serve_delays(host: Rc<Host>) {
    let shard = Shard::new(&host.engine, Assignment::Delays);
    let finder = DelayFinder { host: &host, hindrance: RefCell::default() };
    // The dispatcher gives up the thread by the clock, so the runtime's budget would only get in its way.
    tokio::task::unconstrained(keep_reading(&host, &shard, &host.stop, finder)).await;
}

struct RouteFinder<'a> {
    host: &'a Host,
    task: &'a RouteTask,
    unread_looks: Cell<u32>,
}

impl RouteFinder<'_> {
    /// A core route that starts takes over at once the consumer that it had as a durable route. If that consumer comes
    /// back, another host has it in its manifest, and is left alone for as long as it reads it.
    async fn leftover_consumer(
        &self,
        route: &RouteConfig,
        last: Option<&RouteConsumer>,
    ) -> Result<Option<RouteConsumer>, ProvisionError> {
        let admin = &self.host.nats().admin;
        let subscription = route.subscription();
        let leftover = admin.migration().leftover_consumer(subscription, last).await?;
        let is_taking_over = self.unread_looks.get() >= UNREAD_LOOKS || last.is_some_and(|last| !last.is_drained());
        if is_taking_over {
            admin
                .events_stream()
                .release_for_core_route(&subscription.route.subject, &route.snapshot().manifest)
                .await?;
        }
        let is_unread = !is_taking_over && leftover.as_ref().is_some_and(|leftover| !leftover.is_being_read());
        self.unread_looks.update(|looks| if is_unread { looks + 1 } else { 0 });
        Ok(leftover.filter(|_| is_taking_over))
    }
}

impl Finder for RouteFinder<'_> {
    async fn find(&self, last: &Consumers) -> Result<Consumers, ProvisionError> {
        let _no_reload = self.host.reloading.read().await;
        let nats = self.host.nats();
        let route = self.task.route();
        let subscription = route.subscription();
        let last = last.events.as_ref();
        if let Some(drained) = last.filter(|events| events.is_drained()) {
            nats.admin.migration().finish(drained, &route.snapshot().manifest).await?;
        }
        let events = match subscription.delivery {
            DeliveryMode::Durable => {
                nats.admin.consumers().ensure_for_route(subscription, EnsureMode::Resume(last)).await?
            }
            DeliveryMode::Core if nats.client.has_jetstream() => self.leftover_consumer(&route, last).await?,
            DeliveryMode::Core => return Ok(Consumers::default()),
        };
        let is_paused = events.as_ref().is_some_and(RouteConsumer::is_paused);
        if self.task.is_paused.replace(is_paused) != is_paused {
            let route = &subscription.route.path;
            tracing::info!(%route, "its consumer is {} on the server", if is_paused { "paused" } else { "resumed" });
        }
        Ok(Consumers { events, records: Some(nats.admin.consumers().ensure_retries(&subscription.consumer).await?) })
    }

    fn report(&self, error: Option<&ProvisionError>) {
        let shard = &self.task.shard;
        let config = self.task.route();
        let route = &config.subscription().route.path;
        if config.subscription().delivery == DeliveryMode::Core {
            if let Some(error) = error {
                repeats::warn(&format!("core route `{route}` cannot read its stored events"), error);
            }
            return shard.set_status(Status::Serving);
        }
        self.task.trouble.replace(error.map(|error| format!("its consumer cannot be reached: {error}")));
        match error {
            None => shard.engine.status_changed.notify_waiters(),
            Some(ProvisionError::Transient(why)) => {
                repeats::warn(&format!("route `{route}` cannot reach its consumer"), why);
            }
            Some(ProvisionError::Superseded(why)) => shard.set_status(Status::StandsDown(why.clone())),
            Some(other) => shard.set_status(Status::Waits(other.to_string())),
        }
    }
}

struct DelayFinder<'a> {
    host: &'a Host,
    hindrance: RefCell<Hindrance>,
}

impl Finder for DelayFinder<'_> {
    async fn find(&self, _: &Consumers) -> Result<Consumers, ProvisionError> {
        let nats = self.host.nats();
        if !nats.client.has_jetstream() {
            return Ok(Consumers::default());
        }
        Ok(Consumers { events: None, records: Some(nats.admin.consumers().ensure_delays().await?) })
    }

    fn report(&self, error: Option<&ProvisionError>) {
        const WHAT: &str = "cannot read the delayed messages";
        let mut hindrance = self.hindrance.borrow_mut();
        let has_durable_route =
            || self.host.manifest().subscriptions.iter().any(|route| route.delivery == DeliveryMode::Durable);
        match error {
            None => hindrance.clear(),
            Some(error) if has_durable_route() => hindrance.set(None, format_args!("{WHAT}: {error}")),
            // Core routes are often run by a user who may not use JetStream at all.
            Some(error) => repeats::warn(WHAT, error),
        }
    }
}
