//! A shard serves one top-level route, or one queue of records. [`Shard::handle`] is an event's whole story.

use std::{
    cell::{Ref, RefCell},
    rc::Rc,
};

use futures_util::{Stream, StreamExt};
use sandpost_core::facts::Parsed;

use super::{
    Assignment, Engine, Order, RouteConfig, Sources, Status, Stop,
    admission::Admission,
    commit::{Commit, NoRoom},
    dispatch::dispatch,
    keys::{self, KeyLock},
    ports::{Arrival, Broker, Delivery},
    process::{Process, Step},
};

pub struct Shard<B> {
    pub engine: Rc<Engine<B>>,
    pub admission: Admission,
    assignment: RefCell<Rc<Assignment>>,
    status: RefCell<Status>,
}

impl<B: Broker> Shard<B> {
    /// Takes a delivery from its source to its ack. On an ordered route, `key` shows that no earlier event of its key
    /// is unfinished, and `parsed` is its payload, as far as finding the key has parsed it.
    pub(super) async fn handle(
        &self,
        mut delivery: Delivery<B::Ack>,
        mut parsed: Parsed,
        key: Option<KeyLock<'_, B::Ack>>,
    ) {
        let reentrant = self.admission.of_reentrant(&delivery);
        let admission = reentrant.as_deref().unwrap_or(&self.admission);
        let mut is_unstored = false;
        loop {
            // The event finishes on the manifest and plugins that it begins with.
            let assignment = self.assignment();
            let process = Process::new(&self.engine, &assignment, admission, &delivery);
            let commit = Commit::new(&self.engine, &assignment, &delivery);

            // A step's outputs are with the broker before the next step is called.
            let run_step = async |step: Step<'_>| {
                let slot = admission.call_slot().await;
                let (effects, called) = Box::pin(process.call(&step)).await?;
                drop(slot);
                let written = commit.write(effects).await;
                process.conclude_step(&step, called, written)
            };
            let ending = process.run(std::mem::take(&mut parsed), &run_step).await;
            commit.write_ending(ending.effects).await;
            process.tell_on_error(ending.on_error, &run_step).await;

            let remainder = if is_unstored { ending.remainder.of_unstored(&delivery.job) } else { ending.remainder };
            match commit.store(remainder, key.as_ref()).await {
                Ok(settlement) => return settlement.ack_or_nak(&self.engine, &assignment, delivery, key).await,
                // The retry is due and storage is still full, so it runs from memory.
                Err(NoRoom(retry)) => delivery.job = *retry,
            }
            is_unstored = true;
        }
    }

    /// Handles deliveries in no order, as admission has room for them, until they end and all are finished.
    pub async fn serve(&self, deliveries: impl Stream<Item = Delivery<B::Ack>>) {
        self.serve_within(Some(&self.admission), deliveries).await;
    }

    /// The same for requests from the route's own plugins, which must not wait for the calls that wait for them.
    pub async fn serve_reentrant(&self, deliveries: impl Stream<Item = Delivery<B::Ack>>) {
        self.serve_within(None, deliveries).await;
    }

    async fn serve_within(&self, admission: Option<&Admission>, deliveries: impl Stream<Item = Delivery<B::Ack>>) {
        let received = deliveries.map(|mut delivery| {
            self.receive(&mut delivery);
            Some(delivery)
        });
        let begin = |delivery| self.handle(delivery, Parsed::default(), None);
        dispatch(received, admission, &self.engine.clock, begin).await;
    }

    /// Opens stored sources and serves them until `stop`: by key and under a lease, if the route is ordered.
    pub async fn read(&self, open: impl AsyncFn(Order) -> Sources<B::Ack>, stop: &Stop) {
        if let Some(route) = self.route().filter(|route| route.subscription().order_by.is_some()) {
            let consumer = route.subscription().consumer.clone();
            drop(route);
            return keys::read_under_lease(self, &consumer, open, stop).await;
        }
        let mut sources = open(Order::Any).await;
        self.set_status(Status::Serving);
        stop.finish(&self.engine.clock, self.serve(&mut sources)).await;
        sources.close().await;
    }

    pub(super) fn receive(&self, delivery: &mut Delivery<B::Ack>) {
        delivery.charge.mark_taken();
        match (&delivery.arrival, self.assignment.borrow().route()) {
            (Arrival::Stream, Some(route)) => route.stats().received.add(1),
            (Arrival::Record, _) => delivery.job.make_due(self.engine.clock.now_ms()),
            // A core event is counted when it is heard, since it may be shed.
            _ => {}
        }
    }
}

impl<B> Shard<B> {
    pub fn new(engine: &Rc<Engine<B>>, assignment: Assignment) -> Self {
        Self {
            engine: engine.clone(),
            admission: Admission::new(&engine.budget, &engine.capabilities, assignment.route()),
            assignment: RefCell::new(Rc::new(assignment)),
            status: RefCell::new(Status::Starting),
        }
    }

    pub(super) fn assignment(&self) -> Rc<Assignment> {
        self.assignment.borrow().clone()
    }

    pub fn route(&self) -> Option<RouteConfig> {
        self.assignment.borrow().route().cloned()
    }

    /// Gives new events another version of the route. It must read its sources as the present one does.
    pub fn reconfigure(&self, route: RouteConfig) {
        self.admission.reconfigure(&route);
        self.assignment.replace(Rc::new(Assignment::Route(route)));
    }

    pub fn status(&self) -> Ref<'_, Status> {
        self.status.borrow()
    }

    pub fn set_status(&self, status: Status) {
        if *self.status() == status {
            return;
        }
        if let Some(route) = self.route().filter(|_| self.engine.logs_status) {
            status.log(&route.subscription().route.path);
        }
        self.status.replace(status);
        self.engine.status_changed.notify_waiters();
    }
}
