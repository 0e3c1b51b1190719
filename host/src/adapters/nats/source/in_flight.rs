//! The messages of one consumer that are in flight here: keeping them alive, and sending their acks and naks.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, btree_map::Entry},
    rc::Rc,
    time::{Duration, Instant},
};

use async_nats::Subject;
use bytes::Bytes;
use sandpost_core::record::Parts;
use tokio::{sync::Notify, time::timeout};

use crate::{
    adapters::nats::{
        client::{Client, batch::Batches, connection::ConnectionError, tally::Tally, wire::Stamp},
        store::records::discard_parts,
    },
    clock::Clock,
    engine::ports::Unconfirmed,
};

/// Each delayed nak makes the server scan all that is pending, so they go in batches and come due together.
pub const NAK_GRID_MS: u64 = 500;
const SEND_NAKS_EVERY: Duration = Duration::from_millis(200);
const LONGEST_NAK: Duration = Duration::from_secs(3_600);
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than an election. A server that is silent on an ack for this long has forgotten the delivery.
const GIVE_UP_CONFIRMING_AFTER: Duration = Duration::from_secs(6);

pub struct InFlight {
    pub client: Rc<Client>,
    /// By stream sequence.
    messages: RefCell<BTreeMap<u64, Message>>,
    /// Each with the time at which it should be delivered again, if not at once.
    naks: RefCell<Vec<(Subject, Option<Instant>)>>,
    /// Set while a stopping source still has a pull open, which would only take what is nak'd.
    pub withholds_naks: Cell<bool>,
    confirmations: RefCell<Batches<ConnectionError>>,
    is_no_longer_empty: Notify,
}

struct Message {
    ack_subject: Subject,
    timestamp_ns: u64,
    /// Whether it has lived through a round of keep-alives.
    is_old: bool,
}

/// The right to settle one message. Dropping it naks the message.
pub struct AckHandle {
    in_flight: Rc<InFlight>,
    pub stamp: Stamp,
    rare: Option<Box<Rare>>,
    is_settled: bool,
}

#[derive(Default)]
struct Rare {
    /// The parts of a large record, which go once it is acknowledged.
    parts: Option<Parts>,
    unconfirmed_since: Option<Instant>,
}

impl InFlight {
    pub fn new(client: Rc<Client>) -> Rc<Self> {
        Rc::new(Self {
            client,
            messages: RefCell::default(),
            naks: RefCell::default(),
            withholds_naks: Cell::new(false),
            confirmations: RefCell::default(),
            is_no_longer_empty: Notify::new(),
        })
    }

    pub fn count(&self) -> usize {
        self.messages.borrow().len()
    }

    pub fn has(&self, sequence: u64) -> bool {
        self.messages.borrow().contains_key(&sequence)
    }

    /// None if this very message is in flight already.
    pub fn enter(self: &Rc<Self>, stamp: Stamp, ack_subject: Subject) -> Option<AckHandle> {
        let mut messages = self.messages.borrow_mut();
        if messages.is_empty() {
            self.is_no_longer_empty.notify_one();
        }
        let message = Message { ack_subject, timestamp_ns: stamp.timestamp_ns, is_old: false };
        match messages.entry(stamp.sequence) {
            Entry::Occupied(known) if known.get().timestamp_ns == stamp.timestamp_ns => return None,
            // Another message at this sequence is from a stream that has since been replaced, and must settle nothing.
            entry => drop(entry.insert_entry(message)),
        }
        Some(AckHandle { in_flight: self.clone(), stamp, rare: None, is_settled: false })
    }

    /// Sends keep-alives and naks, for as long as it is polled.
    pub async fn keep_alive(self: Rc<Self>, ack_wait: Duration) {
        let mut last_round = Instant::now();
        loop {
            if self.messages.borrow().is_empty() && self.naks.borrow().is_empty() {
                self.is_no_longer_empty.notified().await;
            }
            tokio::time::sleep(SEND_NAKS_EVERY.min(ack_wait / 8)).await;
            if !self.withholds_naks.get() {
                self.send_naks().await;
            }
            if last_round.elapsed() >= ack_wait / 4 && self.client.connection.is_connected() {
                last_round = Instant::now();
                let if_old = |message: &mut Message| {
                    std::mem::replace(&mut message.is_old, true).then(|| message.ack_subject.clone())
                };
                let subjects: Vec<_> = self.messages.borrow_mut().values_mut().filter_map(if_old).collect();
                for subject in subjects {
                    self.send(subject, Bytes::from_static(b"+WPI")).await;
                }
            }
        }
    }

