//! Serves what JetStream holds: a route's events and retries, and delayed messages.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use futures_util::{FutureExt, StreamExt, future::Either, stream};
use sandpost_core::{
    facts::Parsed,
    job::{Job, Task},
    names::Queue,
    route::Delivery as Guarantee,
};

use super::{
    Host,
    courier::Courier,
    dispatch::{finish_within, work_through},
    ordered,
    places::{Places, Reader, Session, keep_reading},
    station::{Station, Status, View},
};
use crate::{
    broker::{
        Assurance, Broker,
        nats::{Delivery, Feed, Intent, PlaceError, Placement, Reading, Receipt},
    },
    observe::{hindrances::Hindrance, repeats},
    pipeline::{Arrival, Settled},
};

const UNREAD_LOOKS: u32 = 2;

pub async fn serve(host: &Host, station: &Station) {
    keep_reading(host, &station.stop, RouteReader { host, station, unread_looks: Cell::new(UNREAD_LOOKS) }).await;
}

pub async fn post_delayed(host: Rc<Host>) {
    keep_reading(&host, &host.stop, DelayReader { host: &host, hindrance: RefCell::default() }).await;
}

struct RouteReader<'a> {
    host: &'a Host,
    station: &'a Station,
    /// On a core route, how many looks in a row have found nobody reading it as a durable one.
    unread_looks: Cell<u32>,
}

impl RouteReader<'_> {
    /// A core route takes over from its durable past at once when it starts. If that comes back, another host has it
    /// in its manifest, and is left alone for as long as it is there.
    async fn durable_past(&self, view: &View, last: Option<&Placement>) -> Result<Option<Placement>, PlaceError> {
        let (nats, subscription) = (self.host.nats(), view.subscription());
        let past = nats.durable_past(subscription, last).await?;
        let is_taking_over = self.unread_looks.get() >= UNREAD_LOOKS || last.is_some_and(|last| !last.is_drained());
        if is_taking_over {
            nats.uncapture(&subscription.route.subject, &view.snapshot.manifest).await?;
        }
        let is_unread = !is_taking_over && past.as_ref().is_some_and(|past| !past.is_being_read());
        self.unread_looks.update(|looks| if is_unread { looks + 1 } else { 0 });
        Ok(past.filter(|_| is_taking_over))
    }
}

impl Reader for RouteReader<'_> {
    async fn find(&self, last: &Places) -> Result<Places, PlaceError> {
        let _no_reload = self.host.reloading.read().await;
        let (nats, view) = (self.host.nats(), self.station.view());
        let (subscription, manifest) = (view.subscription(), &view.snapshot.manifest);
        if let Some(drained) = last.events.as_ref().filter(|events| events.is_drained()) {
            nats.finish_move(drained, manifest).await?;
        }
        let events = match subscription.delivery {
            Guarantee::Durable => nats.place(subscription, Intent::Keep(last.events.as_ref())).await?,
            Guarantee::Core if nats.has_jetstream() => self.durable_past(&view, last.events.as_ref()).await?,
            Guarantee::Core => return Ok(Places::default()),
        };
        let is_paused = events.as_ref().is_some_and(Placement::is_paused);
        if self.station.is_paused.replace(is_paused) != is_paused {
            let route = &subscription.route.path;
            tracing::info!(%route, "its consumer is {} on the server", if is_paused { "paused" } else { "resumed" });
        }
        Ok(Places { events, records: Some(nats.place_retries(&subscription.consumer).await?) })
    }

    fn report(&self, error: Option<&PlaceError>) {
        let (host, station, view) = (self.host, self.station, self.station.view());
        let route = &view.subscription().route.path;
        if view.subscription().delivery == Guarantee::Core {
            error
                .iter()
                .for_each(|error| repeats::warn(&format!("core route `{route}` cannot read its stored events"), error));
            return station.set_status(host, Status::Serving);
        }
        station.trouble.replace(error.map(|error| format!("its consumer cannot be reached: {error}")));
        match error {
            None => host.status_changed.notify_waiters(),
            Some(PlaceError::Trouble(why)) => repeats::warn(&format!("route `{route}` cannot reach its consumer"), why),
            Some(PlaceError::StandsDown(why)) => station.set_status(host, Status::StandsDown(why.clone())),
            Some(other) => station.set_status(host, Status::Waits(other.to_string())),
        }
    }

    async fn read(&self, session: &Session<'_>) {
        let (host, station) = (self.host, self.station);
        if station.view().subscription().order_by.is_some() {
            return ordered::read(host, station, session).await;
        }
        let mut events = session.open(&session.places.events, Reading::Events).await;
        let mut records = session.open(&session.places.records, Reading::Records).await;
        station.set_status(host, Status::Serving);
        let stream = session.places.events.as_ref().map_or("", Placement::stream);
        // They take turns, so that neither a backlog nor a burst of retries holds up the other.
        let source =
            stream::select(deliveries(&mut events).map(Either::Left), deliveries(&mut records).map(Either::Right));
        let consumer = station.view().subscription().consumer.clone();
        let courier =
            Courier::new(host, station, async |(receipt, ()), settled| settle(host, &consumer, settled, receipt).await);
        let work = |delivery| match delivery {
            Either::Left(event) => {
                let (job, fault, receipt) = Delivery::into_job(event, stream);
                station.view().stats().received.add(1);
                match fault {
                    None => courier.take(job, Parsed::default(), (receipt, ())).left_future(),
                    Some(fault) => courier.refuse(job, fault.to_owned(), (receipt, ())).boxed_local().right_future(),
                }
            }
            Either::Right(record) => handle_record(host, station, record).boxed_local().right_future(),
        };
        let all = courier.attend(work_through(source, Some(&station.caller.gate), &work));
        finish_within(&session.hurry, host.finishing_time, all).await;
        close(events, records).await;
    }
}

