//! Tells a route's gate when its calls keep the thread that serves events from keeping up.

use std::time::{Duration, Instant};

use crate::sandbox::Gate;

/// How long events must keep coming faster than they are handled.
const PRESSED_AFTER: Duration = Duration::from_millis(16);
/// If calls are less of the thread's work than this, moving them frees too little of it.
const LEAST_SHARE_OF_CALLS: f32 = 0.6;

pub struct Pressure<'a> {
    gate: &'a Gate,
    /// When the present spell without a lull was first noticed, and how long calls had computed on the spot by then.
    spell: Option<(Instant, Duration)>,
    is_pressed: bool,
}

impl<'a> Pressure<'a> {
    pub fn new(gate: &'a Gate) -> Self {
        Self { gate, spell: None, is_pressed: false }
    }

    /// The route has used up a turn.
    pub fn note_whole_turn(&mut self, now: Instant) {
        let computed = self.gate.computed_on_the_spot();
        let (began, computed_before) = *self.spell.get_or_insert((now, computed));
        if !self.is_pressed && now - began >= PRESSED_AFTER {
            self.spell = None;
            self.set(computed - computed_before >= (now - began).mul_f32(LEAST_SHARE_OF_CALLS));
        }
    }

    /// No event is waiting to be begun, though calls may still be waiting for a core.
    pub fn note_lull(&mut self) {
        if !self.gate.has_backlog() {
            self.spell = None;
            self.set(false);
        }
    }

    /// A core route has two sources behind one gate, and each undoes only what it did.
    fn set(&mut self, is_pressed: bool) {
        if std::mem::replace(&mut self.is_pressed, is_pressed) != is_pressed {
            self.gate.set_pressed(is_pressed);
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

    const TURN: Duration = Duration::from_millis(1);

    fn work(pressure: &mut Pressure<'_>, now: &mut Instant, turns: u32, share_of_calls: f32) {
        for _ in 0..turns {
            *now += TURN;
            pressure.gate.note_computed_on_the_spot(TURN.mul_f32(share_of_calls));
            pressure.note_whole_turn(*now);
        }
    }

    #[test]
    fn only_a_long_spell_that_is_mostly_calls_presses() {
        for (cores, turns, share_of_calls, expected) in
            [(2, 100, 0.8, true), (2, 10, 0.8, false), (2, 100, 0.4, false), (1, 100, 0.8, false)]
        {
            let gate = Gate::new(cores, 8);
            let mut pressure = Pressure::new(&gate);
            work(&mut pressure, &mut Instant::now(), turns, share_of_calls);
            assert_eq!(gate.is_pressed(), expected, "{cores} cores, {turns} turns, {share_of_calls} in calls");
        }
    }

    #[test]
    fn it_lasts_until_its_own_source_has_a_lull_or_ends() {
        let (gate, mut now) = (Gate::new(2, 8), Instant::now());
        let mut pressure = Pressure::new(&gate);
        work(&mut pressure, &mut now, 100, 0.8);
        work(&mut pressure, &mut now, 100, 0.0);
        Pressure::new(&gate).note_lull();
        assert!(gate.is_pressed());
        pressure.note_lull();
        assert!(!gate.is_pressed());

        work(&mut pressure, &mut now, 100, 0.8);
        assert!(gate.is_pressed());
        drop(pressure);
        assert!(!gate.is_pressed());
    }
}
