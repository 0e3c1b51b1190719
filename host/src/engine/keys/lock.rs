//! One event's hold on its key, and the order of that key's acks.

use std::{collections::hash_map::Entry, future::pending};

use sandpost_core::lanes::{Key, Ran};
use tokio::sync::oneshot;

use super::Keys;

/// What is being done with an event that holds its key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    /// It is being run from memory.
    Running,
    /// It is being run from storage.
    Resuming,
    /// It is being parked. The key's first parked event may be running meanwhile.
    Parking,
}

/// The key's next event waits until this is released. If it is dropped instead, that event never runs.
pub struct KeyLock<'a, A> {
    keys: &'a Keys<A>,
    key: Key,
    hold: Hold,
}

impl<'a, A> KeyLock<'a, A> {
    pub(super) fn new(keys: &'a Keys<A>, key: Key, hold: Hold) -> Self {
        Self { keys, key, hold }
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn hold(&self) -> Hold {
        self.hold
    }

    pub fn release(self, ran: Ran) {
        self.keys.change(|lanes| match self.hold {
            Hold::Running | Hold::Resuming => lanes.ran(self.key, ran),
            Hold::Parking => lanes.parked(self.key),
        });
    }

    /// Releases the key, and runs `ack` once the key's earlier acks are confirmed. `ack` says whether its own is.
    pub async fn release_and_ack(self, ran: Ran, ack: impl AsyncFnOnce() -> bool) {
        let keys = self.keys;
        if self.hold == Hold::Resuming {
            // Its ack deletes it, and until then the next lookup would find it again.
            keys.require(ack().await).await;
            return self.release(ran);
        }
        let key = self.key.clone();
        let earlier = keys.join_acks(key.clone());
        self.release(ran);
        if let Some(earlier) = earlier {
            keys.require(earlier.await.is_ok()).await;
        }
        keys.require(ack().await).await;
        keys.leave_acks(key);
    }
}

impl<A> Keys<A> {
    /// Returns what to wait for, if the key has an ack under way already.
    fn join_acks(&self, key: Key) -> Option<oneshot::Receiver<()>> {
        match self.acking.borrow_mut().entry(key) {
            Entry::Vacant(first) => {
                first.insert(Default::default());
                None
            }
            Entry::Occupied(mut waiting) => {
                let (go, gone) = oneshot::channel();
                waiting.get_mut().push_back(go);
                Some(gone)
            }
        }
    }

    fn leave_acks(&self, key: Key) {
        if let Entry::Occupied(mut waiting) = self.acking.borrow_mut().entry(key) {
            match waiting.get_mut().pop_front() {
                // The next is gone only if all the route's work is being dropped.
                Some(next) => drop(next.send(())),
                None => drop(waiting.remove()),
            }
        }
    }

    /// If an ack is not confirmed, has the reading started again, which drops the caller.
    async fn require(&self, is_confirmed: bool) {
        if !is_confirmed {
            self.broken.notify_one();
            pending().await
        }
    }
}
