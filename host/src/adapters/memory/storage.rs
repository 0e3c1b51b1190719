//! The records that wait in the memory broker.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
};

use bytes::{Bytes, BytesMut};
use sandpost_core::{
    event::Post,
    job::Job,
    lanes::Key,
    names::{Position, Queue},
    record::Label,
};

#[derive(Default)]
pub struct Storage {
    /// By due time, and then in the order of their writing.
    scheduled: RefCell<BTreeMap<(u64, u64), Scheduled>>,
    /// By consumer and key.
    parked: RefCell<BTreeMap<(String, Key), ParkedJobs>>,
    /// The parts of records whose heads have not come yet, by subject.
    parts: RefCell<BTreeMap<String, Bytes>>,
    writes: Cell<u64>,
}

/// A retry or a delayed message.
#[derive(Clone)]
pub struct Scheduled {
    /// None for a delayed message.
    pub consumer: Option<String>,
    pub job: Job,
}

/// Each by the number of its write.
#[derive(Default)]
struct ParkedJobs {
    front: BTreeMap<u64, Job>,
    back: BTreeMap<u64, Job>,
}

pub struct ParkedId {
    lane: (String, Key),
    pub position: Position,
    pub write: u64,
}

pub fn is_head(post: &Post) -> bool {
    Label::read(&post.headers).is_ok()
}

impl Storage {
    /// Takes a record's head, or one of its parts.
    pub fn write(&self, post: Post, queue: Queue<'_>) {
        if let Some(job) = self.open(post) {
            self.insert(job, queue);
        }
    }

    pub(super) fn insert(&self, job: Job, queue: Queue<'_>) {
        match queue {
            Queue::Retry { consumer } => {
                self.schedule(job.due_ms(), Scheduled { consumer: Some(consumer.into()), job })
            }
            Queue::Delay => self.schedule(job.due_ms(), Scheduled { consumer: None, job }),
            Queue::Parked { consumer, key, position } => {
                let mut parked = self.parked.borrow_mut();
                let jobs = parked.entry((consumer.to_owned(), key.into())).or_default();
                let line = if position == Position::Front { &mut jobs.front } else { &mut jobs.back };
                line.insert(self.next_write(), job);
            }
            Queue::Failed { .. } => unreachable!("dead letters are published"),
        }
    }

    /// None for a part, which is kept until its head comes.
    pub(super) fn open(&self, post: Post) -> Option<Job> {
        let mut parts = self.parts.borrow_mut();
        let Ok(label) = Label::read(&post.headers) else {
            parts.insert(post.subject, post.payload);
            return None;
        };
        let mut joined = BytesMut::new();
        for subject in label.parts.iter().flat_map(|parts| parts.subjects()) {
            joined.extend(parts.remove(&subject));
        }
        Some(label.open(post, joined.freeze()).expect("the engine wrote it").job)
    }

    fn next_write(&self) -> u64 {
        self.writes.update(|count| count + 1);
        self.writes.get()
    }

    pub fn schedule(&self, due_ms: u64, scheduled: Scheduled) {
        self.scheduled.borrow_mut().insert((due_ms, self.next_write()), scheduled);
    }

    pub fn next_due_ms(&self) -> Option<u64> {
        self.scheduled.borrow().first_key_value().map(|((due_ms, _), _)| *due_ms)
    }

    pub fn take_next(&self) -> Option<Scheduled> {
        self.scheduled.borrow_mut().pop_first().map(|(_, scheduled)| scheduled)
    }

    /// Whether any event is waiting for a retry, or behind one.
    pub fn has_unfinished_events(&self) -> bool {
        let has_retry = self.scheduled.borrow().values().any(|scheduled| scheduled.consumer.is_some());
        has_retry || !self.parked.borrow().is_empty()
    }

    pub fn clear(&self) {
        self.scheduled.take();
        self.parked.take();
    }

    #[cfg(test)]
    pub(super) fn parked_count(&self) -> usize {
        self.parked.borrow().values().map(|jobs| jobs.front.len() + jobs.back.len()).sum()
    }

    pub fn parked_keys(&self, consumer: &str) -> Vec<Key> {
        let parked = self.parked.borrow();
        parked.keys().filter(|(of, _)| of == consumer).map(|(_, key)| key.clone()).collect()
    }

    pub fn first_parked(&self, consumer: &str, key: &str) -> Option<(ParkedId, Job)> {
        let lane = (consumer.to_owned(), Key::from(key));
        let parked = self.parked.borrow();
        let jobs = parked.get(&lane)?;
        let front = jobs.front.last_key_value().map(|first| (Position::Front, first));
        let (position, (write, job)) = front.or_else(|| Some((Position::Back, jobs.back.first_key_value()?)))?;
        Some((ParkedId { lane, position, write: *write }, job.clone()))
    }

    /// Deleting a job in front deletes its earlier rounds there too.
    pub fn delete_parked(&self, id: &ParkedId) {
        let mut parked = self.parked.borrow_mut();
        let Some(jobs) = parked.get_mut(&id.lane) else { return };
        match id.position {
            Position::Front => {
                if let Some(deleted) = jobs.front.remove(&id.write) {
                    jobs.front.retain(|write, job| *write > id.write || !job.is_round_of(&deleted));
                }
            }
            Position::Back => drop(jobs.back.remove(&id.write)),
        }
        if jobs.front.is_empty() && jobs.back.is_empty() {
            parked.remove(&id.lane);
        }
    }
}
