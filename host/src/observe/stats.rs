//! What the host counts. Counters belong to a route's path or a plugin's name, so they run on across reloads.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Durations, in buckets whose bounds rise fourfold from 4 µs to 17 s.
#[derive(Default)]
pub struct Histogram {
    /// The last takes all that is longer.
    pub buckets: [Counter; Self::BOUNDS + 1],
    pub total_ns: Counter,
}

impl Histogram {
    pub const BOUNDS: usize = 12;

    fn observe(&self, duration: Duration) {
        let ns = duration.as_nanos() as u64;
        let bucket = (ns.saturating_sub(1) / 1_000).max(1).ilog2() as usize / 2;
        self.buckets[bucket.min(Self::BOUNDS)].add(1);
        self.total_ns.add(ns);
    }
}

#[derive(Default)]
pub struct RouteStats {
    /// Top-level only: events taken from the bus, not counting retries.
    pub received: Counter,
    /// Top-level only: events that went through the pipeline, whatever came of them.
    pub handled: Counter,
    /// Top-level only: events that a core route shed.
    pub dropped: Counter,
    pub unmatched: Counter,
    pub succeeded: Counter,
    pub retried: Counter,
    pub failed: Counter,
    pub posted: Counter,
}

#[derive(Default)]
pub struct PluginStats {
    pub fuel: Counter,
    pub calls: Histogram,
    /// The bytes that its instances hold now.
    pub memory: AtomicU64,
}

impl PluginStats {
    pub fn count_call(&self, fuel: u64, elapsed: Duration) {
        self.fuel.add(fuel);
        self.calls.observe(elapsed);
    }
}

pub struct ByName<T>(Mutex<BTreeMap<String, Arc<T>>>);

impl<T> Default for ByName<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Default> ByName<T> {
    pub fn get(&self, name: &str) -> Arc<T> {
        self.0.lock().entry(name.to_owned()).or_default().clone()
    }

    /// Forgets the names that no snapshot uses any more.
    pub fn tidy(&self) {
        self.0.lock().retain(|_, stats| Arc::strong_count(stats) > 1);
    }
}
