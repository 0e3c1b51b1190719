//! Walks one route's steps for one event, and says where to pick up after a failure.

use serde::{Deserialize, Serialize};

use crate::{
    outcome::{Failure, Retry},
    route::Route,
};

/// Where one route stopped with one event. Steps are known by name, so it outlives a change of the manifest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Branch {
    pub route: String,
    /// Never to be run from this record: they succeeded, were skipped, or have a failed entry of their own.
    pub settled: Vec<String>,
    /// Still to come, wherever a later manifest puts them.
    pub owed: Vec<String>,
    pub stalled: Vec<Stalled>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stalled {
    pub step: String,
    pub calls: u32,
    /// The calls that count against `retry.attempts`.
    pub used: u32,
    pub since_ms: u64,
    pub next: Next,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Next {
    DueMs(u64),
    Failed(Box<Failure>),
}

impl Stalled {
    fn untried(step: &str, now_ms: u64) -> Self {
        Self { step: step.to_owned(), calls: 0, used: 0, since_ms: now_ms, next: Next::DueMs(now_ms) }
    }

    fn due_ms(&self) -> Option<u64> {
        if let Next::DueMs(due_ms) = self.next { Some(due_ms) } else { None }
    }
}

impl Branch {
    /// A branch that has not begun, because its route has no plugin to run yet.
    pub fn not_begun(route: &Route, now_ms: u64) -> Self {
        let mut walk = Walk::new(route, None);
        walk.branch.stalled = route.stages()[0].iter().map(|step| Stalled::untried(&step.name, now_ms)).collect();
        walk.into_branch()
    }

    pub fn due_ms(&self) -> Option<u64> {
        self.stalled.iter().filter_map(Stalled::due_ms).min()
    }

    /// Whether `route` has every step that this branch stopped at.
    pub fn fits(&self, route: &Route) -> bool {
        self.stalled.iter().all(|stalled| route.stage_of(&stalled.step).is_some())
    }

    /// Takes out each failure with its step and its number of calls, so that an entry does not hold it twice.
    pub fn take_failures(&mut self) -> Vec<(String, u32, Failure)> {
        let take = |stalled: &mut Stalled| match std::mem::replace(&mut stalled.next, Next::DueMs(0)) {
            Next::Failed(failure) => Some((stalled.step.clone(), stalled.calls, *failure)),
            Next::DueMs(_) => None,
        };
        self.stalled.iter_mut().filter_map(take).collect()
    }

    pub fn revive(&mut self, now_ms: u64) {
        for stalled in &mut self.stalled {
            *stalled = Stalled::untried(&stalled.step, now_ms);
        }
    }

    pub fn move_back(&mut self, by_ms: u64) {
        for stalled in &mut self.stalled {
            stalled.since_ms = stalled.since_ms.saturating_sub(by_ms);
            if let Next::DueMs(due_ms) = &mut stalled.next {
                *due_ms = due_ms.saturating_sub(by_ms);
            }
        }
    }

    fn stalled(&self, step: &str) -> Option<&Stalled> {
        self.stalled.iter().find(|stalled| stalled.step == step)
    }
}

/// What is left when a walk can go no further.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Remains {
    pub waiting: Option<Branch>,
    /// One for each entry in the failed queue.
    pub failed: Vec<Branch>,
}

pub struct Walk<'r> {
    route: &'r Route,
    branch: Branch,
    /// The stage that a resumed walk had reached. Steps put before it since then are not this event's business.
    resumed_at: usize,
    stage: usize,
    stopped: bool,
}

impl<'r> Walk<'r> {
    pub fn new(route: &'r Route, resumed: Option<Branch>) -> Self {
        let branch = resumed.unwrap_or_default();
        let resumed_at = branch.stalled.iter().filter_map(|stalled| route.stage_of(&stalled.step)).min();
        Self { route, branch, resumed_at: resumed_at.map_or(0, |stage| stage + 1), stage: 0, stopped: false }
    }

