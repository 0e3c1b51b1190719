//! Shares the cores between routes.
//!
//! A route has one turn for each core. A call holds a turn while it computes and gives it up while it waits, so a
//! route never has more runnable calls than any other, and starts more instances only while its others wait.

use std::{
    cell::Cell,
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicU64, AtomicUsize,
            Ordering::{Relaxed, SeqCst},
        },
    },
    task::{Context, Poll, Wake, Waker},
    time::{Duration, Instant},
};

use futures_util::task::AtomicWaker;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::call::Stopwatch;
use crate::observe::stats::Counter;

const MOST_UNPOSTED_BYTES: usize = 32 << 20;
/// A stream on nats-server 2.11 drops what comes while 10,000 messages are queued for it.
const MOST_UNPOSTED: usize = 8_192;

/// Enough work waiting for a turn to keep a core busy. Any more would be tied to a plugin that may be replaced.
const BACKLOG_NS: u64 = 2_000_000;

thread_local! {
    static SLICE_BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// When the call on this thread was last resumed.
pub fn slice_began() -> Instant {
    SLICE_BEGAN.get().unwrap_or_else(Instant::now)
}

/// Polls a call once, and adds the time that it took to `busy`.
pub fn run_slice<F: Future + ?Sized>(work: Pin<&mut F>, waker: &Waker, busy: &mut Duration) -> Poll<F::Output> {
    let began = Instant::now();
    SLICE_BEGAN.set(Some(began));
    let poll = work.poll(&mut Context::from_waker(waker));
    *busy += began.elapsed();
    poll
}

pub struct Gate {
    slots: Semaphore,
    turns: Semaphore,
    /// The expected running time of the calls that are waiting for a turn.
    backlog_ns: AtomicU64,
    /// Only the thread that serves events posts, so counting needs no locked instruction.
    unposted_bytes: AtomicUsize,
    room: AtomicWaker,
    cores: usize,
    /// Whether the route has had more events, for a while, than the thread that serves them gets through.
    is_pressed: AtomicBool,
    on_the_spot_ns: Counter,
    /// Lets one call of the route exceed the host's memory budget, so that no route starves or deadlocks on it.
    overdraft: Arc<Semaphore>,
}

impl Gate {
    pub fn new(cores: usize, concurrency: usize) -> Self {
        Self {
            slots: Semaphore::new(concurrency),
            turns: Semaphore::new(cores),
            backlog_ns: AtomicU64::new(0),
            unposted_bytes: AtomicUsize::new(0),
            room: AtomicWaker::new(),
            cores,
            is_pressed: AtomicBool::new(false),
            on_the_spot_ns: Counter::default(),
            overdraft: Arc::new(Semaphore::new(1)),
        }
    }

    /// Whether another event should be begun. If not, the task is woken when that may have changed.
    pub fn has_room(&self, cx: &Context<'_>) -> bool {
        let has_room = || {
            self.has_slot()
                && self.backlog_ns.load(SeqCst) < self.most_backlog_ns()
                && self.unposted_bytes.load(Relaxed) < MOST_UNPOSTED_BYTES
        };
        has_room() || {
            self.room.register(cx.waker());
            has_room()
        }
    }

    /// Whether the cores have enough of the route's calls to go on with for a while.
    pub fn is_stocked(&self) -> bool {
        self.backlog_ns.load(SeqCst) >= self.most_backlog_ns() / 2
    }

    pub async fn running_low(&self) {
        poll_fn(|cx| {
            self.room.register(cx.waker());
            if self.is_stocked() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    /// Says whether the thread cannot keep up with the route, so that even fairly cheap calls should go to other cores.
    pub fn set_pressed(&self, is_pressed: bool) {
        self.is_pressed.store(is_pressed && self.cores > 1, Relaxed);
    }

    /// Counts outputs against the route until the server has them. A small one counts as its share of the bytes.
    pub fn hold_outputs(&self, count: usize, bytes: usize) -> Unposted<'_> {
        let bytes = bytes.max(count * (MOST_UNPOSTED_BYTES / MOST_UNPOSTED));
        self.unposted_bytes.store(self.unposted_bytes.load(Relaxed) + bytes, Relaxed);
        Unposted { gate: self, bytes }
    }

    pub fn note_computed_on_the_spot(&self, time: Duration) {
        self.on_the_spot_ns.add(time.as_nanos() as u64);
    }

    /// How long all its calls together have had the thread that serves events.
    pub fn computed_on_the_spot(&self) -> Duration {
        Duration::from_nanos(self.on_the_spot_ns.get())
    }

    pub fn is_pressed(&self) -> bool {
        self.is_pressed.load(Relaxed)
    }

    fn most_backlog_ns(&self) -> u64 {
        BACKLOG_NS * self.cores as u64
    }

    pub fn has_backlog(&self) -> bool {
        self.backlog_ns.load(SeqCst) > 0
    }

    pub(super) fn has_slot(&self) -> bool {
        self.slots.available_permits() > 0
    }

    pub(super) async fn slot(&self) -> Slot<'_> {
        let permit = match self.slots.try_acquire() {
            Ok(permit) => permit,
            Err(_) => self.slots.acquire().await.expect("the semaphore is never closed"),
        };
        Slot { gate: self, _permit: permit }
    }

    pub(super) async fn overdraft(&self) -> OwnedSemaphorePermit {
        self.overdraft.clone().acquire_owned().await.expect("the semaphore is never closed")
    }
}

pub struct Unposted<'a> {
    gate: &'a Gate,
    bytes: usize,
}

impl Drop for Unposted<'_> {
    fn drop(&mut self) {
        let before = self.gate.unposted_bytes.load(Relaxed);
        self.gate.unposted_bytes.store(before - self.bytes, Relaxed);
        if before >= MOST_UNPOSTED_BYTES {
            self.gate.room.wake();
        }
    }
}

