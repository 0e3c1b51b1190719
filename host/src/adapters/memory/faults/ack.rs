//! A host's deliveries that are in flight, and their acks, naks and keep-alives.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use sandpost_core::job::Job;
use tokio::sync::Notify;

use super::{
    Bug, Entry, Fault, Place, Server,
    connection::NO_ANSWER,
    consumer::ACK_WAIT,
    link::{Link, Risks},
};
use crate::{
    adapters::memory::storage::ParkedId,
    engine::{
        commit::Committed,
        ports::{Ack, Unconfirmed},
    },
};

pub struct InFlight {
    pub(super) link: Rc<Link>,
    /// Each as its consumer and sequence.
    messages: RefCell<BTreeSet<(Place, u64)>>,
    /// Each with its delay. They are sorted before they are sent, because the engine drops deliveries in the order of
    /// a hash map, which no seed decides.
    naks: RefCell<BTreeMap<(Place, u64), Duration>>,
    has_naks: Notify,
}

pub struct FaultyAck {
    in_flight: Rc<InFlight>,
    place: Place,
    /// None once it is settled.
    target: Option<Target>,
    subject: String,
    round: u32,
}

#[derive(Clone)]
enum Target {
    Sequence(u64),
    Parked(Rc<ParkedId>),
}

impl InFlight {
    pub(super) fn new(link: &Rc<Link>) -> Self {
        Self { link: link.clone(), messages: RefCell::default(), naks: RefCell::default(), has_naks: Notify::new() }
    }

    /// Sends naks and keep-alives, for as long as it is polled.
    pub async fn keep_alive(&self) {
        let clock = &self.link.server.clock;
        let mut next_round = clock.steady() + ACK_WAIT / 2;
        loop {
            tokio::select! {
                biased;
                () = self.has_naks.notified() => self.send_naks(),
                () = clock.sleep_until(next_round) => {
                    next_round = clock.steady() + ACK_WAIT / 2;
                    self.send_keep_alives();
                }
            }
        }
    }

    fn send_keep_alives(&self) {
        for (place, sequence) in self.messages.borrow().iter().cloned() {
            self.link.send(Fault::LostRequest, move |server| server.consumer(place).keep_alive(sequence));
        }
    }

    pub(super) fn send_naks(&self) {
        for ((place, sequence), delay) in self.naks.take() {
            self.link.send(Fault::LostRequest, move |server| server.consumer(place).nak(sequence, delay));
        }
    }

    pub(super) fn has(&self, place: &Place, sequence: u64) -> bool {
        self.messages.borrow().contains(&(place.clone(), sequence))
    }
}

impl FaultyAck {
    pub(super) fn of_message(in_flight: &Rc<InFlight>, sequence: u64, place: Place, job: &Job) -> Self {
        in_flight.messages.borrow_mut().insert((place.clone(), sequence));
        Self::new(in_flight, Target::Sequence(sequence), place, job)
    }

    pub(super) fn of_parked(in_flight: &Rc<InFlight>, id: ParkedId, place: Place, job: &Job) -> Self {
        Self::new(in_flight, Target::Parked(Rc::new(id)), place, job)
    }

    fn new(in_flight: &Rc<InFlight>, target: Target, place: Place, job: &Job) -> Self {
        let subject = job.event.subject.clone();
        Self { in_flight: in_flight.clone(), place, target: Some(target), subject, round: job.progress.round }
    }

    /// Notes the ack in the journal, and returns what it does on the server.
    fn request(&self) -> impl FnOnce(&Server) + use<> {
        let Link { server, host, .. } = &*self.in_flight.link;
        let place = self.place.clone();
        let subject = self.subject.clone();
        server.journal.note(Entry::Acked { host: *host, place: place.clone(), subject, round: self.round });
        let target = self.target.clone().expect("a delivery is settled once");
        move |server| match target {
            Target::Sequence(sequence) => server.consumer(place).ack(sequence),
            Target::Parked(id) => server.storage.delete_parked(&id),
        }
    }

    /// Returns the message if it was in flight. A parked event never is, since no consumer delivers it.
    fn leave(&mut self) -> Option<(Place, u64)> {
        let Target::Sequence(sequence) = self.target.take()? else { return None };
        self.in_flight.messages.borrow_mut().take(&(self.place.clone(), sequence))
    }

    fn queue_nak(&mut self, delay: Duration) {
        if let Some(message) = self.leave() {
            self.in_flight.naks.borrow_mut().insert(message, delay);
            self.in_flight.has_naks.notify_one();
        }
    }
}

impl Ack for FaultyAck {
    async fn ack(mut self, _: Committed) {
        self.in_flight.link.send(Fault::LostAck, self.request());
        self.leave();
    }

    async fn ack_confirmed(&mut self, _: Committed) -> Result<(), Unconfirmed> {
        let link = &self.in_flight.link;
        let request = self.request();
        if !self.place.is_parked() && link.server.injects(Fault::ForgottenDelivery) {
            return Err(Unconfirmed::ForGood);
        }
        let is_confirmed = link.ask(Risks::OF_ACK, request).await.is_some();
        if !is_confirmed && !link.server.has_bug(Bug::ConfirmsLostAck) {
            return Err(Unconfirmed::ForNow(NO_ANSWER.into()));
        }
        self.leave();
        Ok(())
    }

    fn nak(mut self, due_ms: u64) {
        let now_ms = self.in_flight.link.server.clock.now_ms();
        self.queue_nak(Duration::from_millis(due_ms.saturating_sub(now_ms)));
    }
}

impl Drop for FaultyAck {
    fn drop(&mut self) {
        self.queue_nak(Duration::ZERO);
    }
}
