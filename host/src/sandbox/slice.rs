//! A slice: the time for which a call runs before it gives way.

use std::{
    cell::Cell,
    pin::Pin,
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

thread_local! {
    static SLICE_BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// When the call on this thread was last resumed.
pub fn began() -> Instant {
    SLICE_BEGAN.get().unwrap_or_else(Instant::now)
}

/// Polls a call once, and adds the time that it took to `busy`.
pub fn run<F: Future + ?Sized>(work: Pin<&mut F>, waker: &Waker, busy: &mut Duration) -> Poll<F::Output> {
    let began = Instant::now();
    SLICE_BEGAN.set(Some(began));
    let poll = work.poll(&mut Context::from_waker(waker));
    *busy += began.elapsed();
    poll
}
