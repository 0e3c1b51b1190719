//! The events that one source holds, from their arrival to their ack.

use std::{
    cell::Cell,
    future::poll_fn,
    rc::Rc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use tokio::sync::Mutex;

use super::{
    HostBudget,
    bounds::{Bounds, MOST_WHEN_STUCK},
};
use crate::task::Waiters;

const FEWEST_ASKED: usize = 8;
/// A source pulls once a quarter of its room is free, or room for this many.
const WORTH_A_PULL: usize = 512;
/// A source holds about as much as it gets through in this time, and leaves the rest to other hosts. More would only
/// wait here, and fall out of the processor's caches.
const HORIZON: Duration = Duration::from_millis(40);

/// The size of an event that has yet to be fetched. Those alone must not keep each other waiting.
const HEAD_BYTES: usize = 1 << 10;

pub struct Window {
    pub budget: Rc<HostBudget>,
    bounds: Bounds,
    count: Cell<usize>,
    bytes: Cell<usize>,
    /// Of `count`, those on which work has begun.
    taken: Cell<usize>,
    finished: Cell<Finished>,
    changed: Waiters,
    /// Lines up the charges that wait to grow.
    growing: Mutex<()>,
}

/// How many events have left the window lately.
#[derive(Clone, Copy)]
struct Finished {
    period_began: Instant,
    in_period: usize,
    in_period_before: usize,
}

/// One event's part of a window, until it is dropped.
pub struct Charge {
    window: Rc<Window>,
    bytes: usize,
    is_taken: bool,
}

impl Window {
    pub(super) fn new(budget: Rc<HostBudget>, bounds: Bounds) -> Rc<Self> {
        Rc::new(Self {
            budget,
            bounds,
            count: Cell::new(0),
            bytes: Cell::new(0),
            taken: Cell::new(0),
            finished: Cell::new(Finished { period_began: Instant::now(), in_period: 0, in_period_before: 0 }),
            changed: Waiters::default(),
            growing: Mutex::default(),
        })
    }

    pub fn count(&self) -> usize {
        self.count.get()
    }

    pub fn taken(&self) -> usize {
        self.taken.get()
    }

    pub fn has_room(&self) -> bool {
        self.count() == 0 || (self.count() < self.bounds.count && self.free_bytes() > 0)
    }

    /// Has the task woken when there may be room for another event of this many bytes.
    pub fn wake_on_change(&self, cx: &Context<'_>, bytes: usize) {
        self.changed.register(cx);
        if self.count() > 0 && self.budget.free_bytes() < bytes {
            self.budget.freed.register(cx);
        }
    }

    /// Counts an event that has arrived, whether or not there was room.
    pub fn charge(self: &Rc<Self>, bytes: usize) -> Charge {
        self.count.update(|count| count + 1);
        let mut charge = Charge { window: self.clone(), bytes: 0, is_taken: false };
        charge.resize(bytes);
        charge
    }

    /// Waits until a pull is worth making, and returns how many events and bytes it may bring.
    /// `largest` is the size of the largest event that there can be.
    pub async fn room_to_pull(&self, largest: usize) -> (usize, usize) {
        poll_fn(|cx| {
            let busy = (2 * self.taken()).min(MOST_WHEN_STUCK);
            let wanted = (busy + self.lately_finished()).clamp(FEWEST_ASKED, self.bounds.count);
            let count = wanted.saturating_sub(self.count());
            let bytes = if self.count() == 0 { self.free_bytes().max(largest) } else { self.free_bytes() };
            if count >= WORTH_A_PULL.min(wanted / 4) && bytes >= largest {
                return Poll::Ready((count, bytes));
            }
            self.wake_on_change(cx, largest);
            Poll::Pending
        })
        .await
    }

    pub async fn drained_to(&self, count: usize) {
        self.changed.until(|| (self.count() <= count).then_some(())).await;
    }

    fn free_bytes(&self) -> usize {
        self.bounds.bytes.saturating_sub(self.bytes.get()).min(self.budget.free_bytes())
    }

    fn lately_finished(&self) -> usize {
        let mut finished = self.finished.get();
        let elapsed = finished.period_began.elapsed();
        if elapsed > HORIZON {
            let in_period_before = if elapsed > 2 * HORIZON { 0 } else { finished.in_period };
            finished = Finished { period_began: Instant::now(), in_period: 0, in_period_before };
            self.finished.set(finished);
        }
        finished.in_period.max(finished.in_period_before)
    }
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn resize(&mut self, bytes: usize) {
        for total in [&self.window.bytes, &self.window.budget.held_bytes] {
            total.update(|total| total + bytes - self.bytes);
        }
        if std::mem::replace(&mut self.bytes, bytes) > bytes {
            self.window.changed.wake();
            self.window.budget.freed.wake();
        }
    }

    /// Waits until its own window has bytes to spare, and then grows. It is for an event that has yet to be fetched.
    pub async fn grow_when_room(&mut self, bytes: usize) {
        let window = self.window.clone();
        let _first_in_line = window.growing.lock().await;
        window
            .changed
            .until(|| (window.bytes.get() < window.bounds.bytes + window.count() * HEAD_BYTES).then_some(()))
            .await;
        self.resize(self.bytes + bytes);
    }

    /// Says that work on the event has begun, which earns its source room for more.
    pub fn mark_taken(&mut self) {
        if !std::mem::replace(&mut self.is_taken, true) {
            self.window.taken.update(|taken| taken + 1);
            self.window.changed.wake();
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let window = &self.window;
        window.count.update(|count| count - 1);
        window.taken.update(|taken| taken - usize::from(self.is_taken));
        window.finished.update(|finished| Finished { in_period: finished.in_period + 1, ..finished });
        window.changed.wake();
        self.resize(0);
    }
}
