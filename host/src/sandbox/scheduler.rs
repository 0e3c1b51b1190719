//! Shares the workers' cores between routes.
//!
//! A route has one turn for each core. A call holds a turn while it computes and gives it up while it waits, so a
//! route never has more runnable calls than any other, and starts more instances only while its others wait.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    task::{Poll, Wake, Waker},
    time::Duration,
};

use futures_util::task::AtomicWaker;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::{Call, Entry, RouteContext, Unpublished, slice};

/// Enough work waiting for a turn to keep a core busy. Any more would be tied to a plugin that may be replaced.
const BACKLOG_NS: u64 = 2_000_000;

/// One route's share of the workers.
pub struct Scheduler {
    pub unpublished: Unpublished,
    pub(super) cores: usize,
    turns: Semaphore,
    /// The expected running time of the calls that are waiting for a turn.
    backlog_ns: AtomicU64,
    backlog_fell: Notify,
    /// Whether the route has had more events, for a while, than the thread that serves them gets through.
    pub(super) is_pressed: AtomicBool,
    /// How long all the route's inline calls have taken.
    pub(super) inline_ns: AtomicU64,
    /// Lets one call of the route exceed the host's memory budget, so that no route starves or deadlocks on it.
    overdraft: Arc<Semaphore>,
    /// The same for `leave`. The call that has the other may be waiting for the outputs that `leave` carries to go.
    overdraft_of_leave: Arc<Semaphore>,
}

impl Scheduler {
    pub(super) fn new(cores: usize, unpublished: Unpublished) -> Self {
        Self {
            unpublished,
            cores,
            turns: Semaphore::new(cores),
            backlog_ns: AtomicU64::new(0),
            backlog_fell: Notify::new(),
            is_pressed: AtomicBool::new(false),
            inline_ns: AtomicU64::new(0),
            overdraft: Arc::new(Semaphore::new(1)),
            overdraft_of_leave: Arc::new(Semaphore::new(1)),
        }
    }

    pub fn is_backlog_full(&self) -> bool {
        self.backlog_ns.load(SeqCst) >= BACKLOG_NS * self.cores as u64
    }

    /// Whether the workers have enough of the route's calls to go on with for a while.
    pub fn is_stocked(&self) -> bool {
        self.backlog_ns.load(SeqCst) >= BACKLOG_NS * self.cores as u64 / 2
    }

    /// Returns when the workers are no longer stocked. Waiting for half, not for each call, hands work over in batches.
    pub async fn running_low(&self) {
        loop {
            let fell = self.backlog_fell.notified();
            if !self.is_stocked() {
                return;
            }
            fell.await;
        }
    }

    pub(super) fn has_backlog(&self) -> bool {
        self.backlog_ns.load(SeqCst) > 0
    }

    pub(super) async fn overdraft(&self, entry: &Entry) -> OwnedSemaphorePermit {
        let overdraft = if entry.is_leave() { &self.overdraft_of_leave } else { &self.overdraft };
        overdraft.clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    /// While too many outputs are unpublished, no call that could add to them gets a turn.
    async fn turn(&self, entry: &Entry) -> SemaphorePermit<'_> {
        loop {
            let turn = self.turns.acquire().await.expect("the semaphore is never closed");
            if entry.is_leave() || self.unpublished.has_room() {
                return turn;
            }
            drop(turn);
            self.unpublished.room().await;
        }
    }
}

/// A call's part of its route's backlog.
pub struct Queued {
    context: Arc<RouteContext>,
    expected_ns: u64,
}

impl Queued {
    pub fn new(context: &Arc<RouteContext>, expected_ns: u64) -> Self {
        context.scheduler.backlog_ns.fetch_add(expected_ns, SeqCst);
        Self { context: context.clone(), expected_ns }
    }

    /// Runs `work` to its end on the route's turns, adding to `busy`. Returns its result, and its last turn.
    pub async fn take_turns<'c, F: Future + Unpin>(
        self,
        mut work: F,
        call: &'c Call,
        busy: &mut Duration,
    ) -> (F::Output, SemaphorePermit<'c>) {
        let expected_ns = self.expected_ns;
        let mut queued = self;
        let signal = Arc::new(Signal::default());
        let waker = Waker::from(signal.clone());
        loop {
            let turn = call.stopwatch.excusing(call.context.scheduler.turn(&call.entry)).await;
            drop(queued);
            loop {
                if let Poll::Ready(result) = slice::run(Pin::new(&mut work), &waker, busy) {
                    return (result, turn);
                }
                // A guest that has used up its slice wakes itself at once; one that waits for something does not.
                if !signal.woken.swap(false, SeqCst) {
                    break;
                }
                tokio::task::yield_now().await;
            }
            drop(turn);
            signal.wait().await;
            queued = Self::new(&call.context, expected_ns);
        }
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        let scheduler = &self.context.scheduler;
        scheduler.backlog_ns.fetch_sub(self.expected_ns, SeqCst);
        if !scheduler.is_stocked() {
            scheduler.backlog_fell.notify_waiters();
        }
    }
}

/// A waker that shows whether it has been woken.
#[derive(Default)]
struct Signal {
    woken: AtomicBool,
    task: AtomicWaker,
}

impl Signal {
    async fn wait(&self) {
        poll_fn(|cx| {
            self.task.register(cx.waker());
            if self.woken.swap(false, SeqCst) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, SeqCst);
        self.task.wake();
    }
}
