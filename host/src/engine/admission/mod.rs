//! Every bound on what a host takes on.
//!
//! - [`Window`]: the events that one source holds, in count and in bytes, and the bytes that it has asked for.
//! - [`HostBudget`]: the same for all sources together.
//! - [`Admission`]: a route's calls at once, their backlog, and their outputs that are not yet published.

mod bounds;
mod budget;
mod reentry;
mod window;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    sync::Arc,
};

use sandpost_core::{event::Post, output::Checked};
use tokio::sync::{Semaphore, SemaphorePermit};

use self::reentry::Reentry;
pub use self::{
    bounds::MOST_KEYS,
    budget::{HostBudget, PullSize, Reservation},
    window::{Charge, Window},
};
use super::{
    RouteConfig,
    ports::{Arrival, CoreArrival, Delivery},
};
use crate::{
    capabilities::Capabilities,
    sandbox::{Counted, RouteContext, Scheduler, Unpublished},
    task::Waiters,
};

pub struct Admission {
    pub(super) context: Arc<RouteContext>,
    /// A permit for each thread that the route's costly expressions may take.
    pub(super) evaluations: Arc<Semaphore>,
    /// A permit for each call that the route's `concurrency` allows.
    slots: Semaphore,
    slot_freed: Waiters,
    has_ended_a_call: Cell<bool>,
    route: Rc<Shared>,
    /// A plugin that asks its own route holds a slot while it waits. So that it cannot be waiting for itself, such
    /// requests have an admission of their own at each hop count.
    reentrant: RefCell<BTreeMap<u32, Rc<Self>>>,
}

struct Shared {
    budget: Rc<HostBudget>,
    capabilities: Capabilities,
    concurrency: usize,
    reentry: Option<Reentry>,
}

/// One of the calls that a route's `concurrency` allows.
pub struct Slot<'a> {
    admission: &'a Admission,
    permit: Option<SemaphorePermit<'a>>,
}

impl Admission {
    pub(super) fn new(budget: &Rc<HostBudget>, capabilities: &Capabilities, route: Option<&RouteConfig>) -> Self {
        let concurrency = route.and_then(|route| route.subscription().concurrency);
        Self::of(Rc::new(Shared {
            budget: budget.clone(),
            capabilities: capabilities.clone(),
            concurrency: concurrency.unwrap_or(bounds::DEFAULT_CONCURRENCY),
            reentry: route.map(Reentry::new),
        }))
    }

    fn of(route: Rc<Shared>) -> Self {
        let unpublished = Unpublished::new(bounds::MOST_UNPUBLISHED_BYTES);
        let reentry = route.reentry.as_ref().map(Reentry::mark);
        Self {
            context: RouteContext::new(route.capabilities.clone(), unpublished, reentry),
            evaluations: Arc::new(Semaphore::new(bounds::EVALUATION_THREADS)),
            slots: Semaphore::new(route.concurrency),
            slot_freed: Waiters::default(),
            has_ended_a_call: Cell::new(false),
            route,
            reentrant: RefCell::default(),
        }
    }

    pub(super) fn reconfigure(&self, route: &RouteConfig) {
        if let Some(reentry) = &self.route.reentry {
            reentry.reconfigure(route);
        }
    }

    /// A window for a source that can leave what does not fit with its broker.
    pub fn window(&self) -> Rc<Window> {
        Window::new(self.route.budget.clone(), bounds::STORED)
    }

    /// A window for a source that must shed what does not fit. It takes no room from those that can wait.
    pub fn core_window(&self) -> Rc<Window> {
        Window::new(Rc::default(), bounds::CORE)
    }

    /// A window for the parked events that are being resumed.
    pub(super) fn resume_window(&self) -> Rc<Window> {
        let budget = self.route.budget.clone();
        let count = budget.most_resumed;
        Window::new(budget, bounds::Bounds { count, ..bounds::STORED })
    }

    /// Whether `message` is a request from one of this route's own plugins, on this host or another.
    pub fn is_reentrant(&self, message: &Post) -> bool {
        self.route.reentry.as_ref().is_some_and(|reentry| reentry.has_marked(message))
    }

    /// The admission for a delivery that is such a request.
    pub(super) fn of_reentrant<A>(&self, delivery: &Delivery<A>) -> Option<Rc<Self>> {
        let Arrival::Core(CoreArrival { is_reentrant: true, .. }) = delivery.arrival else { return None };
        let hops = self.route.reentry.as_ref()?.depth(&delivery.job.event);
        let mut by_hops = self.reentrant.borrow_mut();
        Some(by_hops.entry(hops).or_insert_with(|| Rc::new(Self::of(self.route.clone()))).clone())
    }

    pub(super) fn scheduler(&self) -> &Scheduler {
        &self.context.scheduler
    }

    /// Whether another event should be begun.
    pub(super) fn has_room(&self) -> bool {
        let scheduler = self.scheduler();
        self.slots.available_permits() > 0 && !scheduler.is_backlog_full() && scheduler.unpublished.has_room()
    }

    pub(super) async fn room(&self) {
        while !self.has_room() {
            // Taking a slot to find out would keep it from a shard's other sources, and they from this one.
            self.slot_freed.until(|| (self.slots.available_permits() > 0).then_some(())).await;
            self.scheduler().unpublished.room().await;
            if self.scheduler().is_backlog_full() {
                self.scheduler().running_low().await;
            }
        }
    }

    /// Waits until a step may be called.
    pub(super) async fn call_slot(&self) -> Slot<'_> {
        let unpublished = &self.scheduler().unpublished;
        // It is made first, since a wait that is dropped can give a permit back too.
        let mut slot = Slot { admission: self, permit: self.slots.try_acquire().ok() };
        // Waiting is boxed, since thousands of events would otherwise each carry the space for it.
        if slot.permit.is_none() {
            slot.permit = Box::pin(self.slots.acquire()).await.ok();
        }
        if !unpublished.has_room() {
            Box::pin(unpublished.room()).await;
        }
        slot
    }

    /// Whether any call has ended since this was last asked.
    pub(super) fn has_ended_a_call(&self) -> bool {
        self.has_ended_a_call.take()
    }

    /// Counts a step's outputs against the route until the result is dropped.
    pub(super) fn count_outputs(&self, outputs: &Checked) -> Counted {
        let count = outputs.now.len() + outputs.later.len();
        self.scheduler().unpublished.count(outputs.size().max(count * bounds::LEAST_OUTPUT_BYTES))
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.admission.has_ended_a_call.set(true);
        self.admission.slot_freed.wake();
    }
}
