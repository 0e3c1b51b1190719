//! One step of a route: call it, check its outputs as a set, and post them.

use futures_util::future::join_all;
use sandpost_core::{
    event::{Event, Post},
    job::Job,
    names::Queue,
    outcome::{Failure, Kind, Outcome, Retry},
    output::{Checked, Origin},
    route::{Delivery, PluginRef, Route},
};

use super::{Moment, Pipeline, Run};
use crate::{
    broker::{Broker, Refusal},
    observe::trace::Span,
};

/// How long an event waits when the host's own stream has no room for its outputs.
const CROWDED_WAIT_MS: u64 = 1_000;

pub struct Stepped {
    /// An interceptor answered in the handler's place.
    pub stopped: bool,
    pub answer: Option<Box<Post>>,
}

/// A step whose outputs have passed their checks, and are yet to be posted.
pub struct Called<'a> {
    pub route: &'a Route,
    pub outputs: Checked,
    pub span: Span,
}

impl<'a, B: Broker> Run<'a, B> {
    pub(super) async fn step(&self, route: &'a Route, step: &PluginRef, attempt: u32) -> Result<Stepped, Box<Failure>> {
        let (called, stopped) = self.call_step(route, step, attempt).await?;
        Ok(Stepped { stopped, answer: self.post_step(called, step).await? })
    }

    /// Calls one step inside its interceptors, and checks its messages as a set. Also says whether one stopped it.
    pub(super) async fn call_step(
        &self,
        route: &'a Route,
        step: &PluginRef,
        attempt: u32,
    ) -> Result<(Called<'a>, bool), Box<Failure>> {
        let event = &self.job.event;
        let span = self.pipeline.tracer.begin(self.subscription, event, &route.path, &step.name, attempt);
        let (outcome, stopped) = self.intercepted(route, step, attempt, &span.headers).await;
        let called = self.check(route, step, &step.name, event, outcome, span)?;
        Ok((called, stopped))
    }

    /// Posts a step's outputs. Returns its reply, which has to wait for the other steps.
    pub(super) async fn post_step(
        &self,
        Called { route, outputs, span }: Called<'_>,
        step: &PluginRef,
    ) -> Result<Option<Box<Post>>, Box<Failure>> {
        let count = outputs.now.len() + outputs.later.len();
        let _held = self.caller.gate.hold_outputs(count, outputs.size());
        let consumer = Some(self.subscription.consumer.as_str());
        let mut posted = self.pipeline.broker.post(outputs.now, self.assurance(), consumer).await;
        if posted.is_ok() && !outputs.later.is_empty() {
            posted = Box::pin(self.post_later(route, outputs.later)).await;
        }
        posted.map_err(|refusal| span.fail(self.blame(refusal.into(), step)))?;
        self.stats(route).posted.add(count as u64);
        Ok(outputs.reply)
    }

    /// `step` goes into the outputs' ids.
    pub(super) fn check(
        &self,
        route: &'a Route,
        plugin: &PluginRef,
        step: &str,
        event: &Event,
        outcome: Outcome,
        span: Span,
    ) -> Result<Called<'a>, Box<Failure>> {
        let (name, durable) = (&self.snapshot.manifest.names.0, self.subscription.delivery == Delivery::Durable);
        let broker = &self.pipeline.broker;
        let reply_to = self.reply_to().filter(|_| self.subscription.replies);
        let trace = &span.headers;
        let origin = Origin { name, route, step, event, durable, reply_to, trace, max_payload: broker.max_payload() };
        let refuse = |why: String| self.blame(Failure::new(Kind::Output, why), plugin);
        let admit = |messages| {
            let outputs = origin.check(messages).map_err(|error| refuse(error.to_string()))?;
            broker.admit(&outputs).map(|()| outputs).map_err(refuse)
        };
        match outcome.and_then(admit) {
            Ok(outputs) => {
                self.pipeline.announce(event, Moment::Posting(&outputs));
                Ok(Called { route, outputs, span })
            }
            Err(failure) => Err(span.fail(failure)),
        }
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
