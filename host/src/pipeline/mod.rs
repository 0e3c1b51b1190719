//! One event, start to finish: match, intercept, call, check the outputs, post them, and say how to settle it.

mod failing;
mod intercept;
mod plan;
mod witness;

use std::{collections::HashMap, rc::Rc, sync::Arc};

use futures_util::future::join_all;
use sandpost_core::{
    event::{Event, Post},
    facts::Parsed,
    header::Header,
    job::Job,
    names::Queue,
    outcome::{Failure, Kind, Message, Retry},
    output::{Checked, Origin},
    route::{Delivery, PluginRef, Route, Subscription},
    steps::{Branch, Remains, Walk},
};
use smallvec::SmallVec;

use self::{failing::Doomed, plan::Plan};
pub use self::{
    intercept::StandIn,
    witness::{Moment, Witness},
};
use crate::{
    broker::{Assurance, Broker, Refusal},
    clock::Clock,
    observe::{
        stats::RouteStats,
        trace::{Span, Tracer},
    },
    reload::Snapshot,
    sandbox::Caller,
};

/// How long an event waits when the host's own stream has no room for its outputs.
const CROWDED_WAIT_MS: u64 = 1_000;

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

struct Stepped {
    /// An interceptor answered in the handler's place.
    stopped: bool,
    answer: Option<Box<Post>>,
}

/// A step whose outputs have passed their checks, and are yet to be posted.
pub struct Called<'a> {
    pub route: &'a Route,
    pub outputs: Checked,
    pub span: Span,
}

impl<'a, B: Broker> Run<'a, B> {
    pub async fn finish(&self, parsed: Parsed) -> Settled {
        match self.begin(parsed).await {
            Ok(called) => self.end(called).await,
            Err(settled) => settled,
        }
    }

    /// Most events have one step to take, and no progress to keep track of unless it fails. Such an event stops here
    /// once that step has been called, and [`Self::end`] does the rest. Any other is taken all the way.
    pub async fn begin(&self, parsed: Parsed) -> Result<Called<'a>, Settled> {
        let route = match self.plan(parsed).map_err(Settled::NotBefore)?.into_lone_step() {
            Ok(route) => route,
            Err(plan) => return Err(Box::pin(self.carry_out(*plan)).await),
        };
        match self.call_step(route, &route.stages()[0][0], 1).await {
            Ok((called, _)) => Ok(called),
            Err(failure) => Err(Box::pin(self.fail_lone_step(route, failure)).await),
        }
    }

    pub async fn end(&self, called: Called<'a>) -> Settled {
        let route = called.route;
        match self.post_step(called, &route.stages()[0][0]).await {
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

    async fn step(&self, route: &'a Route, step: &PluginRef, attempt: u32) -> Result<Stepped, Box<Failure>> {
        let (called, stopped) = self.call_step(route, step, attempt).await?;
        Ok(Stepped { stopped, answer: self.post_step(called, step).await? })
    }

    /// Calls one step inside its interceptors, and checks its messages as a set. Also says whether one stopped it.
    async fn call_step(
        &self,
        route: &'a Route,
        step: &PluginRef,
        attempt: u32,
    ) -> Result<(Called<'a>, bool), Box<Failure>> {
        let event = &self.job.event;
        let span = self.pipeline.tracer.begin(event, &route.path, &step.name, attempt);
        let (outcome, stopped) = self.intercepted(route, step, attempt, &span.headers).await;
        let check =
            |messages| self.check(route, &step.name, event, messages, &span.headers).map_err(|it| self.blame(it, step));
        match outcome.and_then(check) {
            Ok(outputs) => Ok((Called { route, outputs, span }, stopped)),
            Err(failure) => Err(span.fail(failure)),
        }
    }

    /// Posts a step's outputs. Returns its reply, which has to wait for the other steps.
    async fn post_step(
        &self,
        Called { route, outputs, span }: Called<'_>,
        step: &PluginRef,
    ) -> Result<Option<Box<Post>>, Box<Failure>> {
        let (count, _held) = (outputs.now.len() + outputs.later.len(), self.caller.gate.hold_outputs(outputs.size()));
        let mut posted = self.pipeline.broker.post(outputs.now, self.assurance()).await;
        if posted.is_ok() && !outputs.later.is_empty() {
            posted = Box::pin(self.post_later(route, outputs.later)).await;
        }
        posted.map_err(|refusal| span.fail(self.blame(refusal.into(), step)))?;
        self.stats(route).posted.add(count as u64);
        Ok(outputs.reply)
    }

    fn check(
        &self,
        route: &Route,
        step: &str,
        event: &Event,
        messages: Vec<Message>,
        trace: &[Header],
    ) -> Result<Checked, Box<Failure>> {
        let (name, durable) = (&self.snapshot.manifest.names.0, self.subscription.delivery == Delivery::Durable);
        let (reply_to, max_payload) = (self.reply_to(), self.pipeline.broker.max_payload());
        let origin = Origin { name, route, step, event, durable, reply_to, trace, max_payload };
        let outputs = origin.check(messages).map_err(|error| Failure::new(Kind::Output, error.to_string()))?;
        self.pipeline.broker.admit(&outputs).map_err(|why| Failure::new(Kind::Output, why))?;
        self.pipeline.announce(event, Moment::Posting(&outputs));
        Ok(outputs)
    }

    async fn post_later(&self, route: &Route, posts: Vec<(u64, Post)>) -> Result<(), Refusal> {
        let Pipeline { broker, clock, .. } = self.pipeline;
        let store = async |(delay_ms, post)| {
            broker
                .store(
                    &Job::delayed(post, &route.path, clock.now_ms(), delay_ms).into(),
                    Queue::Delay,
                    self.assurance(),
                )
                .await
        };
        join_all(posts.into_iter().map(&store)).await.into_iter().collect()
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

impl From<Refusal> for Box<Failure> {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Final(why) => Failure::new(Kind::Output, why),
            Refusal::NotNow => {
                let mut failure = Failure::new(Kind::Output, "the host's own stream is full");
                failure.retry = Retry::AfterMs(CROWDED_WAIT_MS);
                failure
            }
        }
    }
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
