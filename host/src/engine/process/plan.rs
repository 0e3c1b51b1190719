//! Decides what to do with a job: which routes to walk now, which must wait, and which have failed already.

use sandpost_core::{
    facts::Parsed,
    job::Task,
    matching::Matches,
    outcome::{Failure, Kind},
    steps::Branch,
};
use smallvec::SmallVec;

use super::{Process, RouteRef, dead_letter::DeadLetter, evaluation, walk::Start};
use crate::{
    engine::{
        Assignment, RouteConfig,
        ports::{Arrival, Broker, Flaw},
    },
    observe::observer::Occurrence,
};

/// How long a record that names an unknown route or step is handed back, for a host that knows it to take.
const ROLLOUT_GRACE_MS: u64 = 60_000;
const LOOK_AGAIN_MS: u64 = 1_000;
const LOOK_AGAIN_AT_MOST_MS: u64 = 15_000;

pub enum Plan<'a> {
    Walk {
        starts: SmallVec<[Start<'a>; 1]>,
        rest: Option<Box<Rest<'a>>>,
    },
    /// The job is a delayed output of this route, and has come due.
    PublishDelayed {
        route: &'a str,
    },
    /// Nothing at all can be done before this time.
    NotBefore(u64),
}

/// The parts of a job that are not walked now.
#[derive(Default)]
pub struct Rest<'a> {
    pub waiting: Vec<Branch>,
    pub dead_letters: Vec<DeadLetter<'a>>,
}

impl<'a> Plan<'a> {
    fn failing(dead_letters: Vec<DeadLetter<'a>>) -> Self {
        Self::Walk { starts: SmallVec::new(), rest: Some(Box::new(Rest { waiting: Vec::new(), dead_letters })) }
    }
}

/// When to look again at a record that is due but cannot be done: less often, the longer that has been so.
pub fn look_again_at(due_ms: u64, now_ms: u64) -> u64 {
    now_ms + (now_ms.saturating_sub(due_ms) / 4).clamp(LOOK_AGAIN_MS, LOOK_AGAIN_AT_MOST_MS)
}

/// When to look again at a record that no route here knows, or none if it has been handed back for long enough.
fn hand_back_until(due_ms: u64, unknown_since_ms: u64, now_ms: u64) -> Option<u64> {
    (now_ms < due_ms.max(unknown_since_ms) + ROLLOUT_GRACE_MS).then(|| due_ms.max(now_ms + LOOK_AGAIN_MS))
}

