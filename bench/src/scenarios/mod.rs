//! What is measured, as data. A scenario is cases that run in turn, and claims about their figures.

mod capacity;
mod headline;
mod hostile;
mod promises;
mod wide;

use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use crate::baseline::Baseline;
use crate::figures::Metric;
use crate::input::{Input, ORDER_BYTES};
use crate::native::Form;
use crate::setup::{PRICE, Setup};
use crate::stage::Runner;
use crate::trials::{Backlog, Trial};

const NATIVE: Baseline = Baseline::Native(Form::Core);
const QUICK_ROUND: Duration = Duration::from_millis(50);
/// `--quick` divides every size by this.
const QUICK_SHARE: usize = 50;

/// Every scenario, with the name of its group.
pub fn all(scale: Scale) -> Vec<(&'static str, Scenario)> {
    let groups = [
        ("headline", headline::all(scale)),
        ("capacity", capacity::all(scale)),
        ("promises", promises::all(scale)),
        ("wide", wide::all(scale)),
    ];
    groups.into_iter().flat_map(|(group, members)| members.into_iter().map(move |member| (group, member))).collect()
}

#[derive(Clone, Copy)]
pub struct Scale {
    pub round: Duration,
    quick: bool,
}

impl Scale {
    pub fn new(round: Duration, quick: bool) -> Self {
        Self { round: if quick { QUICK_ROUND } else { round }, quick }
    }

    /// A size that is part of what a scenario claims.
    fn size(self, full: usize) -> usize {
        if self.quick { (full / QUICK_SHARE).max(4) } else { full }
    }

    /// About a round's worth of events, at this many a second.
    fn events(self, per_second: usize) -> usize {
        ((per_second as f64 * self.round.as_secs_f64()) as usize).max(2)
    }

    fn backlog(self, per_second: usize) -> Backlog {
        Backlog { events: self.events(per_second), ..Backlog::default() }
    }
}

pub struct Scenario {
    pub name: &'static str,
    pub about: &'static str,
    pub cases: Vec<Case>,
    pub claims: Vec<Claim>,
    /// One round is long, and enough.
    pub once: bool,
}

pub struct Case {
    pub name: String,
    pub runner: Runner,
    pub trial: Trial,
    pub input: Input,
}

pub struct Claim {
    pub metric: Metric,
    pub case: String,
    pub against: Option<(Comparison, String)>,
    pub target: Option<Target>,
    /// Its bar's label, if it is in the chart.
    pub bar: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub enum Comparison {
    Ratio,
    /// The difference, shared among this many.
    MoreEach(usize),
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Scenario {
    fn new(name: &'static str, about: &'static str) -> Self {
        Self { name, about, cases: Vec::new(), claims: Vec::new(), once: false }
    }

    /// A case on the reference order.
    fn case(self, name: &str, runner: impl Into<Runner>, trial: Trial) -> Self {
        self.case_on(order(), name, runner, trial)
    }

    fn case_on(mut self, input: Input, name: &str, runner: impl Into<Runner>, trial: Trial) -> Self {
        self.cases.push(Case { name: name.into(), runner: runner.into(), trial, input });
        self
    }

    fn claim(mut self, claim: Claim) -> Self {
        self.claims.push(claim);
        self
    }

    /// Runs each case of the host on `binary` too, right beside it, and reports the ratio of their throughputs.
    pub fn pair_with(&mut self, binary: &Path) {
        for case in std::mem::take(&mut self.cases) {
            if let Runner::Sandpost(setup) = &case.runner {
                let mut setup = setup.clone();
                setup.binary = Some(binary.to_owned());
                let name = format!("{}@other", case.name);
                self.claims.push(rate(&case.name).over(&name));
                self.cases.push(Case { name, runner: setup.into(), trial: case.trial, input: case.input.clone() });
            }
            self.cases.push(case);
        }
    }

    /// Reports the throughput of each case against the first's.
    fn against_first(mut self) -> Self {
        let (first, others) = self.cases.split_first().unwrap();
        self.claims.extend(others.iter().map(|case| rate(&case.name).over(&first.name)));
        self
    }
}

impl Claim {
    fn new(metric: Metric, case: &str) -> Self {
        Self { metric, case: case.into(), against: None, target: None, bar: None }
    }

    fn over(self, other: &str) -> Self {
        Self { against: Some((Comparison::Ratio, other.into())), ..self }
    }

    fn beyond(self, other: &str, among: usize) -> Self {
        Self { against: Some((Comparison::MoreEach(among), other.into())), ..self }
    }

    fn at_least(self, bound: f64) -> Self {
        Self { target: Some(Target::AtLeast(bound)), ..self }
    }

    fn at_most(self, bound: f64) -> Self {
        Self { target: Some(Target::AtMost(bound)), ..self }
    }

    fn charted(self, label: &'static str) -> Self {
        Self { bar: Some(label), ..self }
    }
}

fn rate(case: &str) -> Claim {
    Claim::new(Metric::EventsPerSecond, case)
}

fn order() -> Input {
    Input::order(ORDER_BYTES)
}

/// Gives the route `count` nested routes for the plugin `job`, each with the keys that `matcher` makes of its number.
fn nested(setup: Setup, count: usize, matcher: fn(usize) -> String) -> Setup {
    let add = |setup: Setup, index| setup.key(format!("route.r{index} = {{ {}, handler = 'job' }}", matcher(index)));
    (0..count).fold(setup.plugin("job", PRICE, ""), add)
}

fn by_subject(index: usize) -> String {
    format!("subject = 'orders.r{index:04}'")
}

fn by_type(index: usize) -> String {
    format!("type = 't{index:04}'")
}

/// A top-level durable route on `orders.rINDEX`.
fn route_table(index: usize, handler: &str) -> String {
    format!("[route.r{index}]\n{}\nhandler = '{handler}'\nemits = ['priced.orders']", by_subject(index))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_claim_names_cases_of_its_scenario() {
        for (_, scenario) in all(Scale::new(Duration::from_secs(1), false)) {
            for claim in &scenario.claims {
                for name in claim.against.iter().map(|(_, other)| other).chain([&claim.case]) {
                    assert!(scenario.cases.iter().any(|case| case.name == *name), "{}/{name}", scenario.name);
                }
            }
        }
    }
}
