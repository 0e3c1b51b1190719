//! Writes all that comes of a job, waits until the broker has it, and only then acknowledges.
//!
//! An adapter's `ack` takes a [`Committed`], which only this module can make, so no other code can acknowledge a job.
//! It makes one for a [`Settlement`], which comes last in `Shard::handle`, and in [`unpark`].

mod ack;
mod outputs;
mod records;
mod unpark;

use std::time::Duration;

use futures_util::future::join_all;
use sandpost_core::{
    event::Post,
    job::{Job, Task},
    names::{Position, Queue},
    record::Record,
};

pub use self::{
    ack::{Committed, Settlement},
    outputs::publish_once,
    records::write_record,
    unpark::unpark,
};
use self::{outputs::Patience, records::RecordWrite};
use super::{
    Assignment, Engine,
    keys::KeyLock,
    ports::{Arrival, Broker, Delivery, Guarantee},
};
use crate::observe::repeats;

/// After a write that is not waited for, how soon another would show that its obstacle is still there.
const NEXT_EVENT_WITHIN: Duration = Duration::from_secs(3);

/// What a step wants written. A call does no writing itself.
#[derive(Default)]
pub struct Effects {
    pub outputs: Vec<Post>,
    /// Outputs that wait as records.
    pub delayed: Vec<Job>,
}

/// What a job wants written once its steps have gone as far as they can.
#[derive(Default)]
pub struct FinalEffects {
    pub reply: Option<Box<Post>>,
    pub dead_letters: Vec<Record>,
}

/// What is left of a job after that.
#[derive(Default)]
pub enum Remainder {
    #[default]
    Nothing,
    /// This is to be stored in the job's place, and is due at this time.
    Retry(Box<Job>, u64),
    /// Nothing could be done yet, and the job is to come again at this time.
    NotBefore(u64),
}

impl Remainder {
    /// For a job that is only in memory. A nak would lose its progress, and its place among its key's events.
    pub fn of_unstored(self, job: &Job) -> Self {
        if let Self::NotBefore(due_ms) = self { Self::Retry(Box::new(job.clone()), due_ms) } else { self }
    }
}

#[derive(Debug)]
pub enum Refusal {
    /// Waiting would not help.
    Final(String),
    /// It may work later, but waiting here would hold up other jobs, or deadlock.
    NotNow,
}

/// A retry that came due before there was room to store it.
pub struct NoRoom(pub Box<Job>);

pub struct Commit<'a, B> {
    engine: &'a Engine<B>,
    /// The consumer of the route that is held up while a write waits.
    consumer: Option<&'a str>,
    patience: Patience,
}

impl<'a, B: Broker> Commit<'a, B> {
    pub(super) fn new(engine: &'a Engine<B>, assignment: &'a Assignment, delivery: &Delivery<B::Ack>) -> Self {
        let patience = match (&delivery.arrival, &delivery.job.progress.task) {
            (Arrival::Core(_), _) => Patience::GiveUp,
            (_, Task::Post { .. }) => Patience::ComeBack,
            _ => Patience::Wait,
        };
        Self { engine, consumer: assignment.consumer(), patience }
    }

    /// Returns once the broker has all of a step's effects, or will not take one of them.
    pub(super) async fn write(&self, effects: Effects) -> Result<(), Refusal> {
        self.publish(effects.outputs, self.patience).await?;
        if effects.delayed.is_empty() { Ok(()) } else { Box::pin(self.write_delayed(effects.delayed)).await }
    }

    async fn write_delayed(&self, delayed: Vec<Job>) -> Result<(), Refusal> {
        join_all(delayed.into_iter().map(|job| self.write_one_delayed(job.into()))).await.into_iter().collect()
    }

    /// If storage is full until it is due, it is published from memory. This job may be part of what fills the storage.
    async fn write_one_delayed(&self, delayed: Record) -> Result<(), Refusal> {
        let write = self.record(&delayed, Queue::Delay);
        if self.patience == Patience::GiveUp {
            return write.write().await;
        }
        if write.write_if_room_by(self.engine.clock.steady_at(delayed.job.due_ms())).await {
            return Ok(());
        }
        self.publish(vec![delayed.job.event.to_post()], self.patience).await
    }

    /// Sends the reply and stores the dead letters. Only on a core route can either fail, and that is logged.
    pub(super) async fn write_ending(&self, effects: FinalEffects) {
        if let Some(reply) = effects.reply
            && let Err(Refusal::Final(why)) = self.publish(vec![*reply], Patience::GiveUp).await
        {
            repeats::warn("cannot send a reply", why);
        }
        if !effects.dead_letters.is_empty() {
            Box::pin(self.write_dead_letters(effects.dead_letters)).await;
        }
    }

    async fn write_dead_letters(&self, dead_letters: Vec<Record>) {
        for record in &dead_letters {
            let route = record.failed.as_ref().map_or("", |failed| &failed.route);
            if let Err(Refusal::Final(why)) = self.record(record, Queue::Failed { route }).write().await {
                repeats::warn("cannot keep the failed events of a core route", why);
            }
        }
    }

    /// Stores what is left of the job: in the queue of retries, or in front of the parked events of its `key`.
    pub(super) async fn store(
        &self,
        remainder: Remainder,
        key: Option<&KeyLock<'_, B::Ack>>,
    ) -> Result<Settlement, NoRoom> {
        match remainder {
            Remainder::Nothing => Ok(Settlement::finished()),
            Remainder::NotBefore(due_ms) => Ok(Settlement::untouched_until(due_ms)),
            Remainder::Retry(retry, due_ms) => Box::pin(self.store_retry(retry, due_ms, key)).await,
        }
    }

    async fn store_retry(
        &self,
        mut retry: Box<Job>,
        due_ms: u64,
        key: Option<&KeyLock<'_, B::Ack>>,
    ) -> Result<Settlement, NoRoom> {
        let clock = &self.engine.clock;
        let consumer = self.consumer.expect("only a route's jobs are retried");
        let queue = match key {
            Some(lock) => Queue::Parked { consumer, key: lock.key(), position: Position::Front },
            None => Queue::Retry { consumer },
        };
        let due = clock.steady_at(due_ms);
        if self.record(&Job::clone(&retry).into(), queue).write_if_room_by(due).await {
            return Ok(Settlement::retried_at(due));
        }
        retry.make_due(clock.now_ms());
        Err(NoRoom(retry))
    }

    /// Stores a job that has not been run, behind the parked events of its key.
    pub(super) async fn park(&self, job: &Job, key: &str) -> Settlement {
        let consumer = self.consumer.expect("only a route's jobs are parked");
        let queue = Queue::Parked { consumer, key, position: Position::Back };
        self.record(&job.clone().into(), queue).write_at_least_once().await;
        Settlement::finished()
    }

    fn record<'r>(&'r self, record: &Record, queue: Queue<'r>) -> RecordWrite<'r, B> {
        let broker = &self.engine.broker;
        RecordWrite::new(broker, &self.engine.clock, record, queue, self.consumer, self.patience.guarantee())
    }
}

impl Patience {
    fn guarantee(self) -> Guarantee {
        if self == Self::GiveUp { Guarantee::AtMostOnce } else { Guarantee::AtLeastOnce }
    }
}
