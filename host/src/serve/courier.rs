//! Takes a route's new events through the pipeline, and has their outputs confirmed in batches.
//!
//! Thousands of events wait for the server at once, for long enough to fall out of the processor's caches. So one that
//! only waits for its outputs is packed into its batch's buffer, which is read again only if the batch is in doubt.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    ops::ControlFlow::{Break, Continue},
    pin::pin,
    rc::Rc,
    task::{Context, Poll},
};

use futures_util::{
    StreamExt,
    future::{join_all, maybe_done},
    stream::FuturesUnordered,
};
use sandpost_core::{
    event::{Event, Post},
    facts::Parsed,
    job::Job,
    output::Checked,
};

use super::{
    Host,
    station::{Station, View},
};
use crate::{
    broker::nats::{Batch, Doubt, Nats, Receipt, Target},
    observe::trace::Span,
    pipeline::{Arrival, Called, Run, Settled},
};

/// A larger event, with its outputs, costs more to copy than to keep.
const MOST_PACKED_BYTES: usize = 8 << 10;
const BUFFER_BYTES: usize = 64 << 10;

/// `S` settles an event, and `T` is what it needs for that besides the receipt.
pub struct Courier<'a, T, S> {
    host: &'a Host,
    station: &'a Station,
    settle: S,
    /// Those that the route's present turn has begun.
    open: RefCell<Vec<Load<'a, T>>>,
    /// The size of the latest load, as a guess at the next.
    latest: Cell<(usize, usize)>,
}

type Ticket<T> = (Receipt, T);

/// A batch, and the events that wait for it.
struct Load<'a, T> {
    batch: Batch<'a>,
    view: Rc<View>,
    waiting: Vec<Waiting<T>>,
    /// Each one's route, event and outputs.
    packed: Vec<u8>,
}

struct Waiting<T> {
    ticket: Ticket<T>,
    span: Span,
    route: usize,
    outputs: usize,
    stored_ms: u64,
}

impl<'a, T, S: AsyncFn(Ticket<T>, Settled)> Courier<'a, T, S> {
    pub fn new(host: &'a Host, station: &'a Station, settle: S) -> Self {
        Self { host, station, settle, open: RefCell::default(), latest: Cell::default() }
    }

    /// Drives `work`, which calls [`Self::take`], and the batches that come of it. Returns when both are done.
    /// `work` is polled again after any event has been settled.
    pub async fn attend(&self, work: impl Future<Output = ()>) {
        let (mut work, mut loads) = (pin!(maybe_done(work)), FuturesUnordered::new());
        poll_fn(|cx| {
            advance(&mut loads, cx);
            loop {
                let worked = work.as_mut().poll(cx);
                loads.extend(self.open.borrow_mut().drain(..).map(|load| self.confirm(load)));
                if !advance(&mut loads, cx) {
                    return if loads.is_empty() { worked } else { Poll::Pending };
                }
            }
        })
        .await;
    }

    /// Handles an event that is fresh from its stream. It may return before the event is settled.
    pub async fn take(&self, job: Job, parsed: Parsed, ticket: Ticket<T>) {
        let view = self.station.view();
        let run = self.run(&view, &job);
        let settled = match run.begin(parsed).await {
            Continue(called) => match self.load_for(&view, &job.event, &called.outputs) {
                Some(load) => return self.pack(load, &job.event, called, ticket).await,
                None => Box::pin(run.end(called)).await,
            },
            Break(settled) => settled,
        };
        self.conclude(&view, &job, ticket, settled).await;
    }

    /// Fails a fresh event that cannot even be matched.
    pub async fn refuse(&self, job: Job, why: String, ticket: Ticket<T>) {
        let view = self.station.view();
        let settled = self.run(&view, &job).refuse(why).await;
        self.conclude(&view, &job, ticket, settled).await;
    }

