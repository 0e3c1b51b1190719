//! Begins a route's events as its gate has room for them, and drives them all from the route's one task.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::Poll,
    time::{Duration, Instant},
};

use futures_util::{Stream, StreamExt, future::MaybeDone, stream::FuturesUnordered};
use tokio_util::sync::CancellationToken;

use super::pressure::Pressure;
use crate::sandbox::Gate;

/// All that a route's two feeds let it begin, so that events which are stuck leave room for retries.
const MOST_RUNNING: usize = 4_096;
/// How long one route has the thread before the connections and the other routes get it. Each turn ends in a
/// write that wakes the server, so shorter ones cost throughput.
const TURN: Duration = Duration::from_millis(1);
/// How long finished calls may wait for others while the cores are busy, to be posted together.
const GATHERING: Duration = Duration::from_millis(1);
const CLOCK_EVERY: u32 = 4;

/// Why a turn ended, if not for lack of anything to do.
enum Turn<'a> {
    Finished,
    TimeIsUp,
    Gathers(&'a Gate),
}

/// Runs `work` on each item until `source` has ended and all of it is finished.
/// `source` is polled again after any work has progressed, so work may feed it without waking it.
pub async fn work_through<S: Stream, F: Future<Output = ()>>(
    source: S,
    gate: Option<&Gate>,
    mut work: impl FnMut(S::Item) -> F,
) {
    let (mut source, mut running, mut ended) = (pin!(source), FuturesUnordered::new(), false);
    // Finished work leaves its box for the next, which so begins in memory that is still in the cache.
    let (mut spares, mut pressure) = (Vec::new(), gate.map(Pressure::new));
    let mut turn = |cx: &mut std::task::Context<'_>| {
        let (began, mut has_finished_any) = (Instant::now(), false);
        for round in 1.. {
            if round % CLOCK_EVERY == 0 && began.elapsed() > TURN {
                pressure.iter_mut().for_each(|pressure| pressure.note_whole_turn(Instant::now()));
                return Poll::Ready(Turn::TimeIsUp);
            }
            if !running.is_empty()
                && let Poll::Ready(Some(spare)) = running.poll_next_unpin(cx)
            {
                spares.push(spare);
                has_finished_any = true;
                continue;
            }
            if ended || running.len() >= MOST_RUNNING || gate.is_some_and(|gate| !gate.has_room(cx)) {
                break;
            }
            match source.poll_next_unpin(cx) {
                Poll::Ready(Some(item)) => {
                    let mut begun = spares.pop().unwrap_or_else(|| Box::pin(MaybeDone::Gone));
                    begun.set(MaybeDone::Future(work(item)));
                    // Work that never waits, as on a core route, does not join the set.
                    if running.is_empty() && begun.as_mut().poll(cx).is_ready() {
                        spares.push(begun);
                    } else {
                        running.push(finish_in_place(begun));
                    }
                }
                Poll::Ready(None) => ended = true,
                Poll::Pending => {
                    pressure.iter_mut().for_each(Pressure::note_lull);
                    break;
                }
            }
        }
        if running.is_empty() {
            spares.truncate(1);
        }
        match gate {
            _ if ended && running.is_empty() => Poll::Ready(Turn::Finished),
            Some(gate) if has_finished_any && gate.is_stocked() => Poll::Ready(Turn::Gathers(gate)),
            _ => Poll::Pending,
        }
    };

    loop {
        match poll_fn(&mut turn).await {
            Turn::Finished => return,
            // Unlike waking ourselves, this lets the runtime look at its sockets first.
            Turn::TimeIsUp => tokio::task::yield_now().await,
            // Posting each by itself would wake this thread and the server for each, on the cores that the calls need.
            Turn::Gathers(gate) => _ = tokio::time::timeout(GATHERING, gate.running_low()).await,
        }
    }
}

/// Gives the box back when its work is done.
async fn finish_in_place<F: Future>(mut work: Pin<Box<F>>) -> Pin<Box<F>> {
    work.as_mut().await;
    work
}

/// Lets `work` go on for `time` after `stop`, and then drops it.
pub async fn finish_within(stop: &CancellationToken, time: Duration, work: impl Future<Output = ()>) {
    let overdue = async {
        stop.cancelled().await;
        tokio::time::sleep(time).await;
    };
    tokio::select! {
        biased;
        () = work => {}
        () = overdue => tracing::warn!("some events did not finish in time and are being handed back"),
    }
}
