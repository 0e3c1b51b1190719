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
    observe::{stats::RouteStats, trace::Tracer},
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

impl<'a, B: Broker> Run<'a, B> {
    pub async fn finish(&self, parsed: Parsed) -> Settled {
        let route = match self.plan(parsed).map(Plan::into_lone_step) {
            Ok(Ok(route)) => route,
            Ok(Err(plan)) => return Box::pin(self.carry_out(*plan)).await,
            Err(look_again_ms) => return Settled::NotBefore(look_again_ms),
        };
        // Most events have one step to take. Unless it fails, there is no progress to keep track of.
        let (step, attempt) = (&route.stages()[0][0], 1);
        let failure = match self.step(route, step, attempt).await {
            Ok(Stepped { answer, .. }) => {
                self.stats(route).succeeded.add(1);
                if let Some(reply) = answer {
                    self.answer(*reply).await;
                }
                return Settled::Done;
            }
            Err(failure) => failure,
        };
        Box::pin(async move {
            let mut walk = Walk::new(route, None);
            self.stall(&mut walk, route, 0, failure);
            self.conclude([Walked { route, remains: walk.finish(), reply: None }], Vec::new(), Vec::new()).await
        })
        .await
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

    /// Calls one step inside its interceptors, and posts what it returned, but for a reply.
    async fn step(&self, route: &Route, step: &PluginRef, attempt: u32) -> Result<Stepped, Box<Failure>> {
        let event = &self.job.event;
        let span = self.pipeline.tracer.begin(event, &route.path, &step.name, attempt);
        let (outcome, stopped) = self.intercepted(route, step, attempt, &span.headers).await;
        let posted = match outcome {
            Ok(messages) => {
                self.post(route, &step.name, event, messages, &span.headers).await.map_err(|it| self.blame(it, step))
            }
            Err(failure) => Err(failure),
        };
        span.end(posted.as_ref().err().map(Box::as_ref));
        Ok(Stepped { stopped, answer: posted? })
    }

    /// Checks a call's messages as a set, then posts them. Returns the reply, which has to wait for the other steps.
    async fn post(
        &self,
        route: &Route,
        step: &str,
        event: &Event,
        messages: Vec<Message>,
        trace: &[Header],
    ) -> Result<Option<Box<Post>>, Box<Failure>> {
        let outputs = self.check(route, step, event, messages, trace)?;
        let (count, _held) = (outputs.now.len() + outputs.later.len(), self.caller.gate.hold_outputs(outputs.size()));
        self.pipeline.broker.post(outputs.now, self.assurance()).await?;
        if !outputs.later.is_empty() {
            Box::pin(self.post_later(route, outputs.later)).await?;
        }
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
