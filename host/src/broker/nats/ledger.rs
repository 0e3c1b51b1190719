//! The deliveries that one feed holds: how many more it should ask for, keeping them alive, and settling them.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, btree_map::Entry},
    rc::Rc,
    time::{Duration, Instant},
};

use async_nats::Subject;
use bytes::Bytes;
use tokio::sync::{Notify, Semaphore};

use super::{Nats, Reading, wire::Stamp};
use crate::clock::Clock;

/// Deliveries that are being worked on, which leaves out those that only wait for a batch.
const MOST_BEGUN: usize = 2_048;
/// With this many, neither the server nor the host runs out of work while the other has the core. It pays only for a
/// route that batches.
const MOST_UNORDERED_EVENTS: usize = 8_192;
const FEWEST_ASKED: usize = 8;
/// A feed pulls once a quarter of its room is free, or this many places.
const WORTH_A_PULL: usize = 512;
const MOST_BYTES: usize = 32 << 20;
/// Past this, a feed gets another event only when it has none.
const MOST_BYTES_IN_HOST: usize = 128 << 20;
/// A feed holds about as much as it gets through in this time, and leaves the rest to other hosts.
const HORIZON: Duration = Duration::from_millis(250);

/// Each delayed nak makes the server scan all that is pending, so they go in batches and come due together.
pub const GRID_MS: u64 = 500;
const TEND_EVERY: Duration = Duration::from_millis(200);
const LONGEST_NAK_MS: u64 = 3_600_000;

struct Held {
    reply: Subject,
    timestamp_ns: u64,
    bytes: usize,
    /// Whether it has lived through a round of keep-alives.
    aged: bool,
}

pub struct Ledger {
    pub nats: Nats,
    most_held: usize,
    held: RefCell<BTreeMap<u64, Held>>,
    bytes: Cell<usize>,
    /// Held, but not yet taken from the feed.
    pub untaken: Cell<usize>,
    batched: Cell<usize>,
    /// When the present period began, and how many were settled in it and in the one before.
    settled: Cell<(Instant, usize, usize)>,
    /// To be handed back, each to come again no later than its time.
    returns: RefCell<Vec<(Subject, u64)>>,
    /// Set while a stopping feed still has a pull open, which would only take what is handed back.
    pub keeps_returns: Cell<bool>,
    pub changed: Notify,
    busy: Notify,
    /// Bounds the records in parts that are open, which the server counted only by their heads.
    pub large_records: std::sync::Arc<Semaphore>,
}

impl Ledger {
    pub fn new(nats: Nats, reading: Reading) -> Rc<Self> {
        let most_held = if reading == Reading::Events { MOST_UNORDERED_EVENTS } else { MOST_BEGUN };
        let (settled, large_records) = (Cell::new((Instant::now(), 0, 0)), Semaphore::new(16).into());
        let (held, bytes, untaken, batched, returns, keeps_returns, changed, busy) = Default::default();
        Rc::new(Self {
            nats,
            most_held,
            held,
            bytes,
            untaken,
            batched,
            settled,
            returns,
            keeps_returns,
            changed,
            busy,
            large_records,
        })
    }

    pub fn len(&self) -> usize {
        self.held.borrow().len()
    }

    /// Whether the feed must keep back what it has until some delivery is settled or batched. A feed that holds no
    /// more than it may begin never has to.
    pub fn has_begun_enough(&self) -> bool {
        self.most_held > MOST_BEGUN && self.taken().saturating_sub(self.batched.get()) >= MOST_BEGUN
    }

    fn taken(&self) -> usize {
        self.len().saturating_sub(self.untaken.get())
    }

    pub fn holds(&self, sequence: u64) -> bool {
        self.held.borrow().contains_key(&sequence)
    }

    /// None if this very message is held already.
    pub fn enter(self: &Rc<Self>, stamp: Stamp, reply: Subject, bytes: usize) -> Option<Receipt> {
        let Stamp { sequence, timestamp_ns, .. } = stamp;
        let (mut held, new) = (self.held.borrow_mut(), Held { reply, timestamp_ns, bytes, aged: false });
        if held.is_empty() {
            self.busy.notify_one();
        }
        match held.entry(sequence) {
            Entry::Vacant(place) => self.count_bytes(place.insert(new).bytes, 0),
            Entry::Occupied(known) if known.get().timestamp_ns == timestamp_ns => return None,
            // Another message at this sequence is from a stream that has since been replaced, and must settle nothing.
            Entry::Occupied(mut void) => self.count_bytes(bytes, void.insert(new).bytes),
        }
        Some(Receipt { ledger: self.clone(), stamp, large: None, is_batched: false, is_settled: false })
    }

