//! Tells a source of records how long each has yet to wait, even if the wall clock has been set back since it was
//! written.

use std::time::Duration;

use crate::clock::Clock;

/// A smaller difference between two readings is drift, or the thread being descheduled between two clocks.
const LEAST_STEP_MS: i64 = 500;

pub struct DueTimes {
    clock: Clock,
    /// Wall time less steady time, at the latest reading.
    offset_ms: i64,
    highest_sequence: u64,
    /// For each time that the clock was set back: the highest sequence seen until then, and the offset until then.
    steps_back: Vec<(u64, i64)>,
}

impl DueTimes {
    pub fn new(clock: &Clock) -> Self {
        let offset_ms = clock.now_ms() as i64 - clock.steady().as_millis() as i64;
        Self { clock: clock.clone(), offset_ms, highest_sequence: 0, steps_back: Vec::new() }
    }

    /// `sequence` is the record's place in its stream, which shows whether it was written before a step.
    pub fn wait(&mut self, sequence: u64, due_ms: u64) -> Duration {
        let now_ms = self.clock.now_ms();
        let offset_ms = now_ms as i64 - self.clock.steady().as_millis() as i64;
        if self.offset_ms - offset_ms > LEAST_STEP_MS {
            self.steps_back.push((self.highest_sequence, self.offset_ms));
        }
        self.offset_ms = offset_ms;
        self.highest_sequence = self.highest_sequence.max(sequence);
        let step = self.steps_back.iter().find(|(highest, _)| sequence <= *highest);
        let set_back_ms = step.map_or(0, |(_, offset_then_ms)| (offset_then_ms - offset_ms).max(0) as u64);
        Duration::from_millis(due_ms.saturating_sub(now_ms + set_back_ms))
    }
}
