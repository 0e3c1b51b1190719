//! Runs the engine on two hosts over a broker that injects faults, and checks what it called, stored and acked.
//!
//! A seed decides all of a run. `SANDPOST_SEED=n` runs that one and prints its journal, and `SANDPOST_SOAK=1` runs many
//! more than usual.

mod check;
mod coverage;
mod handler;
mod host;
mod run;
mod scenario;
mod workload;

use std::{collections::BTreeSet, env, panic::catch_unwind};

use rayon::prelude::*;

use self::{
    check::{Breach, check},
    coverage::{Sight, sights},
    run::{History, run},
};
use crate::adapters::memory::faults::Bug;

const RUNS: u64 = 2_000;
const SOAK_RUNS: u64 = 40_000;
/// In how many runs each kind of fault and of record must turn up.
const FEWEST_SIGHTINGS: usize = 10;

/// Fails with the seed and all its breaches, one a line.
fn run_and_check(seed: u64, bug: Option<Bug>) -> Result<BTreeSet<Sight>, String> {
    let checked = catch_unwind(|| {
        let history = run(seed, bug);
        (check(&history), sights(&history))
    });
    let (findings, sights) = checked.map_err(|_| format!("SANDPOST_SEED={seed}: it panicked\n"))?;
    let line = |(breach, what): &(Breach, String)| format!("SANDPOST_SEED={seed}: {breach:?}: {what}\n");
    if findings.is_empty() { Ok(sights) } else { Err(findings.iter().map(line).collect()) }
}

fn print(history: &History) {
    for (number, script) in history.workload.events.iter().enumerate() {
        println!("event {number}: {script:?}");
    }
    for (time, entry) in &history.journal {
        println!("{:>6}ms {entry:?}", time.as_millis());
    }
}

#[test]
fn the_promises_hold_through_every_fault() {
    if let Ok(seed) = env::var("SANDPOST_SEED") {
        let seed = seed.parse().expect("SANDPOST_SEED is a whole number");
        print(&run(seed, None));
        run_and_check(seed, None).unwrap_or_else(|report| panic!("{report}"));
        return;
    }
    let runs = if env::var("SANDPOST_SOAK").is_ok_and(|value| value == "1") { SOAK_RUNS } else { RUNS };
    let results: Vec<_> = (0..runs).into_par_iter().map(|seed| run_and_check(seed, None)).collect();
    let reports: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).map(String::as_str).collect();
    assert!(
        reports.is_empty(),
        "{} of {runs} runs failed:\n{}",
        reports.len(),
        reports[..reports.len().min(20)].concat()
    );
    for sight in Sight::all() {
        let sightings = results.iter().flatten().filter(|sights| sights.contains(&sight)).count();
        println!("{sightings:>6} runs had {sight:?}");
        assert!(sightings >= FEWEST_SIGHTINGS, "only {sightings} runs had {sight:?}");
    }
}

#[test]
fn a_run_repeats_exactly_from_its_seed() {
    for seed in 0..100 {
        assert_eq!(run(seed, None).journal, run(seed, None).journal, "SANDPOST_SEED={seed}");
    }
}

/// Some run must have the breach with the bug, name its seed, and pass without the bug.
fn assert_caught(bug: Bug, breach: Breach) {
    let caught = |seed| {
        let report = run_and_check(seed, Some(bug)).err()?;
        let line = report.lines().find(|line| line.starts_with(&format!("SANDPOST_SEED={seed}: {breach:?}: ")))?;
        Some((seed, line.to_owned()))
    };
    let (seed, line) = (0..RUNS).find_map(caught).unwrap_or_else(|| panic!("no run with {bug:?} had {breach:?}"));
    println!("{bug:?}: {line}");
    assert_eq!(run_and_check(seed, None).err(), None);
}

#[test]
fn an_adapter_that_confirms_a_lost_ack_is_caught_out_of_order() {
    assert_caught(Bug::ConfirmsLostAck, Breach::Order);
}

#[test]
fn an_adapter_that_confirms_a_lost_write_is_caught_losing_it() {
    assert_caught(Bug::ConfirmsLostWrite, Breach::Loss);
}

#[test]
fn an_adapter_that_confirms_a_lost_write_is_caught_going_on_without_it() {
    assert_caught(Bug::ConfirmsLostWrite, Breach::EarlyAck);
    assert_caught(Bug::ConfirmsLostWrite, Breach::StepOutOfTurn);
}

#[test]
fn a_server_that_ignores_message_ids_is_caught_storing_an_output_twice() {
    assert_caught(Bug::IgnoresMessageIds, Breach::RepeatedOutput);
}

#[test]
fn a_holder_that_trusts_a_lapsed_lease_is_caught_calling_beside_the_next() {
    assert_caught(Bug::TrustsLapsedLease, Breach::Overlap);
}

#[test]
fn a_source_that_ignores_due_times_is_caught_cutting_a_delay_short() {
    assert_caught(Bug::DeliversRecordsEarly, Breach::EarlyDelayedOutput);
}

#[test]
fn a_source_that_waits_by_the_wall_clock_is_caught_stranding_records() {
    assert_caught(Bug::WaitsByWallClock, Breach::Stuck);
}
