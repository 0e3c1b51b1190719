//! Judges a scenario's claims by its rounds. These types are also what `--json` writes.

pub mod chart;
pub mod text;

use serde::Serialize;

use crate::figures::{Metric, Sample, Spread};
use crate::scenarios::{Claim, Comparison, Scenario, Target};

#[derive(Serialize)]
pub struct Report {
    pub name: &'static str,
    pub about: &'static str,
    pub cases: Vec<CaseResult>,
    pub claims: Vec<Verdict>,
}

#[derive(Serialize)]
pub struct CaseResult {
    pub name: String,
    pub rounds: Vec<Sample>,
    pub trouble: Option<Trouble>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Trouble {
    /// A module or a baseline is not to be had.
    NotRun(String),
    /// An output was wrong or missing, or a process misbehaved.
    Failed,
}

#[derive(Serialize)]
pub struct Verdict {
    pub what: String,
    /// None if a case that it needs has no figures.
    pub value: Option<Spread>,
    pub target: Option<Target>,
    pub met: Option<bool>,
    #[serde(skip)]
    pub bar: Option<&'static str>,
}

impl Report {
    pub fn new(scenario: &Scenario, cases: Vec<CaseResult>) -> Self {
        let claims = scenario.claims.iter().filter_map(|claim| judge(claim, &cases)).collect();
        Self { name: scenario.name, about: scenario.about, cases, claims }
    }

    pub fn has_failed(&self) -> bool {
        self.cases.iter().any(|case| matches!(case.trouble, Some(Trouble::Failed)))
    }
}

impl CaseResult {
    fn values(&self, metric: Metric) -> Vec<f64> {
        self.rounds.iter().map(|sample| sample[&metric]).collect()
    }
}

/// Compares each round with the other case's same round. None if a case was not selected.
fn judge(claim: &Claim, cases: &[CaseResult]) -> Option<Verdict> {
    let values_of = |name: &str| Some(cases.iter().find(|case| case.name == name)?.values(claim.metric));
    let case = &claim.case;
    let unit = claim.metric.unit();
    let mut values = values_of(case)?;
    let mut what = format!("{case}, {unit}");
    if let Some((comparison, other)) = &claim.against {
        let pairs = values.into_iter().zip(values_of(other)?);
        match *comparison {
            Comparison::Ratio => {
                what = format!("{case} / {other}, {unit}");
                values = pairs.map(|(own, its)| own / its).collect();
            }
            Comparison::MoreEach(among) => {
                what = format!("({case} - {other}) / {among}, {unit}");
                values = pairs.map(|(own, its)| (own - its) / among as f64).collect();
            }
        }
    }
    let value = Spread::of(&values);
    let met = value.zip(claim.target).map(|(value, target)| match target {
        Target::AtLeast(bound) => value.median >= bound,
        Target::AtMost(bound) => value.median <= bound,
    });
    Some(Verdict { what, value, target: claim.target, met, bar: claim.bar })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge_ratio(ours: &[f64], theirs: &[f64], target: Target) -> Verdict {
        let case = |name: &str, values: &[f64]| {
            let rounds = values.iter().map(|&value| [(Metric::Millis, value)].into()).collect();
            CaseResult { name: name.into(), rounds, trouble: None }
        };
        let against = Some((Comparison::Ratio, "theirs".into()));
        let claim = Claim { metric: Metric::Millis, case: "ours".into(), against, target: Some(target), bar: None };
        judge(&claim, &[case("ours", ours), case("theirs", theirs)]).unwrap()
    }

    #[test]
    fn a_target_is_judged_by_the_median_of_the_rounds_ratios() {
        let ours = [9.0, 1.0, 4.0];
        let theirs = [3.0, 2.0, 4.0];
        let verdict = judge_ratio(&ours, &theirs, Target::AtLeast(1.1));
        assert_eq!((verdict.value, verdict.met), (Some(Spread { median: 1.0, least: 0.5, most: 3.0 }), Some(false)));
        assert_eq!(judge_ratio(&ours, &theirs, Target::AtMost(1.1)).met, Some(true));
    }

    #[test]
    fn a_target_whose_baseline_did_not_run_is_neither_met_nor_missed() {
        assert_eq!(judge_ratio(&[1.0], &[], Target::AtLeast(0.0)).met, None);
    }
}
