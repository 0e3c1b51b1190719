//! Decides what to do with a job: which routes to walk now, which must wait, and which have failed already.

use sandpost_core::{
    facts::Parsed,
    job::Task,
    matching::Matches,
    outcome::{Failure, Kind},
    route::Route,
    steps::Branch,
};
use smallvec::SmallVec;

use super::{Arrival, Moment, Run, failing::Doomed};
use crate::broker::Broker;

/// How long a record that names an unknown route or step is handed back, for a host that knows it to take.
const ROLLOUT_GRACE_MS: u64 = 60_000;
const LOOK_AGAIN_MS: u64 = 1_000;
const LOOK_AGAIN_AT_MOST_MS: u64 = 15_000;

/// A route, and where it had stopped if it is resumed.
type Start<'a> = (&'a Route, Option<Box<Branch>>);

#[derive(Default)]
pub struct Plan<'a> {
    pub walks: SmallVec<[Start<'a>; 1]>,
    pub waiting: Vec<Branch>,
    pub doomed: Vec<Doomed<'a>>,
}

impl<'a> Plan<'a> {
    /// The route, if all that there is to do is the first attempt at its only step.
    pub fn into_lone_step(self) -> Result<&'a Route, Box<Self>> {
        match (&self.walks[..], self.waiting.is_empty() && self.doomed.is_empty()) {
            ([(route, None)], true) if matches!(route.stages(), [stage] if stage.len() == 1) => Ok(route),
            _ => Err(Box::new(self)),
        }
    }
}

/// When to look again at a record that is due but cannot be done: less often, the longer that has been so.
pub fn look_again_at(due_ms: u64, now_ms: u64) -> u64 {
    now_ms + (now_ms.saturating_sub(due_ms) / 4).clamp(LOOK_AGAIN_MS, LOOK_AGAIN_AT_MOST_MS)
}

/// When to look again at a record that no route here knows, or none if it has been handed back for long enough.
pub fn hand_back_until(due_ms: u64, known_since_ms: u64, now_ms: u64) -> Option<u64> {
    (now_ms < due_ms.max(known_since_ms) + ROLLOUT_GRACE_MS).then(|| due_ms.max(now_ms + LOOK_AGAIN_MS))
}

impl<'a, B: Broker> Run<'a, B> {
    /// None if matching is too much work for this thread.
    /// Fails with the time to look again if nothing at all can be done.
    pub(super) fn plan_briefly(&self, parsed: Parsed) -> Option<Result<Plan<'a>, u64>> {
        match &self.job.progress.task {
            Task::Route { except } => Some(Ok(self.plan_routing(except, self.match_briefly(parsed)?))),
            Task::Resume { branches } => Some(self.plan_resuming(branches)),
            Task::Post { .. } => {
                let doomed =
                    self.doom_event(&self.subscription.route, *Failure::new(Kind::Unreadable, "not an event"), &[]);
                Some(Ok(Plan { doomed: vec![doomed], ..Plan::default() }))
            }
        }
    }

    /// For a job that [`Self::plan_briefly`] gave up on.
    pub(super) async fn plan_on_worker(&self) -> Plan<'a> {
        let Task::Route { except } = &self.job.progress.task else { unreachable!("no other task is matched") };
        self.plan_routing(except, self.match_on_worker().await)
    }

    fn plan_routing(&self, except: &[String], mut matches: Matches<'a>) -> Plan<'a> {
        let top = &self.subscription.route;
        let event = &self.job.event;
        let mut plan = Plan::default();
        matches.leaves.retain(|leaf| !except.contains(&leaf.path));
        let max_hops = self.snapshot.manifest.max_hops;
        if !matches.leaves.is_empty() && event.hops() >= max_hops {
            let why = format!("it is at the end of a chain of {} handlers, and `max_hops` is {max_hops}", event.hops());
            let route = if let [only] = matches.leaves[..] { only } else { top };
            plan.doomed.push(self.doom_event(route, *Failure::new(Kind::Hops, why), except));
            return plan;
        }
        if let Some((route, why)) = matches.unreadable {
            let had_it: Vec<_> = matches.leaves.iter().map(|leaf| &leaf.path).chain(except).cloned().collect();
            plan.doomed.push(self.doom_event(route, *Failure::new(Kind::Unreadable, why), &had_it));
        } else if matches.leaves.is_empty() {
            self.count_unmatched();
        }
        for leaf in matches.leaves {
            match (&self.snapshot.routes[leaf.index].lacks, self.arrival) {
                (None, _) => plan.walks.push((leaf, None)),
                (Some(_), Arrival::Stored) => plan.waiting.push(Branch::parked(leaf, self.pipeline.clock.now_ms())),
                (Some(why), _) => {
                    let task = Task::Resume { branches: vec![Branch::parked(leaf, 0)] };
                    plan.doomed.push(self.doom(Some(leaf), &leaf.path, *Failure::new(Kind::Failed, why), task));
                }
            }
        }
        plan
    }

    fn plan_resuming(&self, branches: &[Branch]) -> Result<Plan<'a>, u64> {
        let (now_ms, mut plan, mut look_again_ms) = (self.pipeline.clock.now_ms(), Plan::default(), u64::MAX);
        for branch in branches {
            let due_ms = branch.due_ms().unwrap_or(0);
            let later_ms = match self.subscription.route.find(&branch.route).filter(|route| branch.fits(route)) {
                _ if due_ms > now_ms => due_ms,
                Some(route) if self.snapshot.routes[route.index].lacks.is_none() => {
                    plan.walks.push((route, Some(Box::new(branch.clone()))));
                    continue;
                }
                Some(_) => look_again_at(due_ms, now_ms),
                None => match hand_back_until(due_ms, self.snapshot.manifest_since_ms, now_ms) {
                    Some(later_ms) => later_ms,
                    None => {
                        plan.doomed.push(self.doom_unknown(branch));
                        continue;
                    }
                },
            };
            look_again_ms = look_again_ms.min(later_ms);
            plan.waiting.push(branch.clone());
        }
        if plan.walks.is_empty() && plan.doomed.is_empty() && !branches.is_empty() {
            Err(look_again_ms)
        } else {
            Ok(plan)
        }
    }

    fn count_unmatched(&self) {
        let top = &self.subscription.route;
        let is_first = self.stats(top).unmatched.get() == 0;
        self.pipeline.announce(&self.job.event, Moment::Unmatched { route: &top.path, is_first });
        self.stats(top).unmatched.add(1);
    }
}
