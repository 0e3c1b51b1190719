//! Holds a run's history against the promises of `docs/delivery.md`. It knows the events' scripts, and not the engine.

mod order;
mod outcomes;

use self::{order::Keys, outcomes::Outcomes};
use super::run::History;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    /// An output or a dead letter was never stored.
    Loss,
    /// The run did not end, or left something in storage or in flight.
    Stuck,
    EarlyAck,
    RepeatedOutput,
    StepOutOfTurn,
    EarlyDelayedOutput,
    /// Two calls of one key ran at once, or a host began one without the lease.
    Overlap,
    Order,
}

/// Each breach, with what was seen.
pub type Findings = Vec<(Breach, String)>;

pub fn check(history: &History) -> Findings {
    let mut findings = Findings::new();
    let mut outcomes = Outcomes::new(&history.workload);
    let mut keys = Keys::new(&history.workload);
    for (time, entry) in &history.journal {
        outcomes.follow(*time, entry, &mut findings);
        keys.follow(entry, &outcomes, &mut findings);
    }
    match &history.unfinished {
        // What is missing may still be owed, so it does not count as lost.
        Some(left) => findings.push((Breach::Stuck, left.clone())),
        None => {
            outcomes.finish(&mut findings);
            keys.finish(&mut findings);
        }
    }
    findings
}