    /// The steps of the present stage that are due, as indices into it, each with the number of its attempt.
    pub fn due(&self, now_ms: u64) -> impl Iterator<Item = (usize, u32)> {
        self.route.stages()[self.stage].iter().enumerate().filter_map(move |(index, step)| {
            match self.branch.stalled(&step.name) {
                Some(stalled) => (stalled.due_ms()? <= now_ms).then_some((index, stalled.calls + 1)),
                None => self.owes(&step.name, self.stage).then_some((index, 1)),
            }
        })
    }

    pub fn stage(&self) -> usize {
        self.stage
    }

    fn owes(&self, step: &str, stage: usize) -> bool {
        let listed = |names: &[String]| names.iter().any(|name| name == step);
        !listed(&self.branch.settled) && (stage >= self.resumed_at || listed(&self.branch.owed))
    }

    /// Notes that a step of the present stage succeeded. If an interceptor `stopped` it, later stages are skipped.
    pub fn succeed(&mut self, index: usize, stopped: bool) {
        let step = &self.route.stages()[self.stage][index].name;
        self.branch.stalled.retain(|stalled| stalled.step != *step);
        self.stopped |= stopped;
    }

    /// Notes that a step of the present stage failed. Returns the wait before its next try, if it gets one.
    pub fn fail(&mut self, index: usize, failure: Box<Failure>, now_ms: u64, rng: &mut fastrand::Rng) -> Option<u64> {
        let step = &self.route.stages()[self.stage][index].name;
        let before = self.branch.stalled.extract_if(.., |stalled| stalled.step == *step).next();
        let mut stalled = before.filter(|before| before.calls > 0).unwrap_or_else(|| Stalled::untried(step, now_ms));
        stalled.calls += 1;
        stalled.used += u32::from(!matches!(failure.retry, Retry::AfterMs(_)));
        let waited_ms = now_ms.saturating_sub(stalled.since_ms);
        let wait_ms = self.route.retry.wait_ms(failure.retry, stalled.used, waited_ms, rng);
        stalled.next = wait_ms.map_or(Next::Failed(failure), |wait_ms| Next::DueMs(now_ms + wait_ms));
        self.branch.stalled.push(stalled);
        wait_ms
    }

    /// Moves to the next stage, if the present one is through and there is one.
    pub fn advance(&mut self) -> bool {
        let stages = self.route.stages();
        let held_up = stages[self.stage].iter().any(|step| self.branch.stalled(&step.name).is_some());
        let goes_on = !held_up && !self.stopped && self.stage + 1 < stages.len();
        self.stage += usize::from(goes_on);
        goes_on
    }

    /// None if every step has succeeded.
    pub fn finish(self) -> Option<Box<Remains>> {
        (!self.branch.stalled.is_empty()).then(|| Box::new(self.remains()))
    }

    fn remains(self) -> Remains {
        let mut branch = self.into_branch();
        if !branch.owed.is_empty() {
            // Later steps wait for all of this stage, so it stays together in one record.
            return match branch.due_ms() {
                Some(_) => Remains { waiting: Some(branch), failed: Vec::new() },
                None => Remains { waiting: None, failed: vec![branch] },
            };
        }
        let all: Vec<_> = branch.stalled.drain(..).collect();
        let only = |stalled: Vec<Stalled>| {
            let others = all.iter().filter(|other| !stalled.contains(other)).map(|other| other.step.clone());
            Branch { settled: branch.settled.iter().cloned().chain(others).collect(), stalled, ..branch.clone() }
        };
        let (waiting, failed): (Vec<_>, Vec<_>) = all.iter().cloned().partition(|stalled| stalled.due_ms().is_some());
        Remains {
            waiting: (!waiting.is_empty()).then(|| only(waiting)),
            failed: failed.into_iter().map(|stalled| only(vec![stalled])).collect(),
        }
    }