    fn run<'r>(&'r self, view: &'r View, job: &'r Job) -> Run<'r, Nats> {
        view.run(self.host, &self.station.caller, job, Arrival::Stored)
    }

    async fn conclude(&self, view: &View, job: &Job, ticket: Ticket<T>, settled: Settled) {
        (self.settle)(ticket, settled).await;
        view.count_handled(self.host.pipeline.clock.since_epoch(), job.event.timestamp_ms);
    }

    /// The place among the open loads of one that can take these outputs.
    fn load_for(&self, view: &Rc<View>, event: &Event, outputs: &Checked) -> Option<usize> {
        if !outputs.later.is_empty() || event.size() + outputs.size() > MOST_PACKED_BYTES {
            return None;
        }
        let (target, mut open) = (self.host.nats().target_for(&outputs.now)?, self.open.borrow_mut());
        open.iter().rposition(|load| load.has_room_for(&target, view)).or_else(|| {
            let (events, bytes) = open.last().map_or(self.latest.get(), Load::size);
            let (waiting, packed) = (Vec::with_capacity(events), Vec::with_capacity(bytes.next_power_of_two()));
            open.push(Load { batch: self.host.nats().open_batch(target)?, view: view.clone(), waiting, packed });
            Some(open.len() - 1)
        })
    }

    fn pack(
        &self,
        load: usize,
        event: &Event,
        called: Called<'_>,
        mut ticket: Ticket<T>,
    ) -> impl Future<Output = ()> + use<'a, T, S> {
        let (load, Called { route, outputs, span }) = (&mut self.open.borrow_mut()[load], called);
        postcard::to_io(&(&route.path, event, &outputs.now), &mut load.packed).expect("a vector takes any write");
        ticket.0.note_batched();
        let (route, stored_ms) = (route.index, event.timestamp_ms);
        load.waiting.push(Waiting { ticket, span, route, outputs: outputs.now.len(), stored_ms });
        load.batch.add(outputs.now)
    }

    fn confirm(&self, load: Load<'a, T>) -> impl Future<Output = ()> {
        self.latest.set(load.size());
        let Load { batch, view, waiting, packed } = load;
        let outputs = waiting.iter().map(|event| event.outputs).sum();
        let (verdict, held) = (batch.close(), self.station.caller.gate.hold_outputs(outputs, packed.len()));
        async move {
            let verdict = verdict.await;
            drop(held);
            match verdict {
                Ok(()) => self.settle_all(&view, waiting).await,
                Err(doubt) => Box::pin(self.post_singly(&view, waiting, &packed, doubt)).await,
            }
        }
    }

    async fn settle_all(&self, view: &View, waiting: Vec<Waiting<T>>) {
        let now = self.host.pipeline.clock.since_epoch();
        for Waiting { ticket, span, route, outputs, stored_ms } in waiting {
            drop(span);
            let stats = &view.snapshot.routes[route].stats;
            stats.posted.add(outputs as u64);
            stats.succeeded.add(1);
            (self.settle)(ticket, Settled::Done).await;
            view.count_handled(now, stored_ms);
        }
    }

    /// Posts again each event's outputs that are in doubt, to find out which were refused.
    async fn post_singly(&self, view: &View, waiting: Vec<Waiting<T>>, mut packed: &[u8], doubt: Doubt<'_>) {
        let post = |Waiting { ticket, span, outputs, .. }| {
            let (path, event, mut now): (&str, Event, Vec<Post>);
            ((path, event, now), packed) = postcard::take_from_bytes(packed).expect("`pack` wrote it");
            let route = view.subscription().route.find(path).expect("the view is the one that it ran on");
            now.retain(|output| doubt.extends_to(output));
            view.snapshot.routes[route.index].stats.posted.add((outputs - now.len()) as u64);
            let (job, called) =
                (Job::fresh(event), Called { route, outputs: Checked { now, ..Checked::default() }, span });
            async move {
                let settled = self.run(view, &job).end(called).await;
                self.conclude(view, &job, ticket, settled).await;
            }
        };
        join_all(waiting.into_iter().map(post)).await;
    }
}

impl<T> Load<'_, T> {
    fn size(&self) -> (usize, usize) {
        (self.waiting.len(), self.packed.len())
    }

    fn has_room_for(&self, target: &Target, view: &Rc<View>) -> bool {
        self.batch.target() == target
            && Rc::ptr_eq(&self.view, view)
            && self.packed.len() + MOST_PACKED_BYTES < BUFFER_BYTES
    }
}

/// Returns whether any has finished.
fn advance(loads: &mut FuturesUnordered<impl Future<Output = ()>>, cx: &mut Context<'_>) -> bool {
    let before = loads.len();
    while let Poll::Ready(Some(())) = loads.poll_next_unpin(cx) {}
    loads.len() < before
}
