//! Serves an ordered route: only while this host holds its lease, and one event at a time for each key.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    pin::Pin,
    sync::atomic::Ordering::Relaxed,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream};
use sandpost_core::{
    facts::Parsed,
    job::Job,
    lanes::{Key, Lanes, Move, Ran},
    names::Place,
};
use tokio::{
    task::yield_now,
    time::{Instant, Sleep, sleep},
};

use super::{
    Host,
    courier::Courier,
    dispatch::{finish_within, work_through},
    places::Session,
    station::{Station, Status},
    stored::{close, deliveries},
};
use crate::{
    broker::nats::{Delivery, Feed, Placement, Reading, Receipt, Shelf},
    pipeline::{Arrival, Keyed, Settled},
};

/// Each takes a little memory. Past this many, no new events are taken until some are through.
pub const MOST_KEYS: usize = 200_000;
/// Events that come off shelves are outside the feed's bound on memory, so they have one of their own.
const MOST_RESUMING: usize = 64;
/// How long events may be put in their lanes before the connections and the other routes get the thread.
const LONGEST_INTAKE: Duration = Duration::from_millis(1);
const ASK_FOR_LEASE_EVERY: Duration = Duration::from_millis(250);

pub async fn read(host: &Host, station: &Station, session: &Session<'_>) {
    let consumer = station.view().subscription().consumer.clone();
    while let Some(asked) = session.ending.run_until_cancelled(host.nats().try_lease(&consumer)).await {
        match asked {
            Ok(Some(mut lease)) => {
                let ordered = Ordered {
                    host,
                    station,
                    shelf: Shelf { nats: host.nats(), consumer: &consumer },
                    lanes: RefCell::default(),
                    resuming: Cell::new(0),
                };
                // The lease is looked at first, and losing it drops all that is running before any of it can post.
                tokio::select! {
                    biased;
                    () = lease.hold() => tracing::warn!(route = %station.view().subscription().route.path, "lost the lease"),
                    () = ordered.read(session) => return lease.release().await,
                }
            }
            Ok(None) => station.set_status(host, Status::StandsBy),
            Err(error) => {
                station.set_status(host, Status::Waits(format!("cannot ask for its lease: {error}")));
                // The leases' stream may be gone. If this fails too, the next round says so.
                let _ = session.ending.run_until_cancelled(host.nats().refresh()).await;
            }
        }
        station.view().stats().keys_waiting.store(0, Relaxed);
        session.ending.run_until_cancelled(sleep(ASK_FOR_LEASE_EVERY)).await;
    }
}

struct Ordered<'a> {
    host: &'a Host,
    station: &'a Station,
    shelf: Shelf<'a>,
    lanes: RefCell<Lanes<Taken>>,
    resuming: Cell<usize>,
}

struct Taken {
    job: Job,
    parsed: Parsed,
    receipt: Receipt,
    is_new: bool,
}

enum Work {
    Move(Move<Taken>),
    Refuse(Taken, String),
    Open(Delivery),
}

struct Sources<'a> {
    events: Option<Feed>,
    /// What the next event waits for: a pause, or an earlier event whose key is being worked out on another thread.
    entering: Option<LocalBoxFuture<'a, Option<Work>>>,
    records: Option<Feed>,
    /// Keys whose shelves are due. They wait here, not among the moves, so that they hold up no new event.
    due: VecDeque<Key>,
    alarm: Pin<Box<Sleep>>,
    alarm_ms: u64,
}