impl<'a, B: Broker> Process<'a, B> {
    /// None if matching is too much work for this thread.
    pub(super) fn plan_briefly(&self, parsed: Parsed) -> Option<Plan<'a>> {
        Some(match (self.flaw, self.assignment, &self.job.progress.task) {
            (Some(Flaw::AlreadyFinished), _, _) => Plan::Walk { starts: SmallVec::new(), rest: None },
            (Some(Flaw::Unreadable(why)), Assignment::Route(top), _) => unreadable(top, why),
            (_, Assignment::Route(top), Task::Route { except }) => {
                self.plan_routing(top, except, evaluation::match_briefly(top, &self.job.event, parsed)?)
            }
            (_, Assignment::Route(top), Task::Resume { branches }) => self.plan_resuming(top, branches),
            (_, Assignment::Route(top), Task::Post { .. }) => unreadable(top, "not an event"),
            (_, Assignment::Delays, Task::Post { route, .. }) => Plan::PublishDelayed { route },
            (_, Assignment::Delays, _) => self.plan_without_route("unknown", 0),
            (_, Assignment::RemovedRoute { consumer, since_ms }, _) => self.plan_without_route(consumer, *since_ms),
        })
    }

    /// For a job that [`Self::plan_briefly`] gave up on.
    pub(super) async fn plan_on_worker(&self) -> Plan<'a> {
        let (Assignment::Route(top), Task::Route { except }) = (self.assignment, &self.job.progress.task) else {
            unreachable!("no other job is matched")
        };
        self.plan_routing(top, except, evaluation::match_on_worker(top, &self.job.event, self.admission).await)
    }

    fn plan_routing(&self, top: &'a RouteConfig, except: &[String], mut matches: Matches<'a>) -> Plan<'a> {
        let event = &self.job.event;
        matches.leaves.retain(|leaf| !except.contains(&leaf.path));
        let max_hops = top.snapshot().manifest.max_hops;
        if !matches.leaves.is_empty() && event.hops() >= max_hops {
            let why = format!("it is at the end of a chain of {} handlers, and `max_hops` is {max_hops}", event.hops());
            let route = if let [only] = matches.leaves[..] { only } else { &top.subscription().route };
            let task = Task::Route { except: except.to_vec() };
            return Plan::failing(vec![DeadLetter::new(RouteRef { top, route }, *Failure::new(Kind::Hops, why), task)]);
        }
        let mut starts = SmallVec::new();
        let mut rest: Option<Box<Rest<'a>>> = None;
        if let Some((route, why)) = matches.unreadable {
            let had_it = matches.leaves.iter().map(|leaf| &leaf.path).chain(except).cloned().collect();
            let failure = *Failure::new(Kind::Unreadable, why);
            let dead_letter = DeadLetter::new(RouteRef { top, route }, failure, Task::Route { except: had_it });
            rest.get_or_insert_default().dead_letters.push(dead_letter);
        } else if matches.leaves.is_empty() {
            self.count_unmatched(top);
        }
        for leaf in matches.leaves {
            let route = RouteRef { top, route: leaf };
            match (route.lacks(), self.arrival) {
                (None, _) => starts.push(Start { route, resumed: None }),
                (Some(why), Arrival::Core(_)) => {
                    let task = Task::Resume { branches: vec![Branch::not_begun(leaf, 0)] };
                    let dead_letter = DeadLetter::new(route, *Failure::new(Kind::Failed, why), task);
                    rest.get_or_insert_default().dead_letters.push(dead_letter);
                }
                (Some(_), _) => {
                    rest.get_or_insert_default().waiting.push(Branch::not_begun(leaf, self.engine.clock.now_ms()));
                }
            }
        }
        Plan::Walk { starts, rest }
    }

    #[cold]
    fn plan_resuming(&self, top: &'a RouteConfig, branches: &[Branch]) -> Plan<'a> {
        let now_ms = self.engine.clock.now_ms();
        let subscription = top.subscription();
        let mut starts = SmallVec::new();
        let mut rest = Rest::default();
        let mut look_again_ms = u64::MAX;
        for branch in branches {
            let due_ms = branch.due_ms().unwrap_or(0);
            let route = subscription.route.find(&branch.route).filter(|route| branch.fits(route));
            let later_ms = match route.map(|route| RouteRef { top, route }) {
                _ if due_ms > now_ms => due_ms,
                Some(route) if route.lacks().is_none() => {
                    starts.push(Start { route, resumed: Some(Box::new(branch.clone())) });
                    continue;
                }
                Some(_) => look_again_at(due_ms, now_ms),
                None => match hand_back_until(due_ms, top.snapshot().manifest_since_ms, now_ms) {
                    Some(later_ms) => later_ms,
                    None => {
                        rest.dead_letters.push(DeadLetter::of_unknown_route(branch, &subscription.consumer));
                        continue;
                    }
                },
            };
            look_again_ms = look_again_ms.min(later_ms);
            rest.waiting.push(branch.clone());
        }
        if starts.is_empty() && rest.dead_letters.is_empty() && !branches.is_empty() {
            return Plan::NotBefore(look_again_ms);
        }
        Plan::Walk { starts, rest: Some(Box::new(rest)) }
    }

    /// For a record of a top-level route that this host's manifest has not had since `since_ms`.
    #[cold]
    fn plan_without_route(&self, consumer: &str, since_ms: u64) -> Plan<'a> {
        if let Some(later_ms) = hand_back_until(self.job.due_ms(), since_ms, self.engine.clock.now_ms()) {
            return Plan::NotBefore(later_ms);
        }
        Plan::failing(match &self.job.progress.task {
            Task::Resume { branches } => {
                branches.iter().map(|branch| DeadLetter::of_unknown_route(branch, consumer)).collect()
            }
            task => {
                let whole_route = Branch { route: consumer.into(), ..Branch::default() };
                vec![DeadLetter::of_unknown_route(&whole_route, consumer).with_task(task.clone())]
            }
        })
    }

    fn count_unmatched(&self, top: &RouteConfig) {
        let unmatched = &top.stats().unmatched;
        let route = &top.subscription().route.path;
        self.engine.announce(&self.job.event, Occurrence::Unmatched { route, is_first: unmatched.get() == 0 });
        unmatched.add(1);
    }
}

/// Fails an event that cannot even be matched.
#[cold]
fn unreadable<'a>(top: &'a RouteConfig, why: &str) -> Plan<'a> {
    let route = RouteRef { top, route: &top.subscription().route };
    Plan::failing(vec![DeadLetter::new(route, *Failure::new(Kind::Unreadable, why), Task::default())])
}