    fn into_branch(mut self) -> Branch {
        // A new manifest can put a stalled step behind the one that has now stalled. It then just waits its turn.
        let behind = |stalled: &mut Stalled| self.route.stage_of(&stalled.step) > Some(self.stage);
        self.branch.owed.extend(self.branch.stalled.extract_if(.., behind).map(|stalled| stalled.step));
        let mut settled = self.branch.settled.clone();
        let mut owed = Vec::new();
        for (stage, steps) in self.route.stages().iter().enumerate() {
            for step in steps.iter().map(|step| &step.name).filter(|step| self.branch.stalled(step).is_none()) {
                if stage > self.stage && !self.stopped && self.owes(step, stage) {
                    owed.push(step.clone());
                } else if !settled.contains(step) {
                    settled.push(step.clone());
                }
            }
        }
        Branch { route: self.route.path.clone(), settled, owed, stalled: self.branch.stalled }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{manifest::tests::parse, outcome::Kind};

    type Ended = Result<bool, Box<Failure>>;

    /// Walks as far as it can at the end of time. Returns the steps that ran.
    fn walk(steps: &str, resumed: Option<Branch>, mut end: impl FnMut(&str) -> Ended) -> (Vec<String>, Remains) {
        let manifest = parse(&format!("route.r = {{ subject = 'a', steps = {steps}, retry.attempts = 3 }}"));
        let route = &manifest.subscriptions[0].route;
        let (mut walk, mut ran) = (Walk::new(route, resumed), Vec::new());
        loop {
            for (index, _) in walk.due(u64::MAX).collect::<Vec<_>>() {
                let step = &route.stages()[walk.stage()][index].name;
                ran.push(step.clone());
                match end(step) {
                    Ok(stopped) => walk.succeed(index, stopped),
                    Err(failure) => drop(walk.fail(index, failure, 0, &mut fastrand::Rng::with_seed(0))),
                }
            }
            if !walk.advance() {
                return (ran, *walk.finish().unwrap_or_default());
            }
        }
    }

    fn failing(names: &'static str) -> impl Fn(&str) -> Ended {
        move |step| if names.contains(step) { Err(Failure::new(Kind::Failed, "no")) } else { Ok(false) }
    }

    #[test]
    fn whatever_fails_each_step_succeeds_exactly_once_and_in_order() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut succeeded, mut records) = (String::new(), vec![None]);
            while let Some(record) = records.pop() {
                let (_, remains) = walk("['a', ['b', 'c'], 'd', ['e', 'f']]", record, |step| {
                    if rng.u8(..3) > 0 {
                        return Err(Failure::new(rng.choice([Kind::Trap, Kind::Hops]).unwrap(), "no"));
                    }
                    succeeded += step;
                    Ok(false)
                });
                records.extend(remains.waiting.map(Some));
                for mut entry in remains.failed {
                    entry.revive(0);
                    records.push(Some(entry));
                }
            }
            assert!(["abcdef", "acbdef", "abcdfe", "acbdfe"].contains(&succeeded.as_str()), "seed {seed}: {succeeded}");
        }
    }

    #[test]
    fn a_record_resumes_by_name_under_another_manifest() {
        let stalled = || walk("['a', 'b', 'c']", None, failing("b")).1.waiting;
        assert_eq!(walk("['x', 'a', ['b', 'y'], 'c', 'z']", stalled(), failing("")).0, ["b", "c", "z"]);
        assert_eq!(walk("['c', 'b', 'a']", stalled(), failing("")).0, ["c", "b"]);
        let again = walk("['c', 'b', 'a']", stalled(), failing("c")).1.waiting.unwrap();
        assert_eq!((again.stalled.len(), again.owed), (1, vec!["b".to_owned()]));
    }

    #[test]
    fn a_stop_still_skips_later_steps_after_a_sibling_is_retried() {
        let (_, remains) =
            walk("[['a', 'b'], 'c']", None, |step| if step == "a" { Ok(true) } else { failing("b")(step) });
        assert_eq!(walk("[['a', 'b'], 'c']", remains.waiting, failing("")).0, ["b"]);
    }
}