    pub async fn send_naks(&self) {
        let now = Instant::now();
        for (subject, due) in self.naks.take() {
            let nak = match due.map_or(Duration::ZERO, |due| due.saturating_duration_since(now)) {
                Duration::ZERO => Bytes::from_static(b"-NAK"),
                delay => format!(r#"-NAK {{"delay":{}}}"#, delay.as_nanos()).into(),
            };
            self.send(subject, nak).await;
        }
    }

    /// If it is lost, the server delivers the message again.
    pub async fn send(&self, ack_subject: Subject, kind: Bytes) {
        let _ = self.client.connection.raw.publish(ack_subject, kind).await;
    }
}

impl AckHandle {
    pub fn discard_on_ack(&mut self, parts: Parts) {
        self.rare.get_or_insert_default().parts = Some(parts);
    }

    pub(in crate::adapters::nats) async fn ack(mut self) {
        if let Some(subject) = self.leave() {
            self.in_flight.send(subject, Bytes::new()).await;
        }
        self.discard_parts().await;
    }

    /// The consumer answers each ack. Those under way together share a reply subject.
    pub(in crate::adapters::nats) async fn ack_confirmed(&mut self) -> Result<(), Unconfirmed> {
        let connection = &self.in_flight.client.connection;
        let Some(subject) = self.ack_subject() else { return Ok(()) };
        if !connection.is_connected() {
            Box::pin(connection.connected()).await;
        }
        let (reply, verdict) =
            self.in_flight.confirmations.borrow_mut().join(connection, &subject, Tally::of_acks, async |answers| {
                timeout(CONFIRMATION_TIMEOUT, answers).await.unwrap_or(Err(ConnectionError::Timeout)).map(drop)
            });
        // If it cannot be sent, the lack of an answer says so.
        let _ = connection.raw.publish_with_reply(subject, reply, Bytes::new()).await;
        if let Err(error) = verdict.await {
            return Err(self.explain(error));
        }
        self.leave();
        self.discard_parts().await;
        Ok(())
    }

    fn explain(&mut self, error: ConnectionError) -> Unconfirmed {
        let since = &mut self.rare.get_or_insert_default().unconfirmed_since;
        if matches!(error, ConnectionError::Denied(_) | ConnectionError::Interrupted) {
            *since = None;
        } else if since.get_or_insert_with(Instant::now).elapsed() > GIVE_UP_CONFIRMING_AFTER {
            return Unconfirmed::ForGood;
        }
        Unconfirmed::ForNow(match (error, self.ack_subject()) {
            (ConnectionError::Denied(_), Some(subject)) => describe_denial(&subject),
            (error, _) => format!("its acks are not confirmed: {error}"),
        })
    }

    /// Has it delivered again shortly before `due_ms`, to this host or another.
    pub fn nak(mut self, due_ms: u64) {
        let delay = Duration::from_millis((due_ms - due_ms % NAK_GRID_MS).saturating_sub(Clock::system().now_ms()));
        self.queue_nak(Some(Instant::now() + delay.min(LONGEST_NAK)));
    }

    /// Lets go of it without a word to the server, which delivers it again after the ack wait.
    pub fn forget(mut self) {
        self.leave();
    }

    async fn discard_parts(&mut self) {
        if let Some(parts) = self.rare.take().and_then(|rare| rare.parts) {
            let client = &self.in_flight.client;
            Box::pin(discard_parts(&client.api, &client.names.work_stream(), &parts)).await;
        }
    }

    /// None if the message has been replaced by another stream's.
    fn ack_subject(&self) -> Option<Subject> {
        let messages = self.in_flight.messages.borrow();
        let message = messages.get(&self.stamp.sequence)?;
        (message.timestamp_ns == self.stamp.timestamp_ns).then(|| message.ack_subject.clone())
    }

    /// Only the first time, for by the next the same message may be in flight again under another handle.
    fn leave(&mut self) -> Option<Subject> {
        if std::mem::replace(&mut self.is_settled, true) {
            return None;
        }
        match self.in_flight.messages.borrow_mut().entry(self.stamp.sequence) {
            Entry::Occupied(known) if known.get().timestamp_ns == self.stamp.timestamp_ns => {
                Some(known.remove().ack_subject)
            }
            _ => None,
        }
    }

    fn queue_nak(&mut self, due: Option<Instant>) {
        if let Some(subject) = self.leave() {
            self.in_flight.naks.borrow_mut().push((subject, due));
        }
    }
}

impl Drop for AckHandle {
    fn drop(&mut self) {
        self.queue_nak(None);
    }
}

pub fn describe_denial(ack_subject: &str) -> String {
    // What follows the consumer's name differs from event to event.
    let start = ack_subject.rsplitn(6, '.').last().unwrap_or_default();
    format!("the server's permissions do not allow this user to acknowledge on `{start}.>`")
}
