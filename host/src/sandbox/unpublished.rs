//! Counts the outputs that a route's calls have returned and the broker has not yet accepted.
//!
//! Workers count too, since many calls can end before the thread that serves events hears of any.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use tokio::sync::Notify;

pub struct Unpublished(Arc<Count>);

struct Count {
    bytes: AtomicUsize,
    limit: usize,
    has_room_again: Notify,
}

/// Bytes that count until it is dropped.
pub struct Counted {
    count: Arc<Count>,
    bytes: usize,
}

impl Unpublished {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Count { bytes: AtomicUsize::new(0), limit, has_room_again: Notify::new() }))
    }

    pub fn count(&self, bytes: usize) -> Counted {
        self.0.bytes.fetch_add(bytes, SeqCst);
        Counted { count: self.0.clone(), bytes }
    }

    pub fn has_room(&self) -> bool {
        self.0.bytes.load(SeqCst) < self.0.limit
    }

    pub async fn room(&self) {
        loop {
            let freed = self.0.has_room_again.notified();
            if self.has_room() {
                return;
            }
            freed.await;
        }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let before = self.count.bytes.fetch_sub(self.bytes, SeqCst);
        if (before - self.bytes..before).contains(&(self.count.limit - 1)) {
            self.count.has_room_again.notify_waiters();
        }
    }
}
