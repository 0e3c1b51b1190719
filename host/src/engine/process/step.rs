//! One step: call it, check its messages as a set, and turn them into effects.

use std::sync::Arc;

use sandpost_core::{
    event::{Event, Post},
    header,
    job::{Failed, Job},
    outcome::{Failure, Kind, Message, Retry},
    output::{Checked, Origin},
    route::{DeliveryMode, PluginRef},
};

use super::{Process, RouteRef, dead_letter::MAX_TOLD_BYTES, intercept::Invocation};
use crate::{
    engine::{
        commit::{Effects, Refusal},
        ports::{Arrival, Broker},
    },
    observe::{observer::Occurrence, trace::Span},
    sandbox::Counted,
};

/// How long an event waits when the host's own stream has no room for its outputs.
const CROWDED_WAIT_MS: u64 = 1_000;

pub enum Step<'a> {
    Handler {
        route: RouteRef<'a>,
        plugin: &'a PluginRef,
        attempt: u32,
    },
    /// It is called with no interceptors, and with headers that say what failed.
    OnError {
        route: RouteRef<'a>,
        plugin: &'a PluginRef,
        failed: Box<Failed>,
    },
    /// The job is itself an output, so there is nothing to call.
    Delayed,
}

/// What is kept of a call while its effects are written.
#[derive(Default)]
pub struct Called {
    span: Span,
    outputs: usize,
    stepped: Stepped,
    _unpublished: Option<Counted>,
}

/// A step that has succeeded.
#[derive(Default)]
pub struct Stepped {
    /// An interceptor answered in the handler's place.
    pub was_stopped: bool,
    /// It has to wait for the other steps.
    pub reply: Option<Box<Post>>,
}

impl<'a> Step<'a> {
    pub(super) fn route(&self) -> Option<RouteRef<'a>> {
        self.callee().map(|(route, _)| route)
    }

    fn callee(&self) -> Option<(RouteRef<'a>, &'a PluginRef)> {
        match *self {
            Self::Handler { route, plugin, .. } | Self::OnError { route, plugin, .. } => Some((route, plugin)),
            Self::Delayed => None,
        }
    }

    /// Names the step as the cause of a failure that the host found in its outputs.
    #[cold]
    fn blame(&self, mut failure: Box<Failure>) -> Box<Failure> {
        if let Some((route, plugin)) = self.callee() {
            let loaded = route.top.snapshot().plugins[plugin.index].as_ref();
            failure.reason = route.manifest().secrets.redact(&failure.reason).into_owned();
            failure.plugin.clone_from(&plugin.name);
            failure.module = loaded.map(|loaded| loaded.module.hash.clone()).unwrap_or_default();
        }
        failure
    }
}

impl<B: Broker> Process<'_, B> {
    pub async fn call(&self, step: &Step<'_>) -> Result<(Effects, Called), Box<Failure>> {
        let told;
        // `name` goes into the ids of the step's outputs.
        let (route, plugin, attempt, event, name, interceptors) = match step {
            Step::Handler { route, plugin, attempt } => {
                (*route, plugin, *attempt, &self.job.event, &plugin.name, &route.route.interceptors[..])
            }
            Step::OnError { route, plugin, failed } => {
                told = (self.event_with(failed), format!("on_error/{}/{}", failed.step, self.job.progress.generation));
                (*route, plugin, 1, &told.0, &told.1, &[][..])
            }
            Step::Delayed => {
                return Ok((
                    Effects { outputs: vec![self.job.event.to_post()], delayed: Vec::new() },
                    Called::default(),
                ));
            }
        };
        let span = self.engine.tracer.begin(route.subscription(), event, &route.route.path, &plugin.name, attempt);
        let invocation = Invocation { route, attempt, trace: &span.headers };
        let intercepted = self.intercepted(invocation, interceptors, plugin, event).await;
        let check = |messages| {
            let checked = self.check(invocation, name, event, messages);
            checked.map_err(|why| step.blame(Failure::new(Kind::Output, why)))
        };
        let outputs = match intercepted.outcome.and_then(check) {
            Ok(outputs) => outputs,
            Err(failure) => return Err(span.fail(failure)),
        };
        self.engine.announce(event, Occurrence::Publishing(&outputs));
        let called = Called {
            span,
            outputs: outputs.now.len() + outputs.later.len(),
            _unpublished: Some(self.admission.count_outputs(&outputs)),
            stepped: Stepped { was_stopped: intercepted.was_stopped, reply: outputs.reply },
        };
        let delay = |(delay_ms, post)| Job::delayed(post, &route.route.path, self.engine.clock.now_ms(), delay_ms);
        Ok((Effects { outputs: outputs.now, delayed: outputs.later.into_iter().map(delay).collect() }, called))
    }

    /// A step succeeds only if its effects were written.
    pub fn conclude_step(
        &self,
        step: &Step<'_>,
        called: Called,
        written: Result<(), Refusal>,
    ) -> Result<Stepped, Box<Failure>> {
        if let Err(refusal) = written {
            return Err(called.span.fail(step.blame(refusal.into())));
        }
        if let Some(route) = step.route() {
            route.stats().posted.add(called.outputs as u64);
        }
        Ok(called.stepped)
    }

    fn check(
        &self,
        invocation: Invocation<'_>,
        step: &str,
        event: &Event,
        messages: Vec<Message>,
    ) -> Result<Checked, String> {
        let Invocation { route, trace, .. } = invocation;
        let subscription = route.subscription();
        let reply_to = match self.arrival {
            Arrival::Core(core) if subscription.replies => core.reply_to.as_deref(),
            _ => None,
        };
        let origin = Origin {
            name: &route.manifest().names.0,
            route: route.route,
            step,
            event,
            durable: subscription.delivery == DeliveryMode::Durable,
            reply_to,
            trace,
            max_payload: self.engine.broker.max_payload(),
        };
        let outputs = origin.check(messages).map_err(|error| error.to_string())?;
        self.engine.broker.check(&outputs)?;
        Ok(outputs)
    }

    /// The event as an `on_error` handler sees it.
    #[cold]
    fn event_with(&self, failed: &Failed) -> Arc<Event> {
        let mut event = Event::clone(&self.job.event);
        let told = failed.headers(&event, MAX_TOLD_BYTES);
        event.headers.retain(|header| !told.iter().any(|ours| ours.name.eq_ignore_ascii_case(&header.name)));
        event.headers.extend(told);
        header::sort(&mut event.headers);
        Arc::new(event)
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
