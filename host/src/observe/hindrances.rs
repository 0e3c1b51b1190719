//! What keeps a route from receiving, posting or storing just now.
//!
//! Code that has to wait for the server says why here. That logs it, and the host's report takes it from here to
//! `/readyz`, `status` and the console.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sandpost_core::text::one_line;

use super::repeats;

/// A wait that is over sooner, such as for an election, does not make the host unready.
const COUNTS_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cause {
    /// The consumer of the route that is held up, or none if it is the whole host.
    pub consumer: Option<String>,
    pub why: String,
}

/// Thousands of events may wait for one cause, and share an entry.
struct Entry {
    since: Instant,
    waiters: usize,
    /// It stays until then even if nobody waits.
    lingers_until: Instant,
}

static ENTRIES: Mutex<BTreeMap<Cause, Entry>> = Mutex::new(BTreeMap::new());

/// One waiter's cause, if it has one. It ends when it is dropped.
#[derive(Default)]
pub struct Hindrance(Option<Box<(Cause, Instant)>>);

impl Hindrance {
    /// `why` must not vary from event to event, and anyone who can ask for the host's status may read it.
    pub fn set(&mut self, consumer: Option<&str>, why: impl std::fmt::Display) {
        let cause = Cause { consumer: consumer.map(str::to_owned), why: one_line(&why.to_string()).into_owned() };
        if repeats::allow(&format!("of: {} {}", consumer.unwrap_or_default(), cause.why), repeats::ONCE) {
            tracing::warn!(consumer = consumer.map(tracing::field::display), "{}", cause.why);
        }
        let now = Instant::now();
        // A wait whose cause changes is still one wait.
        let since = self.0.as_ref().map_or(now, |earlier| earlier.1);
        let mut entries = ENTRIES.lock();
        entries.retain(|_, entry| entry.is_current(now));
        entries.entry(cause.clone()).or_insert(Entry { since, waiters: 0, lingers_until: now }).waiters += 1;
        drop(entries);
        *self = Self(Some(Box::new((cause, since))));
    }

    pub fn clear(&mut self) {
        *self = Self(None);
    }

    pub fn is_set(&self) -> bool {
        self.0.is_some()
    }

    /// Keeps the cause for `time` after it is dropped, for a waiter that gives up and will be back.
    pub fn linger(&self, time: Duration) {
        if let Some(waiting) = &self.0
            && let Some(entry) = ENTRIES.lock().get_mut(&waiting.0)
        {
            entry.lingers_until = entry.lingers_until.max(Instant::now() + time);
        }
    }
}

impl Drop for Hindrance {
    fn drop(&mut self) {
        if let Some(waiting) = &self.0
            && let Some(entry) = ENTRIES.lock().get_mut(&waiting.0)
        {
            entry.waiters -= 1;
        }
    }
}

impl Entry {
    fn is_current(&self, now: Instant) -> bool {
        self.waiters > 0 || now < self.lingers_until
    }
}

/// The causes that have lasted.
pub fn lasting() -> Vec<Cause> {
    let now = Instant::now();
    let entries = ENTRIES.lock();
    let lasting = entries.iter().filter(|(_, entry)| entry.is_current(now) && now - entry.since >= COUNTS_AFTER);
    lasting.map(|(cause, _)| cause.clone()).collect()
}
