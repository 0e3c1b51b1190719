//! All that the engine asks of a broker. An adapter implements these, and the engine names no adapter.
//!
//! Every write is one try. Whether to try again, and for how long, is for the engine's commit to decide.

use std::rc::Rc;

use futures_util::{Stream, future::LocalBoxFuture};
use sandpost_core::{
    event::Post,
    job::Job,
    lanes::Key,
    names::Queue,
    output::Checked,
    record::{Encoded, Record},
};

use super::{admission::Charge, commit::Committed};

pub trait Broker: Sink + Store + Leases + 'static {}

impl<B: Sink + Store + Leases + 'static> Broker for B {}

/// Where jobs come from: a stream's consumer, a core subscription, the queue of retries or of delayed messages.
///
/// A source takes from its broker only what its [`Window`](super::admission::Window) has room for. It gives a stored
/// record only once that is due, and never a message that is still in flight here.
pub trait Source<A>: Stream<Item = Delivery<A>> + Unpin {
    /// Naks what was not acknowledged, and waits until the broker has heard.
    fn close(self: Box<Self>) -> LocalBoxFuture<'static, ()>;
}

pub struct Delivery<A> {
    pub job: Job,
    pub arrival: Arrival,
    pub flaw: Option<Box<Flaw>>,
    pub charge: Charge,
    pub ack: A,
}

/// How a job reached the host, which decides whether its writes must be confirmed.
pub enum Arrival {
    /// A new event from a stream.
    Stream,
    /// A retry, a delayed message or a parked event.
    Record,
    /// An event that cannot come again.
    Core(CoreArrival),
}

#[derive(Default)]
pub struct CoreArrival {
    pub reply_to: Option<Box<str>>,
    /// Whether the sender would take an error for the route's answer. One who waits for a stream's ack would not.
    pub wants_errors: bool,
    /// Whether it is a request from one of the route's own plugins.
    pub is_reentrant: bool,
}

/// Why a delivery's job must not be run.
pub enum Flaw {
    /// It goes to the failed queue, with this reason.
    Unreadable(String),
    /// It is what remains of a record that has been finished, and only its ack is missing.
    AlreadyFinished,
}

/// The right to settle one delivery. Dropping it has the job delivered again.
pub trait Ack: 'static {
    /// If the ack is lost, the job is delivered again.
    async fn ack(self, proof: Committed);

    /// Succeeds only if the broker says that it has the ack. Until then the delivery stays in flight.
    async fn ack_confirmed(&mut self, proof: Committed) -> Result<(), Unconfirmed>;

    /// Has the job delivered again at about `due_ms`, to this host or another.
    fn nak(self, due_ms: u64);
}

pub enum Unconfirmed {
    /// Another try may work. This says what went wrong.
    ForNow(String),
    /// The broker does not seem to know the delivery any more.
    ForGood,
}

/// Where outputs go.
pub trait Sink {
    fn max_payload(&self) -> usize;

    /// Looks for what would refuse one of a call's outputs, before any of them is published.
    fn check(&self, outputs: &Checked) -> Result<(), String>;

    /// Sends all of `posts` before it waits for any. Concurrent writes may be confirmed together.
    async fn publish(&self, posts: Vec<Post>, guarantee: Guarantee) -> Result<(), Box<Unaccepted>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guarantee {
    /// The event cannot come again, so a write is tried once, and confirmed only if a stream takes it.
    AtMostOnce,
    /// A write succeeds only if the broker has confirmed it.
    AtLeastOnce,
}

/// The part of a write that the broker is not known to have.
pub struct Unaccepted {
    pub posts: Vec<Post>,
    /// What was wrong with the first of them, in words that do not vary from event to event.
    pub why: String,
    /// The stream that should have taken that one, if any.
    pub stream: Option<Rc<str>>,
    pub outlook: Outlook,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    /// Waiting would not help.
    Never,
    Later,
    /// The host's own storage is full. Waiting could deadlock, since the jobs that wait may be what fills it.
    NoRoom,
}

/// Where records wait: retries, delayed messages, dead letters and parked events.
pub trait Store {
    /// For a parked event, acknowledging is deleting: it, and the earlier rounds of its job, but no other job.
    type Ack: Ack;

    fn encode(&self, record: &Record, queue: Queue<'_>) -> Encoded;

    /// Like [`Sink::publish`], for what [`Self::encode`] made.
    async fn write(&self, posts: Vec<Post>, queue: Queue<'_>, guarantee: Guarantee) -> Result<(), Box<Unaccepted>>;

    /// Frees the room that the parts of a record take, if it has any, when its head will not be written.
    async fn discard_parts(&self, _record: &Encoded, _queue: Queue<'_>) {}

    async fn parked_keys(&self, consumer: &str) -> Result<Vec<Key>, String>;

    /// The latest record in front, or else the oldest at the back.
    async fn first_parked(&self, consumer: &str, key: &str) -> Result<Option<Parked<Self::Ack>>, String>;

    /// The function returns whenever deleted records may have come back, as they can when a server crashes.
    fn restarts(&self) -> impl AsyncFnMut();
}

pub struct Parked<A> {
    /// None if it has been finished, and only has to be deleted.
    pub job: Option<Job>,
    /// No other record in the store has this one.
    pub sequence: u64,
    pub ack: A,
}

/// Lets one host at a time serve an ordered route.
pub trait Leases {
    type Lease: Lease;

    /// None if another host holds it.
    async fn try_lease(&self, name: &str) -> Result<Option<Self::Lease>, String>;
}

pub trait Lease {
    /// Keeps it. Returns when it is lost, which is before the broker would give it to another host.
    async fn hold(&mut self);

    /// Lets the next host in at once.
    async fn release(self);
}
