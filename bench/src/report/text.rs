//! The report for a terminal: each figure is a median, with the least and the most of its rounds.

use super::{CaseResult, Report, Trouble, Verdict};
use crate::figures::Spread;
use crate::scenarios::Target;

pub fn print(report: &Report) {
    println!("{}: {}", report.name, report.about);
    for case in &report.cases {
        println!("  {:<20} {}", case.name, case_line(case));
    }
    for verdict in &report.claims {
        println!("  → {}", verdict_line(verdict));
    }
    println!();
}

/// Counts the targets, and repeats all that needs attention.
pub fn print_summary(reports: &[Report]) {
    let targets = reports.iter().flat_map(|report| &report.claims).filter(|verdict| verdict.target.is_some());
    let count = |met| targets.clone().filter(|verdict| verdict.met == met).count();
    println!("Targets: {} met, {} missed, {} not measured", count(Some(true)), count(Some(false)), count(None));
    for report in reports {
        for verdict in report.claims.iter().filter(|verdict| verdict.met == Some(false)) {
            println!("  {}: {}", report.name, verdict_line(verdict));
        }
        for case in report.cases.iter().filter(|case| case.trouble.is_some()) {
            println!("  {}/{}: {}", report.name, case.name, case_line(case));
        }
    }
}

fn case_line(case: &CaseResult) -> String {
    match &case.trouble {
        Some(Trouble::NotRun(why)) => format!("NOT RUN: {why}"),
        Some(Trouble::Failed) => "FAILED: the cause is on standard error".into(),
        None => {
            let figure = |&metric| Some(spread(Spread::of(&case.values(metric))?, &format!(" {}", metric.unit())));
            case.rounds[0].keys().filter_map(figure).collect::<Vec<_>>().join("   ")
        }
    }
}

fn verdict_line(verdict: &Verdict) -> String {
    let value = verdict.value.map_or("NOT MEASURED".into(), |value| spread(value, ""));
    let target = match verdict.target {
        Some(Target::AtLeast(bound)) => format!("   target ≥ {bound}"),
        Some(Target::AtMost(bound)) => format!("   target ≤ {bound}"),
        None => String::new(),
    };
    let outcome = verdict.met.map_or("", |met| if met { ": met" } else { ": MISSED" });
    format!("{}: {value}{target}{outcome}", verdict.what)
}

fn spread(Spread { median, least, most }: Spread, unit: &str) -> String {
    let range = if least < most { format!(" ({}–{})", number(least), number(most)) } else { String::new() };
    format!("{}{unit}{range}", number(median))
}

/// Three significant digits, or all of the whole ones.
fn number(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}