pub fn deliveries(feed: &mut Option<Feed>) -> impl futures_util::Stream<Item = Delivery> + Unpin {
    feed.as_mut().map_or_else(|| Either::Right(stream::empty()), Either::Left)
}

pub async fn close(events: Option<Feed>, records: Option<Feed>) {
    futures_util::future::join_all(events.into_iter().chain(records).map(Feed::close)).await;
}

async fn handle_record(host: &Host, station: &Station, delivery: Delivery) {
    let Some((job, receipt)) = host.nats().open_when_due(delivery, &host.pipeline.clock).await else { return };
    let view = station.view();
    let settled = view.run(host, &station.caller, &job, Arrival::Stored).finish(Parsed::default()).await;
    settle(host, &view.subscription().consumer, settled, receipt).await;
}

/// The one place where an unordered event is acknowledged: after all that came of it is with the server.
pub async fn settle(host: &Host, consumer: &str, settled: Settled, receipt: Receipt) {
    match settled {
        Settled::Done => {}
        Settled::Waits(job) => Box::pin(queue_retry(host, consumer, job)).await,
        Settled::NotBefore(due_ms) => return receipt.defer(due_ms),
    }
    receipt.acknowledge().await;
}

pub async fn queue_retry(host: &Host, consumer: &str, job: Job) {
    // With confirmation, storing does not return until it has worked.
    let _ = host.nats().store(&job.into(), Queue::Retry { consumer }, Assurance::Confirmed).await;
}

struct DelayReader<'a> {
    host: &'a Host,
    hindrance: RefCell<Hindrance>,
}

impl Reader for DelayReader<'_> {
    async fn find(&self, _: &Places) -> Result<Places, PlaceError> {
        let nats = self.host.nats();
        Ok(Places { events: None, records: if nats.has_jetstream() { Some(nats.place_delays().await?) } else { None } })
    }

    fn report(&self, error: Option<&PlaceError>) {
        const WHAT: &str = "cannot read the delayed messages";
        let mut hindrance = self.hindrance.borrow_mut();
        let has_durable_route =
            || self.host.snapshot().manifest.subscriptions.iter().any(|route| route.delivery == Guarantee::Durable);
        match error {
            None => hindrance.clear(),
            Some(error) if has_durable_route() => hindrance.set(None, format_args!("{WHAT}: {error}")),
            // Core routes are often run by a user who may not use JetStream at all.
            Some(error) => repeats::warn(WHAT, error),
        }
    }

    async fn read(&self, session: &Session<'_>) {
        let (host, mut records) = (self.host, session.open(&session.places.records, Reading::Records).await);
        let post = async |delivery| {
            let Some((job, receipt)) = host.nats().open_when_due(delivery, &host.pipeline.clock).await else { return };
            let settled = match &job.progress.task {
                Task::Post { route, .. } => host.pipeline.post_delayed(&job, route).await,
                _ => host.pipeline.orphaned(&job, "unknown", 0).await,
            };
            settle(host, "", settled, receipt).await;
        };
        finish_within(&session.hurry, host.finishing_time, work_through(deliveries(&mut records), None, &post)).await;
        close(None, records).await;
    }
}
