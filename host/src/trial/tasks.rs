//! Futures that run only while their owner polls them, so that the owner can tell when all of them are waiting.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
};

use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered, task::AtomicWaker};

#[derive(Default)]
pub struct Tasks {
    futures: FuturesUnordered<LocalBoxFuture<'static, ()>>,
    signal: Arc<Signal>,
}

#[derive(Default)]
struct Signal {
    was_woken: AtomicBool,
    owner: AtomicWaker,
}

impl Tasks {
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        // The runtime's budget would otherwise make a task look as if it were waiting.
        self.futures.push(tokio::task::unconstrained(task).boxed_local());
    }

    /// Returns once every task is waiting. The caller is woken when any can go on.
    pub fn run_until_stalled(&mut self, cx: &Context<'_>) {
        self.signal.owner.register(cx.waker());
        let waker = Waker::from(self.signal.clone());
        loop {
            let polled = self.futures.poll_next_unpin(&mut Context::from_waker(&waker));
            if !self.signal.was_woken.swap(false, SeqCst) && polled != Poll::Ready(Some(())) {
                return;
            }
        }
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.was_woken.store(true, SeqCst);
        self.owner.wake();
    }
}
