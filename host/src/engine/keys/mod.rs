//! The only driver of per-key order. An event of an ordered route waits here, in its key's lane, until every earlier
//! one of that key is finished. [`sandpost_core::lanes`] decides what moves when.

mod holder;
mod intake;
mod lock;

use std::{cell::RefCell, collections::VecDeque};

use futures_util::{FutureExt, StreamExt};
use sandpost_core::{
    facts::Parsed,
    job::Job,
    lanes::{Key, Lanes, Ran},
};
use tokio::sync::{Notify, oneshot};

use self::intake::Intake;
pub use self::{
    holder::read_under_lease,
    lock::{Hold, KeyLock},
};
use super::{
    Shard, Sources, Stop,
    admission::Charge,
    commit::Commit,
    dispatch::dispatch,
    ports::{Arrival, Broker, Delivery, Flaw, Parked},
};
use crate::{backoff::Backoff, observe::hindrances::Hindrance, task::Waiters};

/// The keys of one route, for as long as this host reads it without a break.
struct Keys<A> {
    lanes: RefCell<Lanes<Box<Waiting<A>>>>,
    lanes_changed: Waiters,
    /// Each key that has an ack under way, with the acks that wait for that one.
    acking: RefCell<foldhash::HashMap<Key, VecDeque<oneshot::Sender<()>>>>,
    /// Is notified when an ack cannot be confirmed. No later ack of its key may be sent, so reading must start again.
    broken: Notify,
}

/// An event in its key's lane.
struct Waiting<A> {
    delivery: Delivery<A>,
    parsed: Parsed,
}

enum Work<A> {
    /// With no key if it is not to be run.
    Handle(Option<Key>, Box<Waiting<A>>),
    Park(Key, Box<Waiting<A>>),
    /// The charge is for the largest event that the lookup can bring.
    Resume {
        key: Key,
        is_due: bool,
        charge: Charge,
    },
}

struct Driver<'a, B: Broker> {
    shard: &'a Shard<B>,
    consumer: &'a str,
    keys: Keys<B::Ack>,
}

impl<'a, B: Broker> Driver<'a, B> {
    fn new(shard: &'a Shard<B>, consumer: &'a str) -> Self {
        let keys = Keys {
            lanes: RefCell::default(),
            lanes_changed: Waiters::default(),
            acking: RefCell::default(),
            broken: Notify::new(),
        };
        Self { shard, consumer, keys }
    }

    /// Returns once `stop` has come and all that was running is finished.
    async fn serve(&self, sources: &mut Sources<B::Ack>, stop: &Stop) {
        let work = Intake::new(self, sources).take_until(stop.ending.cancelled());
        let begin = |work: Work<B::Ack>| match work {
            Work::Handle(key, waiting) => {
                let lock = key.map(|key| KeyLock::new(&self.keys, key, Hold::Running));
                self.shard.handle(waiting.delivery, waiting.parsed, lock).left_future()
            }
            Work::Park(key, waiting) => self.park(key, waiting.delivery).boxed_local().right_future(),
            Work::Resume { key, is_due, charge } => self.resume(key, is_due, charge).boxed_local().right_future(),
        };
        dispatch(work, Some(&self.shard.admission), &self.shard.engine.clock, begin).await;
    }

    async fn park(&self, key: Key, delivery: Delivery<B::Ack>) {
        let engine = &self.shard.engine;
        let assignment = self.shard.assignment();
        let settlement = Commit::new(engine, &assignment, &delivery).park(&delivery.job, &key).await;
        settlement.ack_or_nak(engine, &assignment, delivery, Some(KeyLock::new(&self.keys, key, Hold::Parking))).await;
    }

    async fn resume(&self, key: Key, is_due: bool, mut charge: Charge) {
        let engine = &self.shard.engine;
        let parked = self.insist(async || engine.broker.first_parked(self.consumer, &key).await).await;
        let lock = KeyLock::new(&self.keys, key, Hold::Resuming);
        let Some(Parked { job, ack, .. }) = parked else { return lock.release(Ran::NothingParked) };
        let flaw = job.is_none().then(|| Box::new(Flaw::AlreadyFinished));
        let mut job = job.unwrap_or_else(Job::empty);
        if is_due {
            job.make_due(engine.clock.now_ms());
        }
        charge.resize(job.event.memory().max(1));
        let delivery = Delivery { job, arrival: Arrival::Record, flaw, charge, ack };
        self.shard.handle(delivery, Parsed::default(), Some(lock)).await;
    }

    async fn find_parked_keys(&self) {
        for key in self.insist(async || self.shard.engine.broker.parked_keys(self.consumer).await).await {
            self.keys.change(|lanes| lanes.found_parked(key));
        }
    }

    /// To go on without a key's parked events would be to go on out of order.
    async fn insist<T>(&self, attempt: impl AsyncFn() -> Result<T, String>) -> T {
        let mut backoff = Backoff::default();
        let mut hindrance = Hindrance::default();
        loop {
            match attempt().await {
                Ok(found) => return found,
                Err(why) => hindrance.set(Some(self.consumer), why),
            }
            self.shard.engine.clock.sleep(backoff.next_pause()).await;
        }
    }
}

impl<A> Keys<A> {
    fn change(&self, change: impl FnOnce(&mut Lanes<Box<Waiting<A>>>)) {
        change(&mut self.lanes.borrow_mut());
        self.lanes_changed.wake();
    }
}
