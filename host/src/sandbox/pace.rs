//! How long a plugin's calls take, and so whether the next is made on the thread that serves events.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

/// Below this, a call is over before another thread would have woken to make it.
const CHEAP_NS: u64 = 20_000;
/// Below this, handing a call even to a thread that is awake costs about as much as making it.
const CHEAP_WHEN_PRESSED_NS: u64 = 4_000;
const DEAR_NS: u64 = 2 * CHEAP_NS;
/// Until a plugin has shown otherwise, it is taken to be slow.
const ASSUMED_NS: u64 = 1_000_000;
/// A slow call on the spot may be the thread being descheduled, so it counts for no more than a slice.
const SLICE_NS: u64 = 500_000;
/// A slice can touch all of an instance's memory, and the page faults burn no fuel.
const CHEAP_MEMORY: usize = 32 << 20;

/// Moving averages. Only the thread that serves events changes them.
pub struct Pace {
    mean_ns: AtomicU64,
    /// The same, with a rare slow call counting for little.
    usual_ns: AtomicU64,
}

impl Default for Pace {
    fn default() -> Self {
        Self { mean_ns: ASSUMED_NS.into(), usual_ns: DEAR_NS.into() }
    }
}

impl Pace {
    /// `is_pressed` says that the thread cannot keep up with the route.
    pub fn is_cheap(&self, is_pressed: bool) -> bool {
        self.mean_ns.load(Relaxed) < CHEAP_NS && (!is_pressed || self.usual_ns.load(Relaxed) < CHEAP_WHEN_PRESSED_NS)
    }

    /// What a call that waits for a core counts for.
    pub fn expected_ns(&self) -> u64 {
        self.mean_ns.load(Relaxed).max(CHEAP_NS)
    }

    /// `memory` is the instance's size after the call.
    pub fn note(&self, computed: Duration, memory: usize, began_on_the_spot: bool) {
        let (least, most) =
            (if memory > CHEAP_MEMORY { DEAR_NS } else { 0 }, if began_on_the_spot { SLICE_NS } else { u64::MAX });
        let took_ns = (computed.as_nanos() as u64).clamp(least, most);
        for (average, latest) in [(&self.mean_ns, took_ns), (&self.usual_ns, took_ns.min(DEAR_NS))] {
            average.store((average.load(Relaxed) * 31 + latest) / 32, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it is cheap when the thread has time, and when it is pressed.
    fn after(micros: impl IntoIterator<Item = u64>, memory: usize) -> [bool; 2] {
        let pace = Pace::default();
        micros.into_iter().for_each(|micros| pace.note(Duration::from_micros(micros), memory, true));
        [false, true].map(|is_pressed| pace.is_cheap(is_pressed))
    }

    #[test]
    fn a_middling_call_moves_only_under_pressure() {
        assert_eq!(after([], 0), [false, false]);
        assert_eq!(after([2; 500], 0), [true, true]);
        assert_eq!(after([10; 500], 0), [true, false]);
        assert_eq!(after([30; 500], 0), [false, false]);
    }

    #[test]
    fn one_stall_moves_nothing_but_frequent_ones_do() {
        assert_eq!(after([2; 500].into_iter().chain([10_000]), 0), [true, true]);
        assert_eq!(after((0..500).map(|call| if call % 10 == 0 { 10_000 } else { 2 }), 0), [false, false]);
    }

    #[test]
    fn a_large_instance_is_never_cheap() {
        assert_eq!(after([2; 500], CHEAP_MEMORY + 1), [false, false]);
    }
}