impl Ordered<'_> {
    async fn read(&self, session: &Session<'_>) {
        let mut changes = self.host.nats().changes();
        let Some(()) = session.ending.run_until_cancelled(self.find_shelves()).await else { return };
        let events = session.open(&session.places.events, Reading::EventsInOrder).await;
        let records = session.open(&session.places.records, Reading::Records).await;
        self.station.set_status(self.host, Status::HoldsLease);
        let alarm = Box::pin(sleep(Duration::ZERO));
        let mut sources = Sources { events, entering: None, records, due: VecDeque::new(), alarm, alarm_ms: 0 };
        let stream = session.places.events.as_ref().map_or("", Placement::stream);
        let work = stream::poll_fn(|cx| self.next_work(&mut sources, stream, cx).map(Some))
            .take_until(session.ending.cancelled());
        let courier = Courier::new(self.host, self.station, async |(receipt, key), settled| {
            self.settle(key, receipt, settled).await
        });
        let carry_out = |work| match work {
            Work::Move(Move::Run(key, Taken { job, parsed, receipt, is_new: true })) => {
                courier.take(job, parsed, (receipt, key)).left_future()
            }
            other => Box::pin(self.carry_out(other)).right_future(),
        };
        let all = courier.attend(work_through(work, Some(&self.station.caller.gate), carry_out));
        // A server that was killed can bring back held events that had been removed.
        let find_again = async {
            loop {
                changes().await;
                self.host.nats().connected().await;
                self.find_shelves().await;
            }
        };
        tokio::select! {
            biased;
            () = find_again => {}
            () = finish_within(&session.hurry, self.host.finishing_time, all) => {}
        }
        self.lanes.take();
        drop(sources.entering);
        close(sources.events, sources.records).await;
    }

    async fn find_shelves(&self) {
        self.shelf.keys().await.into_iter().for_each(|key| self.lanes.borrow_mut().found_shelf(key));
    }

    fn next_work<'a>(&'a self, sources: &mut Sources<'a>, stream: &str, cx: &mut Context<'_>) -> Poll<Work> {
        let mut has_taken_any = false;
        let mut began: Option<Instant> = None;
        loop {
            if self.resuming.get() < MOST_RESUMING
                && let Some(key) = sources.due.pop_front()
            {
                self.resuming.update(|count| count + 1);
                return Poll::Ready(Work::Move(Move::Resume(key)));
            }
            let next = self.lanes.borrow_mut().next_move();
            match next {
                Some(Move::Resume(key)) => sources.due.push_back(key),
                Some(other) => return Poll::Ready(Work::Move(other)),
                None if self.alarm_rings(sources, cx) => {}
                None if self.lanes.borrow().keys() >= MOST_KEYS => return Poll::Pending,
                None => {
                    if let Poll::Ready(Some(record)) = deliveries(&mut sources.records).poll_next_unpin(cx) {
                        return Poll::Ready(Work::Open(record));
                    }
                    // Events behind a busy key make no work to return, and yet each one's key takes time.
                    if has_taken_any && began.get_or_insert_with(Instant::now).elapsed() > LONGEST_INTAKE {
                        sources.entering.get_or_insert_with(|| yield_now().map(|()| None).boxed_local());
                    }
                    if let Some(refusal) = ready!(self.take_event(sources, stream, cx)) {
                        return Poll::Ready(refusal);
                    }
                    has_taken_any = true;
                }
            }
        }
    }

    /// Brings the next event a step nearer to its lane. Returns the work of failing it if it can have none.
    fn take_event<'a>(&'a self, sources: &mut Sources<'a>, stream: &str, cx: &mut Context<'_>) -> Poll<Option<Work>> {
        if let Some(entering) = &mut sources.entering {
            let refusal = ready!(entering.poll_unpin(cx));
            sources.entering = None;
            return Poll::Ready(refusal);
        }
        let Some(event) = ready!(deliveries(&mut sources.events).poll_next_unpin(cx)) else { return Poll::Pending };
        let (job, fault, receipt) = event.into_job(stream);
        self.station.view().stats().received.add(1);
        let mut taken = Taken { job, parsed: Parsed::default(), receipt, is_new: true };
        if let Some(fault) = fault {
            return Poll::Ready(Some(Work::Refuse(taken, fault.to_owned())));
        }
        Poll::Ready(match self.key_briefly(&mut taken) {
            Some(key) => self.enter(taken, key),
            None => {
                sources.entering = Some(self.enter_slowly(taken).boxed_local());
                None
            }
        })
    }

    fn alarm_rings(&self, sources: &mut Sources<'_>, cx: &mut Context<'_>) -> bool {
        let (mut lanes, clock) = (self.lanes.borrow_mut(), &self.host.pipeline.clock);
        self.station.view().stats().keys_waiting.store(lanes.keys_waiting() as u64, Relaxed);
        let Some(due_ms) = lanes.next_alarm_ms() else { return false };
        if std::mem::replace(&mut sources.alarm_ms, due_ms) != due_ms {
            sources.alarm.as_mut().reset(Instant::now() + clock.until(due_ms));
        }
        let rings = sources.alarm.as_mut().poll(cx).is_ready();
        if rings {
            sources.alarm_ms = 0;
            lanes.wake(clock.now_ms());
        }
        rings
    }

    /// Puts an event in its key's lane. Returns the work of failing it if it has no key.
    fn enter(&self, taken: Taken, key: Keyed) -> Option<Work> {
        match key {
            Ok(key) => {
                self.lanes.borrow_mut().arrive(key.unwrap_or_default(), taken);
                None
            }
            Err(why) => Some(Work::Refuse(taken, why)),
        }
    }

    /// None if the key is too much work for this thread.
    fn key_briefly(&self, taken: &mut Taken) -> Option<Keyed> {
        let view = self.station.view();
        let (key, parsed) = view.run(self.host, &self.station.caller, &taken.job, Arrival::Stored).key_briefly()?;
        taken.parsed = parsed;
        Some(key)
    }

    async fn enter_slowly(&self, taken: Taken) -> Option<Work> {
        let view = self.station.view();
        let key = view.run(self.host, &self.station.caller, &taken.job, Arrival::Stored).key_on_worker().await;
        self.enter(taken, key)
    }

    async fn carry_out(&self, work: Work) {
        match work {
            Work::Move(Move::Run(key, Taken { job, parsed, receipt, .. })) => {
                self.settle(key, receipt, self.finish(&job, parsed).await).await;
            }
            Work::Move(Move::Resume(key)) => {
                let ran = self.resume(&key).await;
                self.resuming.update(|count| count - 1);
                self.lanes.borrow_mut().ran(key, ran);
            }
            Work::Move(Move::Shelve(key, taken)) => {
                self.shelf.put(&key, Place::Back, taken.job.clone()).await;
                self.acknowledge(&taken.job, taken.receipt, taken.is_new).await;
                self.lanes.borrow_mut().shelved(key);
            }
            Work::Refuse(taken, why) => {
                let view = self.station.view();
                view.run(self.host, &self.station.caller, &taken.job, Arrival::Stored).refuse(why).await;
                self.acknowledge(&taken.job, taken.receipt, taken.is_new).await;
            }
            Work::Open(record) => {
                let opened = self.host.nats().open_when_due(record, &self.host.pipeline.clock).await;
                let Some((job, receipt)) = opened else { return };
                let mut taken = Taken { job, parsed: Parsed::default(), receipt, is_new: false };
                let refusal = match self.key_briefly(&mut taken) {
                    Some(key) => self.enter(taken, key),
                    None => self.enter_slowly(taken).await,
                };
                if let Some(refusal) = refusal {
                    Box::pin(self.carry_out(refusal)).await;
                }
            }
        }
    }

    /// Settles the event at the head of a key's lane, and lets the lane move on.
    async fn settle(&self, key: Key, receipt: Receipt, settled: Settled) {
        let ran = if let Settled::NotBefore(due_ms) = settled {
            receipt.defer(due_ms);
            Ran::Done
        } else {
            let ran = self.keep_in_front(&key, settled).await;
            receipt.acknowledge().await;
            ran
        };
        self.lanes.borrow_mut().ran(key, ran);
    }

    async fn resume(&self, key: &str) -> Ran {
        let Some((job, slot)) = self.shelf.first(key).await else { return Ran::ShelfEmpty };
        let ran = match self.finish(&job, Parsed::default()).await {
            Settled::NotBefore(due_ms) => return Ran::WaitsUntil(due_ms),
            settled => self.keep_in_front(key, settled).await,
        };
        self.shelf.remove(slot).await;
        ran
    }

    async fn finish(&self, job: &Job, parsed: Parsed) -> Settled {
        self.station.view().run(self.host, &self.station.caller, job, Arrival::Stored).finish(parsed).await
    }

    /// Stores an event that must wait where it will be found first.
    async fn keep_in_front(&self, key: &str, settled: Settled) -> Ran {
        let Settled::Waits(job) = settled else { return Ran::Done };
        let due_ms = job.due_ms();
        Box::pin(self.shelf.put(key, Place::Front, job)).await;
        Ran::WaitsUntil(due_ms)
    }

    async fn acknowledge(&self, job: &Job, receipt: Receipt, is_new: bool) {
        receipt.acknowledge().await;
        if is_new {
            self.station.view().count_handled(self.host.pipeline.clock.since_epoch(), job.event.timestamp_ms);
        }
    }
}