    /// How many events, and how many bytes, are worth asking for now. `largest` is the size of the largest event.
    pub fn room(&self, largest: usize) -> Option<(usize, usize)> {
        let held = self.len();
        let (mut began, mut now, mut before) = self.settled.get();
        if began.elapsed() > HORIZON {
            (before, now, began) = (if began.elapsed() > 2 * HORIZON { 0 } else { now }, 0, Instant::now());
            self.settled.set((began, now, before));
        }
        // Only getting through events earns room past those that may be begun, so a route that is stuck gathers no more.
        let (busy, settled) = ((2 * self.taken()).min(MOST_BEGUN), now.max(before));
        let most = if self.batched.get() > 0 { self.most_held } else { MOST_BEGUN };
        let wanted = (busy + settled).clamp(FEWEST_ASKED, most);
        let free_bytes = MOST_BYTES
            .saturating_sub(self.bytes.get())
            .min(MOST_BYTES_IN_HOST.saturating_sub(self.nats.held_bytes.get()));
        let bytes = if held == 0 { free_bytes.max(largest) } else { free_bytes };
        let count = wanted.saturating_sub(held);
        (count >= WORTH_A_PULL.min(wanted / 4) && bytes >= largest).then_some((count, bytes))
    }

    /// Sends keep-alives and hands back what is to go back, for as long as it is polled.
    pub async fn tend(&self, ack_wait: Duration) {
        let mut last_round = Instant::now();
        loop {
            if self.held.borrow().is_empty() && self.returns.borrow().is_empty() {
                self.busy.notified().await;
            }
            tokio::time::sleep(TEND_EVERY.min(ack_wait / 8)).await;
            if !self.keeps_returns.get() {
                self.hand_back().await;
            }
            if last_round.elapsed() >= ack_wait / 4 && self.nats.link.is_connected() {
                last_round = Instant::now();
                let aged = |held: &mut Held| std::mem::replace(&mut held.aged, true).then(|| held.reply.clone());
                let replies: Vec<_> = self.held.borrow_mut().values_mut().filter_map(aged).collect();
                for reply in replies {
                    self.say(reply, Bytes::from_static(b"+WPI")).await;
                }
            }
        }
    }

    pub async fn hand_back(&self) {
        let now_ms = Clock::system().now_ms();
        for (reply, due_ms) in self.returns.take() {
            let word = match (due_ms - due_ms % GRID_MS).saturating_sub(now_ms).min(LONGEST_NAK_MS) {
                0 => Bytes::from_static(b"-NAK"),
                delay_ms => format!(r#"-NAK {{"delay":{delay_ms}000000}}"#).into(),
            };
            self.say(reply, word).await;
        }
    }

    /// If it is lost, the server delivers the event again.
    pub async fn say(&self, reply: Subject, word: Bytes) {
        let _ = Box::pin(self.nats.link.client.publish(reply, word)).await;
    }

    fn leave(&self, stamp: Stamp) -> Option<Subject> {
        let mut held = self.held.borrow_mut();
        let Held { reply, bytes, .. } = match held.entry(stamp.sequence) {
            Entry::Occupied(known) if known.get().timestamp_ns == stamp.timestamp_ns => known.remove(),
            _ => return None,
        };
        self.count_bytes(0, bytes);
        self.settled.update(|(began, now, before)| (began, now + 1, before));
        self.changed.notify_one();
        Some(reply)
    }

    fn count_bytes(&self, added: usize, removed: usize) {
        [&self.bytes, &*self.nats.held_bytes].iter().for_each(|count| count.update(|bytes| bytes + added - removed));
    }
}

/// The right to settle one delivery. Dropping it hands the event back.
pub struct Receipt {
    pub(super) ledger: Rc<Ledger>,
    pub(super) stamp: Stamp,
    pub(super) large: Option<super::records::OpenParts>,
    is_batched: bool,
    is_settled: bool,
}

impl Receipt {
    pub async fn acknowledge(mut self) {
        if let Some(reply) = self.leave() {
            self.ledger.say(reply, Bytes::new()).await;
        }
        if let Some(open) = self.large.take() {
            Box::pin(self.ledger.nats.discard_parts(&self.ledger.nats.names.work_stream(), &open.parts)).await;
        }
    }

    /// Says that its event now only waits for a batch.
    pub fn note_batched(&mut self) {
        self.is_batched = true;
        self.ledger.batched.update(|count| count + 1);
    }

    /// Has it delivered again shortly before `due_ms`, to this host or another.
    pub fn defer(mut self, due_ms: u64) {
        self.give_back(due_ms);
    }

    /// Lets go of it without a word to the server, which delivers it again after the ack wait.
    pub fn forget(mut self) {
        self.leave();
    }

    /// Only the first time, for by the next the same message may be held again under another receipt.
    fn leave(&mut self) -> Option<Subject> {
        if std::mem::replace(&mut self.is_settled, true) {
            return None;
        }
        self.ledger.batched.update(|count| count - usize::from(self.is_batched));
        self.ledger.leave(self.stamp)
    }

    fn give_back(&mut self, due_ms: u64) {
        if let Some(reply) = self.leave() {
            self.ledger.returns.borrow_mut().push((reply, due_ms));
        }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.give_back(0);
    }
}
