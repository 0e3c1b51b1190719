//! One event, start to finish: match, intercept, call, check the outputs, post them, and say how to settle it.

mod evaluation;
mod failing;
mod intercept;
mod plan;
mod step;
mod witness;

use std::{
    collections::HashMap,
    ops::ControlFlow::{self, Break, Continue},
    rc::Rc,
    sync::Arc,
};

use futures_util::future::join_all;
use sandpost_core::{
    event::{Event, Post},
    facts::Parsed,
    job::Job,
    outcome::Failure,
    route::{PluginRef, Route, Subscription},
    steps::{Branch, Remains, Walk},
};
use smallvec::SmallVec;

pub use self::{
    evaluation::Keyed,
    intercept::StandIn,
    step::Called,
    witness::{Moment, Witness},
};
use self::{failing::Doomed, plan::Plan, step::Stepped};
use crate::{
    broker::{Assurance, Broker},
    clock::Clock,
    observe::{stats::RouteStats, trace::Tracer},
    reload::Snapshot,
    sandbox::Caller,
};

pub struct Pipeline<B> {
    pub broker: B,
    pub clock: Clock,
    pub tracer: Tracer,
    pub witnesses: Vec<Rc<dyn Witness>>,
    /// What answers in place of a plugin, by its name, in a test.
    pub stand_ins: HashMap<String, StandIn>,
}

impl<B> Pipeline<B> {
    fn announce(&self, event: &Event, moment: Moment<'_>) {
        self.witnesses.iter().for_each(|witness| witness.see(event, moment));
    }
}

/// What the driver must do with a job once the pipeline is through with it.
#[derive(Debug)]
pub enum Settled {
    /// All that came of it is with the server. Acknowledge it.
    Done,
    /// Store this in its place, then acknowledge it.
    Waits(Job),
    /// Nothing could be done yet. Bring it back at this time.
    NotBefore(u64),
}

/// How a job reached the host.
#[derive(Clone, Copy)]
pub enum Arrival<'a> {
    Stored,
    Core {
        reply_to: Option<&'a str>,
    },
    /// On a core route from someone who is shown any reply, but is not waiting for one.
    Watched {
        reply_to: &'a str,
    },
}

/// One job's way through the pipeline, on the snapshot that it began with.
pub struct Run<'a, B> {
    pub pipeline: &'a Pipeline<B>,
    pub snapshot: &'a Snapshot,
    pub subscription: &'a Subscription,
    pub caller: &'a Arc<Caller>,
    pub job: &'a Job,
    pub arrival: Arrival<'a>,
}

/// What one route made of the event. What is rare is boxed, here and below, since these are moved for every event.
struct Walked<'a> {
    route: &'a Route,
    remains: Option<Box<Remains>>,
    reply: Option<Box<Post>>,
}

impl<'a, B: Broker> Run<'a, B> {
    pub async fn finish(&self, parsed: Parsed) -> Settled {
        match self.begin(parsed).await {
            Continue(called) => self.end(called).await,
            Break(settled) => settled,
        }
    }

