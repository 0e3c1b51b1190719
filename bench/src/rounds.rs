//! Runs a scenario's cases in turn, round after round.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;

use crate::report::{CaseResult, Trouble};
use crate::scenarios::{Case, Scenario};
use crate::stage::Runner;

pub async fn run(scenario: &Scenario, rounds: usize, length: Duration) -> Vec<CaseResult> {
    let mut results: Vec<_> = scenario.cases.iter().map(prepare).collect();
    for round in 0..if scenario.once { 1 } else { rounds } {
        let mut order: Vec<_> = scenario.cases.iter().zip(&mut results).collect();
        // So that a drift in the machine's speed favours no case.
        if round % 2 == 1 {
            order.reverse();
        }
        for (case, result) in order.into_iter().filter(|(_, result)| result.trouble.is_none()) {
            eprintln!("  round {} of {}/{}", round + 1, scenario.name, case.name);
            match AssertUnwindSafe(case.trial.run(&case.runner, &case.input, length)).catch_unwind().await {
                Ok(sample) => result.rounds.push(sample),
                Err(_) => {
                    result.rounds.clear();
                    result.trouble = Some(Trouble::Failed);
                }
            }
        }
    }
    results
}

fn prepare(case: &Case) -> CaseResult {
    let prepared = match &case.runner {
        Runner::Sandpost(setup) => setup.check_modules(),
        Runner::Baseline(baseline) => baseline.set_up(),
    };
    let trouble = prepared.err().map(|error| Trouble::NotRun(format!("{error:#}")));
    CaseResult { name: case.name.clone(), rounds: Vec::new(), trouble }
}
