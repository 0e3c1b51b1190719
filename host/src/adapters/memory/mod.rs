//! A broker in memory, for `pipe`, `test` and `diff`. Whoever runs it decides when each message is delivered.

#[cfg(test)]
pub mod faults;
mod services;
mod source;
mod storage;

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, VecDeque},
    future::pending,
    rc::Rc,
};

use sandpost_core::{
    event::Post,
    lanes::Key,
    names::{Names, Queue},
    output::Checked,
    record::{Encoded, Record},
};
use tokio::sync::oneshot;

pub use self::{
    services::{Asked, Buckets, Switchboard},
    source::{MemoryAck, MemorySource},
    storage::{Scheduled, Storage},
};
use crate::engine::ports::{Guarantee, Lease, Leases, Parked, Sink, Store, Unaccepted};

/// A server's default.
pub const MAX_PAYLOAD: usize = 1 << 20;

pub struct Memory {
    names: Names,
    pub storage: Rc<Storage>,
    /// Is shown every message that is published, dead letters included.
    watcher: Box<dyn Fn(&Post)>,
    /// Published, and not yet delivered.
    pub published: RefCell<VecDeque<Post>>,
    /// Plugins' requests, by the subject that their answer will be published to.
    askers: RefCell<HashMap<String, oneshot::Sender<Post>>>,
    requests: Cell<u64>,
}

impl Memory {
    pub fn new(names: Names, watcher: impl Fn(&Post) + 'static) -> Self {
        Self {
            names,
            storage: Rc::default(),
            watcher: Box::new(watcher),
            published: RefCell::default(),
            askers: RefCell::default(),
            requests: Cell::new(0),
        }
    }

    /// Returns a subject under `prefix` whose first message goes to `asker`.
    pub fn inbox(&self, prefix: &str, asker: oneshot::Sender<Post>) -> String {
        self.requests.update(|count| count + 1);
        let subject = format!("{prefix}.{}", self.requests.get());
        self.askers.borrow_mut().insert(subject.clone(), asker);
        subject
    }
}

impl Sink for Memory {
    fn max_payload(&self) -> usize {
        MAX_PAYLOAD
    }

    fn check(&self, _: &Checked) -> Result<(), String> {
        Ok(())
    }

    async fn publish(&self, posts: Vec<Post>, _: Guarantee) -> Result<(), Box<Unaccepted>> {
        for post in posts {
            if let Some(asker) = self.askers.borrow_mut().remove(&post.subject) {
                // The plugin may have stopped waiting.
                let _ = asker.send(post);
                continue;
            }
            (self.watcher)(&post);
            self.published.borrow_mut().push_back(post);
        }
        Ok(())
    }
}

impl Store for Memory {
    type Ack = MemoryAck;

    fn encode(&self, record: &Record, queue: Queue<'_>) -> Encoded {
        record.encode(&self.names, queue, usize::MAX)
    }

    async fn write(&self, posts: Vec<Post>, queue: Queue<'_>, guarantee: Guarantee) -> Result<(), Box<Unaccepted>> {
        match queue {
            Queue::Failed { .. } => {
                let heads = posts.into_iter().filter(storage::is_head).collect();
                self.publish(heads, guarantee).await
            }
            _ => {
                for post in posts {
                    self.storage.write(post, queue);
                }
                Ok(())
            }
        }
    }

    async fn parked_keys(&self, consumer: &str) -> Result<Vec<Key>, String> {
        Ok(self.storage.parked_keys(consumer))
    }

    async fn first_parked(&self, consumer: &str, key: &str) -> Result<Option<Parked<MemoryAck>>, String> {
        let parked = |(id, job): (storage::ParkedId, _)| Parked {
            job: Some(job),
            sequence: id.write,
            ack: MemoryAck::Parked(self.storage.clone(), id),
        };
        Ok(self.storage.first_parked(consumer, key).map(parked))
    }

    fn restarts(&self) -> impl AsyncFnMut() {
        async || pending().await
    }
}

/// There is only one host, so its lease never ends.
pub struct SoleLease;

impl Leases for Memory {
    type Lease = SoleLease;

    async fn try_lease(&self, _: &str) -> Result<Option<SoleLease>, String> {
        Ok(Some(SoleLease))
    }
}

impl Lease for SoleLease {
    async fn hold(&mut self) {
        pending().await
    }

    async fn release(self) {}
}
