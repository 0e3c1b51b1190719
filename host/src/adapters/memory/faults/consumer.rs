//! A consumer on the server. It keeps each message until that is acked, and delivers it again after the ack wait.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::Duration,
};

use sandpost_core::job::Job;
use tokio::sync::Notify;

use super::Place;
use crate::clock::Clock;

pub const ACK_WAIT: Duration = Duration::from_millis(600);

pub struct Consumer {
    pub place: Place,
    clock: Clock,
    /// Those that are not acked, by sequence.
    messages: RefCell<BTreeMap<u64, Message>>,
    last_sequence: Cell<u64>,
    became_ready: Notify,
}

struct Message {
    job: Job,
    /// The steady time from which it can be delivered.
    ready_at: Duration,
    was_naked: bool,
}

impl Consumer {
    pub fn new(place: Place, clock: &Clock) -> Self {
        Self {
            place,
            clock: clock.clone(),
            messages: RefCell::default(),
            last_sequence: Cell::new(0),
            became_ready: Notify::new(),
        }
    }

    pub fn unacked(&self) -> usize {
        self.messages.borrow().len()
    }

    pub fn has_had_all_naked(&self) -> bool {
        self.messages.borrow().values().all(|message| message.was_naked)
    }

    pub fn add(&self, job: Job) {
        self.last_sequence.update(|sequence| sequence + 1);
        let message = Message { job, ready_at: Duration::ZERO, was_naked: false };
        self.messages.borrow_mut().insert(self.last_sequence.get(), message);
        self.became_ready.notify_waiters();
    }

    /// Delivers, lowest first, the messages that are ready and those past the sequence `all_after`.
    pub fn pull(&self, batch: usize, all_after: u64) -> Vec<(u64, Job)> {
        let now = self.clock.steady();
        let mut messages = self.messages.borrow_mut();
        let wanted =
            messages.iter_mut().filter(|(sequence, message)| message.ready_at <= now || **sequence > all_after);
        let deliver = |(sequence, message): (&u64, &mut Message)| {
            message.ready_at = now + ACK_WAIT;
            (*sequence, message.job.clone())
        };
        wanted.take(batch).map(deliver).collect()
    }

    /// Waits until [`Self::pull`] would deliver something, as an open pull does on a real server.
    pub async fn ready(&self, all_after: u64) {
        loop {
            let became_ready = self.became_ready.notified();
            match self.first_ready_at(all_after) {
                None => became_ready.await,
                Some(ready_at) if ready_at <= self.clock.steady() => return,
                Some(ready_at) => tokio::select! {
                    biased;
                    () = became_ready => {}
                    () = self.clock.sleep_until(ready_at) => {}
                },
            }
        }
    }

    fn first_ready_at(&self, all_after: u64) -> Option<Duration> {
        let ready_at = |(sequence, message): (&u64, &Message)| {
            if *sequence > all_after { Duration::ZERO } else { message.ready_at }
        };
        self.messages.borrow().iter().map(ready_at).min()
    }

    pub fn ack(&self, sequence: u64) {
        self.messages.borrow_mut().remove(&sequence);
    }

    pub fn nak(&self, sequence: u64, delay: Duration) {
        if let Some(message) = self.messages.borrow_mut().get_mut(&sequence) {
            message.ready_at = self.clock.steady() + delay;
            message.was_naked = true;
            self.became_ready.notify_waiters();
        }
    }

    pub fn keep_alive(&self, sequence: u64) {
        if let Some(message) = self.messages.borrow_mut().get_mut(&sequence) {
            message.ready_at = self.clock.steady() + ACK_WAIT;
        }
    }

    /// Ends every ack wait and every nak's delay. Returns whether there was any.
    pub fn redeliver(&self) -> bool {
        let now = self.clock.steady();
        let mut was_any_waiting = false;
        for message in self.messages.borrow_mut().values_mut() {
            was_any_waiting |= std::mem::take(&mut message.ready_at) > now;
        }
        self.became_ready.notify_waiters();
        was_any_waiting
    }
}
