//! What the host counts. Counters belong to a route's path or a plugin's name, so they run on across reloads.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::Duration,
};

use sandpost_core::outcome::Kind;
use serde::Serialize;

#[derive(Default)]
pub struct Counter(Cell<u64>);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.set(self.get().wrapping_add(amount));
    }

    pub fn get(&self) -> u64 {
        self.0.get()
    }
}

/// Durations, in buckets whose bounds rise fourfold from 4 µs to about 4 minutes.
#[derive(Default)]
pub struct Histogram {
    /// The last takes all that is longer.
    buckets: [Counter; Self::BOUNDS + 1],
    total_ns: Counter,
}

/// A histogram's counts at one moment.
#[derive(Clone, Debug, Serialize)]
pub struct Distribution {
    pub buckets: Vec<u64>,
    pub total_ns: u64,
}

impl Histogram {
    const BOUNDS: usize = 14;

    pub fn bounds_s() -> Vec<f64> {
        (1..=Self::BOUNDS).map(|power| f64::from(1 << (2 * power)) / 1e6).collect()
    }

    pub fn observe(&self, duration: Duration) {
        let ns = duration.as_nanos() as u64;
        let bucket = (ns.saturating_sub(1) / 1_000).max(1).ilog2() as usize / 2;
        self.buckets[bucket.min(Self::BOUNDS)].add(1);
        self.total_ns.add(ns);
    }

    pub fn read(&self) -> Distribution {
        Distribution { buckets: self.buckets.iter().map(Counter::get).collect(), total_ns: self.total_ns.get() }
    }
}

#[derive(Default)]
pub struct RouteStats {
    /// Top-level only: events taken from the bus, not counting retries.
    pub received: Counter,
    /// Top-level only: events that went through the engine, whatever came of them.
    pub handled: Counter,
    /// Top-level only: events that a core route shed.
    pub dropped: Counter,
    /// Top-level and core only: how often its connection was dropped, with whatever was on its way.
    pub dropped_connections: Counter,
    pub unmatched: Counter,
    pub succeeded: Counter,
    pub retried: Counter,
    pub failed: RefCell<BTreeMap<Kind, u64>>,
    pub posted: Counter,
    pub calls: Histogram,
    /// Top-level and durable only: from an event being stored to its first outcome.
    pub ages: Histogram,
    /// Top-level and ordered only: the keys in backoff.
    pub keys_waiting: Cell<u64>,
}

#[derive(Default)]
pub struct PluginStats {
    pub calls: Counter,
    pub fuel: Counter,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_falls_in_the_first_bucket_that_holds_it() {
        let bounds = Histogram::bounds_s();
        let mut rng = fastrand::Rng::with_seed(5);
        for ns in (0..2_000).map(|_| rng.u64(..) >> rng.u32(24..64)).chain([0, 4_000, 4_001, 16_000]) {
            let histogram = Histogram::default();
            histogram.observe(Duration::from_nanos(ns));
            let expected = bounds.iter().take_while(|bound| (**bound * 1e9).round() < ns as f64).count();
            assert_eq!(histogram.read().buckets[expected], 1, "{ns} ns");
        }
    }
}
