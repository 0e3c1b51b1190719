//! Begins a shard's work as its admission has room, and drives all of it from the shard's one task.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{
    FutureExt, Stream, StreamExt,
    future::{LocalBoxFuture, MaybeDone},
    stream::FuturesUnordered,
};

use super::admission::Admission;
use crate::{clock::Clock, sandbox::Pressure};

/// How long one shard has the thread before the connections and the other shards get it. Each burst ends in a write
/// that wakes the server, so shorter ones cost throughput.
const BURST: Duration = Duration::from_millis(1);
/// How long finished calls may wait for others while the workers are busy, to be published together.
const GATHERING: Duration = Duration::from_millis(1);
const CLOCK_EVERY: u32 = 8;

/// Why a burst ended, if not for lack of anything to do.
enum Pause<'a> {
    Finished,
    TimeIsUp,
    WorkersAreBusy(&'a Admission),
}

/// Runs the work that `begin` makes of each item, until `items` has ended and all work is finished.
/// An item of none stands for time that was spent without finding work.
pub async fn dispatch<T, F: Future<Output = ()>>(
    items: impl Stream<Item = Option<T>>,
    admission: Option<&Admission>,
    clock: &Clock,
    mut begin: impl FnMut(T) -> F,
) {
    let mut items = pin!(items);
    let mut has_ended = false;
    let mut running = FuturesUnordered::new();
    // Finished work leaves its box for the next, which so begins in memory that is still in the cache.
    let mut spares = Vec::new();
    let mut room = Room { admission, waiting: None };
    let mut pressure = admission.map(|admission| Pressure::new(admission.scheduler()));

    let mut burst = |cx: &mut Context<'_>| {
        let began = clock.steady();
        for round in 1.. {
            if round % CLOCK_EVERY == 0
                && let now = clock.steady()
                && now - began > BURST
            {
                if let Some(pressure) = &mut pressure {
                    pressure.note_busy(now);
                }
                return Poll::Ready(Pause::TimeIsUp);
            }
            // Finishing and beginning take turns, so that what is begun gets the memory that has just been freed.
            let mut has_finished_one = false;
            if !running.is_empty()
                && let Poll::Ready(Some(spare)) = running.poll_next_unpin(cx)
            {
                spares.push(spare);
                has_finished_one = true;
            }
            let next = if has_ended || !room.is_there(cx) { Poll::Pending } else { items.poll_next_unpin(cx) };
            match next {
                Poll::Pending if has_finished_one => {}
                Poll::Ready(Some(None)) => {}
                Poll::Ready(Some(Some(item))) => {
                    let mut boxed = spares.pop().unwrap_or_else(|| Box::pin(MaybeDone::Gone));
                    boxed.set(MaybeDone::Future(begin(item)));
                    // Work that never waits, as on a core route, does not join the set.
                    if running.is_empty() && boxed.as_mut().poll(cx).is_ready() {
                        spares.push(boxed);
                    } else {
                        running.push(finish_in_place(boxed));
                    }
                }
                Poll::Ready(None) => has_ended = true,
                Poll::Pending => {
                    if let Some(pressure) = pressure.as_mut().filter(|_| room.waiting.is_none()) {
                        pressure.note_lull();
                    }
                    break;
                }
            }
        }
        if running.is_empty() {
            spares.truncate(1);
        }
        match admission {
            _ if has_ended && running.is_empty() => Poll::Ready(Pause::Finished),
            Some(admission) if admission.has_ended_a_call() && admission.scheduler().is_stocked() => {
                Poll::Ready(Pause::WorkersAreBusy(admission))
            }
            _ => Poll::Pending,
        }
    };

    loop {
        match poll_fn(&mut burst).await {
            Pause::Finished => return,
            // Unlike waking ourselves, this lets the runtime look at its sockets first.
            Pause::TimeIsUp => tokio::task::yield_now().await,
            // Publishing each by itself would wake this thread and the server for each, on the cores that calls need.
            Pause::WorkersAreBusy(admission) => {
                let _ = tokio::time::timeout(GATHERING, admission.scheduler().running_low()).await;
            }
        }
    }
}

/// Asks admission for room without awaiting it, since the work that is running must be polled meanwhile.
struct Room<'a> {
    admission: Option<&'a Admission>,
    waiting: Option<LocalBoxFuture<'a, ()>>,
}

impl Room<'_> {
    /// If not, the task is woken when there is.
    fn is_there(&mut self, cx: &mut Context<'_>) -> bool {
        let Some(admission) = self.admission else { return true };
        let is_there = admission.has_room()
            || self.waiting.get_or_insert_with(|| admission.room().boxed_local()).poll_unpin(cx).is_ready();
        if is_there {
            self.waiting = None;
        }
        is_there
    }
}

/// Gives the box back when its work is done.
async fn finish_in_place<F: Future>(mut work: Pin<Box<F>>) -> Pin<Box<F>> {
    work.as_mut().await;
    work
}