/// One of the calls that a route's `concurrency` allows.
pub struct Slot<'a> {
    gate: &'a Gate,
    _permit: SemaphorePermit<'a>,
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        if !self.gate.has_slot() {
            self.gate.room.wake();
        }
    }
}

/// A call's place in its route's backlog.
pub struct Queued {
    caller: Arc<super::Caller>,
    expected_ns: u64,
}

impl Queued {
    pub fn new(caller: &Arc<super::Caller>, expected_ns: u64) -> Self {
        caller.gate.backlog_ns.fetch_add(expected_ns, SeqCst);
        Self { caller: caller.clone(), expected_ns }
    }

    /// Runs `work` to its end on the route's turns. Returns its result and how long it computed.
    pub async fn take_turns<F: Future + Unpin>(self, mut work: F, stopwatch: &Stopwatch) -> (F::Output, Duration) {
        let (caller, expected_ns) = (self.caller.clone(), self.expected_ns);
        let (mut queued, mut busy) = (Some(self), Duration::ZERO);
        let signal = Arc::new(Signal::default());
        let waker = Waker::from(signal.clone());
        loop {
            let place = queued.take().unwrap_or_else(|| Self::new(&caller, expected_ns));
            let turn = stopwatch.excusing(caller.gate.turns.acquire()).await;
            drop(place);
            loop {
                if let Poll::Ready(result) = run_slice(Pin::new(&mut work), &waker, &mut busy) {
                    return (result, busy);
                }
                // A guest that has used up its slice wakes itself at once; one that waits for something does not.
                if !signal.woken.swap(false, SeqCst) {
                    break;
                }
                tokio::task::yield_now().await;
            }
            drop(turn);
            signal.wait().await;
        }
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        let gate = &self.caller.gate;
        // Waking at half, and not at each call, hands work over in batches.
        if gate.backlog_ns.fetch_sub(self.expected_ns, SeqCst) - self.expected_ns < gate.most_backlog_ns() / 2 {
            gate.room.wake();
        }
    }
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_outputs_close_the_gate_as_large_ones_do() {
        let (gate, cx) = (Gate::new(2, 1), Context::from_waker(Waker::noop()));
        for (count, bytes) in [(4_096, 4_096), (1, 16 << 20)] {
            let _half = gate.hold_outputs(count, bytes);
            assert!(gate.has_room(&cx));
            let other_half = gate.hold_outputs(count, bytes);
            assert!(!gate.has_room(&cx));
            drop(other_half);
            assert!(gate.has_room(&cx));
        }
    }
}
