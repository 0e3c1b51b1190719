//! Checks what comes of each event, on any route: all of it is stored, once, in time, and before the ack.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Breach, Findings};
use crate::{
    adapters::memory::faults::{Entry, Fault, Place},
    trial::faults::workload::{Output, StepScript, Workload, event_number},
};

pub struct Outcomes<'a> {
    workload: &'a Workload,
    /// By subject.
    outputs: BTreeSet<&'a str>,
    /// The outputs that have been stored as delayed messages.
    delayed: BTreeSet<&'a str>,
    /// Each as its event and step.
    dead_letters: BTreeSet<(usize, &'a str)>,
    /// For each event that has had a record, the highest round among them.
    recorded_rounds: BTreeMap<usize, u32>,
    /// When each event's steps were first called with an attempt that succeeds.
    first_successes: BTreeMap<(usize, &'a str), Duration>,
    was_clock_set_forward: bool,
}

impl<'a> Outcomes<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        Self {
            workload,
            outputs: BTreeSet::new(),
            delayed: BTreeSet::new(),
            dead_letters: BTreeSet::new(),
            recorded_rounds: BTreeMap::new(),
            first_successes: BTreeMap::new(),
            was_clock_set_forward: false,
        }
    }

    pub fn follow(&mut self, time: Duration, entry: &'a Entry, findings: &mut Findings) {
        match entry {
            Entry::Called { subject, step, attempt, .. } => {
                let event = event_number(subject);
                findings.extend(self.check_turn(event, step));
                if *attempt > self.workload.events[event].step(step).failing.1 {
                    self.first_successes.entry((event, step)).or_insert(time);
                }
            }
            Entry::OutputStored { subject } => {
                if !self.outputs.insert(subject) {
                    findings.push((Breach::RepeatedOutput, format!("{subject} was stored twice")));
                }
                findings.extend(self.check_delay(time, subject));
            }
            Entry::RecordStored { place: Place::Delays, subject, .. } => drop(self.delayed.insert(subject)),
            Entry::RecordStored { subject, round, .. } => {
                let highest = self.recorded_rounds.entry(event_number(subject)).or_default();
                *highest = (*highest).max(*round);
            }
            Entry::DeadLetterStored { subject, step } => drop(self.dead_letters.insert((event_number(subject), step))),
            Entry::Acked { place, subject, round, .. } => findings.extend(self.check_ack(place, subject, *round)),
            Entry::Injected(Fault::ClockSetForward) => self.was_clock_set_forward = true,
            _ => {}
        }
    }

    /// For a run that has left nothing on the server.
    pub fn finish(&mut self, findings: &mut Findings) {
        // No delayed message is left to stand for its output.
        self.delayed.clear();
        let missing = (0..self.workload.events.len()).filter_map(|event| self.first_missing(event));
        findings.extend(missing.map(|missing| (Breach::Loss, format!("{missing} was never stored"))));
    }

    /// Names an output or a dead letter of the event that the server does not have.
    pub fn first_missing(&self, event: usize) -> Option<String> {
        self.workload.events[event].steps_reached().iter().find_map(|step| self.missing_of_step(event, step))
    }

    fn missing_of_step(&self, event: usize, step: &StepScript) -> Option<String> {
        if step.fails_for_good() && !self.dead_letters.contains(&(event, step.name)) {
            return Some(format!("the dead letter of event {event} at `{}`", step.name));
        }
        let is_missing = |subject: &str| !self.outputs.contains(subject) && !self.delayed.contains(subject);
        step.outputs(event).map(|output| output.subject).find(|subject| is_missing(subject))
    }

    fn check_turn(&self, event: usize, step: &str) -> Option<(Breach, String)> {
        let first = &self.workload.events[event].steps[0];
        let is_early = step != first.name && (first.fails_for_good() || self.missing_of_step(event, first).is_some());
        let what = || format!("`{step}` was called on event {event} before `{}` was through", first.name);
        is_early.then(|| (Breach::StepOutOfTurn, what()))
    }

    fn check_delay(&self, time: Duration, subject: &str) -> Option<(Breach, String)> {
        let event = event_number(subject);
        let step = subject.split('.').nth(2).expect("an output's subject names its step");
        let mut outputs = self.workload.events[event].step(step).outputs(event);
        let Output { delay_ms, .. } = outputs.find(|output| output.subject == subject).expect("its script has it");
        let waited = time - self.first_successes[&(event, step)];
        let is_early = waited < Duration::from_millis(delay_ms) && !self.was_clock_set_forward;
        is_early.then(|| (Breach::EarlyDelayedOutput, format!("{subject} waited {waited:?} of its {delay_ms}ms")))
    }

    /// A job may be acked once it is finished, or a record stands in its place.
    fn check_ack(&self, place: &Place, subject: &str, round: u32) -> Option<(Breach, String)> {
        let event = event_number(subject);
        let recorded = self.recorded_rounds.get(&event);
        let missing = match place {
            Place::Delays => (!self.outputs.contains(subject)).then(|| subject.to_owned()),
            Place::Events(_) if recorded.is_some() => None,
            _ if recorded.is_some_and(|recorded| *recorded > round) => None,
            _ => self.first_missing(event),
        };
        missing.map(|missing| (Breach::EarlyAck, format!("{subject} was acked before {missing} was stored")))
    }
}
