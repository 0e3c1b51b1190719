//! The streams, consumers and leases that the hosts share. It answers at once, and never loses what it has stored.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashSet},
    rc::Rc,
};

use sandpost_core::{
    event::{Event, Post},
    header,
    job::{Failed, Job},
    names::{Position, Queue},
};

use super::{Bug, Entry, Fault, HostId, Injector, Journal, Place, consumer::Consumer, lease::LeaseTable};
use crate::{adapters::memory::Storage, clock::Clock};

pub struct Server {
    pub clock: Clock,
    pub journal: Journal,
    pub leases: LeaseTable,
    /// It keeps the parked events. Other records go to a consumer.
    pub(super) storage: Storage,
    injector: Injector,
    /// The most retries, delayed messages and parked events together. Only an ack makes room.
    capacity: usize,
    consumers: RefCell<BTreeMap<Place, Rc<Consumer>>>,
    /// The duplicate window outlasts the run.
    message_ids: RefCell<HashSet<String>>,
}

pub(super) struct Full;

impl Server {
    pub fn new(injector: Injector, capacity: usize) -> Self {
        let clock = Clock::simulated();
        Self {
            journal: Journal::new(&clock),
            leases: LeaseTable::default(),
            storage: Storage::default(),
            clock,
            injector,
            capacity,
            consumers: RefCell::default(),
            message_ids: RefCell::default(),
        }
    }

    pub fn add_event(&self, consumer: &str, event: Event) {
        self.consumer(Place::Events(consumer.into())).add(Job::fresh(event));
    }

    /// Returns whether any message will now come sooner than it should.
    pub fn redeliver(&self) -> bool {
        self.consumers.borrow().values().filter(|consumer| consumer.redeliver()).count() > 0
    }

    /// How many events and records are not acked.
    pub fn unacked(&self) -> usize {
        self.count_unacked(|_| true)
    }

    /// Whether every unacked message is a record that is parked, or that some host has found not to be due.
    pub fn is_only_waiting(&self) -> bool {
        self.consumers.borrow().values().all(|consumer| consumer.has_had_all_naked())
    }

    pub(super) fn consumer(&self, place: Place) -> Rc<Consumer> {
        let mut consumers = self.consumers.borrow_mut();
        consumers.entry(place).or_insert_with_key(|place| Rc::new(Consumer::new(place.clone(), &self.clock))).clone()
    }

    /// Throws the dice for `fault`, and notes it if it strikes.
    pub(super) fn injects(&self, fault: Fault) -> bool {
        let strikes = self.injector.strikes(fault, self.clock.steady());
        if strikes {
            self.journal.note(Entry::Injected(fault));
        }
        strikes
    }

    pub(super) fn has_bug(&self, bug: Bug) -> bool {
        self.injector.bug == Some(bug)
    }

    /// A repeat is dropped, and succeeds even if there is no room.
    pub(super) fn write(&self, host: HostId, post: Post, place: Place) -> Result<(), Full> {
        let header = |name| header::first(&post.headers, name).expect("the engine sets it").to_owned();
        let id = header(header::MESSAGE_ID);
        if self.message_ids.borrow().contains(&id) && !self.has_bug(Bug::IgnoresMessageIds) {
            return Ok(());
        }
        let stored = match place {
            Place::Outputs if self.injects(Fault::FullOutputStream) => return Err(Full),
            Place::Outputs => Entry::OutputStored { subject: post.subject },
            Place::DeadLetters => {
                Entry::DeadLetterStored { subject: header(Failed::SUBJECT), step: header(Failed::STEP) }
            }
            place => self.write_record(host, post, place)?,
        };
        self.message_ids.borrow_mut().insert(id);
        self.journal.note(stored);
        Ok(())
    }

    fn write_record(&self, host: HostId, post: Post, place: Place) -> Result<Entry, Full> {
        if self.count_unacked(|place| !matches!(place, Place::Events(_))) >= self.capacity {
            self.journal.note(Entry::Injected(Fault::FullStore));
            return Err(Full);
        }
        let job = self.storage.open(post).expect("no record is encoded in parts");
        let subject = job.event.subject.clone();
        let round = job.progress.round;
        match &place {
            Place::Front(consumer, key) => {
                self.storage.insert(job, Queue::Parked { consumer, key, position: Position::Front })
            }
            Place::Back(consumer, key) => {
                self.storage.insert(job, Queue::Parked { consumer, key, position: Position::Back })
            }
            _ => self.consumer(place.clone()).add(job),
        }
        Ok(Entry::RecordStored { host, place, subject, round })
    }

    /// The parked events, and the messages of the consumers whose place is `wanted`.
    fn count_unacked(&self, wanted: impl Fn(&Place) -> bool) -> usize {
        let consumers = self.consumers.borrow();
        let wanted = consumers.values().filter(|consumer| wanted(&consumer.place));
        wanted.map(|consumer| consumer.unacked()).sum::<usize>() + self.storage.parked_count()
    }
}
