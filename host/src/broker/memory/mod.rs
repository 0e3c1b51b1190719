//! A broker in memory, with simulated time. It runs one event at a time, so the same input gives the same output.

mod driver;
mod services;

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashMap, VecDeque},
};

use sandpost_core::{
    event::Post,
    job::Job,
    names::{Names, Queue},
    output::Checked,
    record::Record,
};
use tokio::sync::oneshot;

pub use self::{
    driver::{REPLIES, Setting, Simulation},
    services::Buckets,
};
use super::{Assurance, Broker, Refusal};

/// A server's default.
pub const MAX_PAYLOAD: usize = 1 << 20;

type Watcher<'w> = Box<dyn FnMut(&Post) + 'w>;
/// A job and the consumer that it is for, or none if it is a delayed message.
type Waiting = (Option<String>, Job);

pub struct Memory<'w> {
    names: Names,
    /// Is shown every message that is posted, failed entries included.
    watcher: RefCell<Watcher<'w>>,
    /// Posted, and not yet delivered.
    posted: RefCell<VecDeque<Post>>,
    /// By due time and then by arrival.
    waiting: RefCell<BTreeMap<(u64, u64), Waiting>>,
    serial: Cell<u64>,
    /// Plugins' requests, by the subject that their answer will be posted to.
    askers: RefCell<HashMap<String, oneshot::Sender<Post>>>,
}

impl Memory<'_> {
    fn next_serial(&self) -> u64 {
        self.serial.update(|serial| serial + 1);
        self.serial.get()
    }

    fn wait(&self, due_ms: u64, consumer: Option<&str>, job: Job) {
        self.waiting.borrow_mut().insert((due_ms, self.next_serial()), (consumer.map(str::to_owned), job));
    }
}

impl Broker for Memory<'_> {
    fn max_payload(&self) -> usize {
        MAX_PAYLOAD
    }

    fn admit(&self, _: &Checked) -> Result<(), String> {
        Ok(())
    }

    async fn post(&self, posts: Vec<Post>, _: Assurance, _: Option<&str>) -> Result<(), Refusal> {
        for post in posts {
            if let Some(asker) = self.askers.borrow_mut().remove(&post.subject) {
                // The plugin may have stopped waiting.
                let _ = asker.send(post);
                continue;
            }
            self.watcher.borrow_mut()(&post);
            self.posted.borrow_mut().push_back(post);
        }
        Ok(())
    }

    async fn store(&self, record: &Record, queue: Queue<'_>, assurance: Assurance) -> Result<(), Refusal> {
        match queue {
            Queue::Failed { .. } => {
                self.post(vec![record.encode(&self.names, queue, usize::MAX).head], assurance, None).await?
            }
            Queue::Delay => self.wait(record.job.due_ms(), None, record.job.clone()),
            Queue::Retry { consumer } | Queue::Held { consumer, .. } => {
                self.wait(record.job.due_ms(), Some(consumer), record.job.clone())
            }
        }
        Ok(())
    }
}
