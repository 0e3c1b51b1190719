//! Decides whether a call is made inline, on the thread that serves events, or on a worker.
//!
//! A call is made inline if its plugin's calls are cheap. What counts as cheap shrinks while a route is pressed: while
//! its calls keep that thread from keeping up.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use super::Scheduler;

/// Below this, a call is over before another thread would have woken to make it.
const CHEAP_NS: u64 = 20_000;
/// Below this, handing a call even to a thread that is awake costs about as much as making it.
const CHEAP_WHEN_PRESSED_NS: u64 = 4_000;
const COSTLY_NS: u64 = 2 * CHEAP_NS;
/// Until a plugin has shown otherwise, it is taken to be slow.
const ASSUMED_NS: u64 = 1_000_000;
/// A slow inline call may be the thread being descheduled, so it counts for no more than a slice.
const SLICE_NS: u64 = 500_000;
/// A slice can touch all of an instance's memory, and the page faults burn no fuel.
const CHEAP_MEMORY: usize = 32 << 20;
/// How long events must keep coming faster than they are handled for their route to be pressed.
const PRESSED_AFTER: Duration = Duration::from_millis(16);
/// If calls are less of the thread's work than this, moving them frees too little of it.
const LEAST_SHARE_OF_CALLS: f32 = 0.6;

/// Moving averages of how long one plugin's calls compute. An update that is lost to a race does no harm.
pub struct Pace {
    mean_ns: AtomicU64,
    /// The same, with a rare slow call counting for little.
    usual_ns: AtomicU64,
}

impl Default for Pace {
    fn default() -> Self {
        Self { mean_ns: ASSUMED_NS.into(), usual_ns: COSTLY_NS.into() }
    }
}

impl Pace {
    pub fn runs_inline(&self, route: &Scheduler) -> bool {
        let is_cheap = self.mean_ns.load(Relaxed) < CHEAP_NS;
        let is_trivial = self.usual_ns.load(Relaxed) < CHEAP_WHEN_PRESSED_NS;
        is_cheap && (is_trivial || !route.is_pressed.load(Relaxed)) && !route.has_backlog()
    }

    /// What a call that waits for a core counts for.
    pub fn expected_ns(&self) -> u64 {
        self.mean_ns.load(Relaxed).max(CHEAP_NS)
    }

    /// `memory` is the instance's size after the call.
    pub fn note(&self, route: &Scheduler, computed: Duration, memory: usize, began_inline: bool) {
        let least_ns = if memory > CHEAP_MEMORY { COSTLY_NS } else { 0 };
        let most_ns = if began_inline { SLICE_NS } else { u64::MAX };
        let took_ns = (computed.as_nanos() as u64).clamp(least_ns, most_ns);
        for (average, latest) in [(&self.mean_ns, took_ns), (&self.usual_ns, took_ns.min(COSTLY_NS))] {
            average.store((average.load(Relaxed) * 31 + latest) / 32, Relaxed);
        }
        if began_inline {
            route.inline_ns.fetch_add(took_ns, Relaxed);
        }
    }
}

/// Watches one source of a route's events, and marks the route as pressed while the thread cannot keep up with it.
pub struct Pressure<'a> {
    route: &'a Scheduler,
    /// When the source was first seen to have no lull, and how long the route's inline calls had taken by then.
    busy_since: Option<(Duration, u64)>,
    is_pressed: bool,
}

impl<'a> Pressure<'a> {
    pub fn new(route: &'a Scheduler) -> Self {
        Self { route, busy_since: None, is_pressed: false }
    }

    /// The route had to give up the thread with events still to handle. `now` is steady time.
    pub fn note_busy(&mut self, now: Duration) {
        let inline_ns = self.route.inline_ns.load(Relaxed);
        let (began, inline_ns_before) = *self.busy_since.get_or_insert((now, inline_ns));
        if !self.is_pressed && now - began >= PRESSED_AFTER {
            self.busy_since = None;
            let in_calls = Duration::from_nanos(inline_ns - inline_ns_before);
            self.set(in_calls >= (now - began).mul_f32(LEAST_SHARE_OF_CALLS));
        }
    }

    /// No event is waiting to be begun, though calls may still be waiting for a core.
    pub fn note_lull(&mut self) {
        if !self.route.has_backlog() {
            self.busy_since = None;
            self.set(false);
        }
    }

    /// A route can have several sources, and each undoes only what it did.
    fn set(&mut self, is_pressed: bool) {
        if std::mem::replace(&mut self.is_pressed, is_pressed) != is_pressed {
            self.route.is_pressed.store(is_pressed && self.route.cores > 1, Relaxed);
        }
    }
}

impl Drop for Pressure<'_> {
    fn drop(&mut self) {
        self.set(false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::Unpublished;

    const MILLISECOND: Duration = Duration::from_millis(1);

    fn route(cores: usize) -> Scheduler {
        Scheduler::new(cores, Unpublished::new(1))
    }

    /// Whether the next call is inline when the thread has time, and when the route is pressed.
    fn after(micros: impl IntoIterator<Item = u64>, memory: usize) -> [bool; 2] {
        let pace = Pace::default();
        let route = route(2);
        for micros in micros {
            pace.note(&route, Duration::from_micros(micros), memory, true);
        }
        [false, true].map(|is_pressed| {
            route.is_pressed.store(is_pressed, Relaxed);
            pace.runs_inline(&route)
        })
    }

    fn work(pressure: &mut Pressure<'_>, now: &mut Duration, milliseconds: u32, share_of_calls: f32) {
        for _ in 0..milliseconds {
            *now += MILLISECOND;
            pressure.route.inline_ns.fetch_add(MILLISECOND.mul_f32(share_of_calls).as_nanos() as u64, Relaxed);
            pressure.note_busy(*now);
        }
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

    #[test]
    fn only_a_long_busy_time_that_is_mostly_calls_presses() {
        for (cores, milliseconds, share, expected) in
            [(2, 100, 0.8, true), (2, 10, 0.8, false), (2, 100, 0.4, false), (1, 100, 0.8, false)]
        {
            let route = route(cores);
            let mut pressure = Pressure::new(&route);
            work(&mut pressure, &mut Duration::default(), milliseconds, share);
            assert_eq!(route.is_pressed.load(Relaxed), expected, "{cores} cores, {milliseconds} ms, {share} in calls");
        }
    }

    #[test]
    fn pressure_lasts_until_its_own_source_has_a_lull_or_ends() {
        let route = route(2);
        let mut now = Duration::ZERO;
        let mut pressure = Pressure::new(&route);
        work(&mut pressure, &mut now, 100, 0.8);
        work(&mut pressure, &mut now, 100, 0.0);
        Pressure::new(&route).note_lull();
        assert!(route.is_pressed.load(Relaxed));
        pressure.note_lull();
        assert!(!route.is_pressed.load(Relaxed));

        work(&mut pressure, &mut now, 100, 0.8);
        assert!(route.is_pressed.load(Relaxed));
        drop(pressure);
        assert!(!route.is_pressed.load(Relaxed));
    }
}
