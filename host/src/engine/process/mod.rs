//! Decides what comes of a job: match, intercept, call, and check the outputs. It writes nothing, and returns effects.

mod dead_letter;
pub mod evaluation;
mod intercept;
mod plan;
mod step;
mod walk;

use sandpost_core::{
    facts::Parsed,
    job::Job,
    manifest::Manifest,
    outcome::Failure,
    route::{Route, Subscription},
    steps::Branch,
};

use self::{dead_letter::DeadLetter, plan::Plan, step::Stepped, walk::Walked};
pub use self::{intercept::StandIn, step::Step};
use super::{
    Assignment, Engine, RouteConfig,
    admission::Admission,
    commit::{FinalEffects, Remainder},
    ports::{Arrival, Broker, Delivery, Flaw},
};
use crate::observe::stats::RouteStats;

/// One job's way through its routes.
pub struct Process<'a, B> {
    engine: &'a Engine<B>,
    assignment: &'a Assignment,
    admission: &'a Admission,
    job: &'a Job,
    arrival: &'a Arrival,
    flaw: Option<&'a Flaw>,
}

/// A route, top-level or nested, with the configuration that it is part of.
#[derive(Clone, Copy)]
pub struct RouteRef<'a> {
    top: &'a RouteConfig,
    route: &'a Route,
}

/// Calls a step and has its effects written.
pub trait RunStep: AsyncFn(Step<'_>) -> Result<Stepped, Box<Failure>> {}

impl<F: AsyncFn(Step<'_>) -> Result<Stepped, Box<Failure>>> RunStep for F {}

/// How a job stands once its steps have gone as far as they can.
#[derive(Default)]
pub struct Ending<'a> {
    pub effects: FinalEffects,
    /// The handlers to tell of its failures, once its dead letters are stored.
    pub on_error: Vec<Step<'a>>,
    pub remainder: Remainder,
}

impl<'a, B: Broker> Process<'a, B> {
    pub fn new(
        engine: &'a Engine<B>,
        assignment: &'a Assignment,
        admission: &'a Admission,
        delivery: &'a Delivery<B::Ack>,
    ) -> Self {
        let Delivery { job, arrival, flaw, .. } = delivery;
        Self { engine, assignment, admission, job, arrival, flaw: flaw.as_deref() }
    }

    /// Matches the job, and takes each route that it matches as far as that succeeds.
    pub async fn run(&self, parsed: Parsed, run_step: &impl RunStep) -> Ending<'a> {
        let plan = match self.plan_briefly(parsed) {
            Some(plan) => plan,
            None => Box::pin(self.plan_on_worker()).await,
        };
        match plan {
            Plan::Walk { starts, rest } => {
                let walked = walk::side_by_side(starts, |start| self.walk(start, run_step)).await;
                let rest = rest.map(|rest| *rest).unwrap_or_default();
                self.conclude(walked, rest.waiting, rest.dead_letters)
            }
            Plan::PublishDelayed { route } => Box::pin(self.publish_delayed(route, run_step)).await,
            Plan::NotBefore(due_ms) => Ending { remainder: Remainder::NotBefore(due_ms), ..Ending::default() },
        }
    }

    /// The reply is sent only if nothing has failed for good.
    fn conclude(
        &self,
        walked: impl IntoIterator<Item = Walked<'a>>,
        mut waiting: Vec<Branch>,
        mut dead_letters: Vec<DeadLetter<'a>>,
    ) -> Ending<'a> {
        let mut ending = Ending::default();
        for Walked { route, remains, reply } in walked {
            ending.effects.reply = ending.effects.reply.or(reply);
            if let Some(remains) = remains {
                waiting.extend(remains.waiting);
                dead_letters.extend(remains.failed.into_iter().map(|branch| DeadLetter::of_steps(route, branch)));
            }
        }
        if !dead_letters.is_empty() {
            ending = self.give_up(dead_letters);
        }
        if !waiting.is_empty() {
            let retry = self.job.next_round(waiting);
            let due_ms = retry.due_ms();
            ending.remainder = Remainder::Retry(Box::new(retry), due_ms);
        }
        ending
    }
}

impl<'a> RouteRef<'a> {
    fn subscription(self) -> &'a Subscription {
        self.top.subscription()
    }

    fn manifest(self) -> &'a Manifest {
        &self.top.snapshot().manifest
    }

    fn stats(self) -> &'a RouteStats {
        self.top.config.stats(self.route)
    }

    /// Why it cannot run, if it cannot.
    fn lacks(self) -> Option<&'a str> {
        self.top.snapshot().lacks[self.route.index].as_deref()
    }
}