    /// Most events have one step to take, and no progress to keep track of unless it fails. Such an event stops here
    /// once that step has been called, and [`Self::end`] does the rest. Any other is taken all the way.
    pub async fn begin(&self, parsed: Parsed) -> ControlFlow<Settled, Called<'a>> {
        let plan = match self.plan_briefly(parsed) {
            Some(plan) => plan.map(Plan::into_lone_step),
            None => Ok(Box::pin(self.plan_on_worker()).await.into_lone_step()),
        };
        let route = match plan {
            Ok(Ok(route)) => route,
            Ok(Err(plan)) => return Break(Box::pin(self.carry_out(*plan)).await),
            Err(look_again_ms) => return Break(Settled::NotBefore(look_again_ms)),
        };
        match self.call_step(route, lone_step(route), 1).await {
            Ok((called, _)) => Continue(called),
            Err(failure) => Break(Box::pin(self.fail_lone_step(route, failure)).await),
        }
    }

    pub async fn end(&self, called: Called<'a>) -> Settled {
        let route = called.route;
        match self.post_step(called, lone_step(route)).await {
            Ok(reply) => {
                self.stats(route).succeeded.add(1);
                if let Some(reply) = reply {
                    self.answer(*reply).await;
                }
                Settled::Done
            }
            Err(failure) => Box::pin(self.fail_lone_step(route, failure)).await,
        }
    }

    async fn fail_lone_step(&self, route: &'a Route, failure: Box<Failure>) -> Settled {
        let mut walk = Walk::new(route, None);
        self.stall(&mut walk, route, 0, failure);
        self.conclude([Walked { route, remains: walk.finish(), reply: None }], Vec::new(), Vec::new()).await
    }

    async fn carry_out(&self, Plan { walks, waiting, doomed }: Plan<'a>) -> Settled {
        let walked = side_by_side(walks, |(route, branch)| self.walk(route, branch)).await;
        self.conclude(walked, waiting, doomed).await
    }

    /// Keeps what has failed for good, or else sends the reply, and says what is left to do.
    async fn conclude(
        &self,
        walked: impl IntoIterator<Item = Walked<'a>>,
        mut waiting: Vec<Branch>,
        mut doomed: Vec<Doomed<'a>>,
    ) -> Settled {
        let mut reply = None;
        for walked in walked {
            reply = reply.or(walked.reply);
            if let Some(remains) = walked.remains {
                waiting.extend(remains.waiting);
                doomed.extend(remains.failed.into_iter().map(|branch| self.doom_branch(walked.route, branch)));
            }
        }
        if !doomed.is_empty() {
            Box::pin(self.give_up(doomed)).await;
        } else if let Some(reply) = reply {
            self.answer(*reply).await;
        }
        if waiting.is_empty() { Settled::Done } else { Settled::Waits(self.job.next_round(waiting)) }
    }

    /// Runs a route's stages in order, as far as they succeed.
    async fn walk(&self, route: &'a Route, resumed: Option<Box<Branch>>) -> Walked<'a> {
        let now_ms = if resumed.is_some() { self.pipeline.clock.now_ms() } else { 0 };
        let (mut walk, mut reply) = (Walk::new(route, resumed.map(|branch| *branch)), None);
        loop {
            let (stage, due) = (&route.stages()[walk.stage()], walk.due(now_ms).collect());
            let run =
                |(index, attempt): (usize, u32)| async move { (index, self.step(route, &stage[index], attempt).await) };
            for (index, ended) in side_by_side(due, run).await {
                match ended {
                    Ok(Stepped { stopped, answer }) => {
                        walk.succeed(index, stopped);
                        reply = reply.or(answer);
                    }
                    Err(failure) => self.stall(&mut walk, route, index, failure),
                }
            }
            if !walk.advance() {
                let remains = walk.finish();
                self.stats(route).succeeded.add(remains.is_none().into());
                return Walked { route, remains, reply };
            }
        }
    }

    fn assurance(&self) -> Assurance {
        if matches!(self.arrival, Arrival::Stored) { Assurance::Confirmed } else { Assurance::Once }
    }

    fn reply_to(&self) -> Option<&'a str> {
        match self.arrival {
            Arrival::Stored => None,
            Arrival::Core { reply_to } => reply_to,
            Arrival::Watched { reply_to } => Some(reply_to),
        }
    }

    fn stats(&self, route: &Route) -> &RouteStats {
        &self.snapshot.routes[route.index].stats
    }
}

fn lone_step(route: &Route) -> &PluginRef {
    &route.stages()[0][0]
}

/// Runs `work` on each item at once. A lone item, the usual case, runs in place.
async fn side_by_side<T, F: Future>(
    mut items: SmallVec<[T; 1]>,
    work: impl Fn(T) -> F,
) -> impl Iterator<Item = F::Output> {
    let (one, many) = match items.len() {
        1 => (Some(work(items.swap_remove(0)).await), Vec::new()),
        _ => (None, join_all(items.into_iter().map(work)).await),
    };
    one.into_iter().chain(many)
}
