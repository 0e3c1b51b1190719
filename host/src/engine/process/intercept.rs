//! Calls a handler inside its interceptors: `enter` outermost first, `leave` innermost first.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use sandpost_core::{
    event::Event,
    header::Header,
    outcome::{Failure, Kind, Outcome},
    route::PluginRef,
};

use super::{Process, RouteRef};
use crate::{
    engine::ports::Broker,
    observe::observer::{Cost, Occurrence},
    sandbox::{Answer, Call, Entry, Verdict},
};

/// What answers in place of a plugin in a test.
pub trait StandIn {
    fn answer(&self, call: Call) -> LocalBoxFuture<'_, Verdict>;
}

/// What every call made for one step has in common.
#[derive(Clone, Copy)]
pub struct Invocation<'a> {
    pub route: RouteRef<'a>,
    pub attempt: u32,
    pub trace: &'a [Header],
}

pub struct Intercepted {
    pub outcome: Outcome,
    /// Whether an interceptor stopped the event with `done`.
    pub was_stopped: bool,
}

impl<B: Broker> Process<'_, B> {
    pub(super) async fn intercepted(
        &self,
        invocation: Invocation<'_>,
        interceptors: &[PluginRef],
        handler: &PluginRef,
        event: &Arc<Event>,
    ) -> Intercepted {
        let mut entered: Vec<(&PluginRef, Arc<Event>)> = Vec::new();
        // Each `enter` can change the event, or answer in the handler's place.
        let Answer { verdict, returned: mut _unpublished, .. } = loop {
            let event = entered.last().map_or(event, |(_, event)| event);
            let interceptor = interceptors.get(entered.len());
            let (plugin, entry) = interceptor.map_or((handler, Entry::Handle), |next| (next, Entry::Enter));
            match self.call_plugin(invocation, plugin, entry, event).await {
                Answer { verdict: Verdict::Proceed(next), .. } => entered.push((plugin, next)),
                ended => break ended,
            }
        };
        let mut outcome = Outcome::from(verdict);
        let was_stopped = entered.len() < interceptors.len() && outcome.is_ok();
        for (interceptor, event) in entered.into_iter().rev() {
            let inner = outcome.as_ref().err().cloned();
            let answer = self.call_plugin(invocation, interceptor, Entry::Leave(outcome), &event).await;
            outcome = answer.verdict.into();
            _unpublished = answer.returned;
            // A failure that is only passed on is still the inner plugin's, with its kind and backtrace.
            if let (Err(outer), Some(inner)) = (&mut outcome, inner)
                && outer.kind == Kind::Failed
                && outer.reason == inner.reason
            {
                **outer = Failure { retry: outer.retry, ..*inner };
            }
        }
        Intercepted { outcome, was_stopped }
    }

    async fn call_plugin(
        &self,
        invocation: Invocation<'_>,
        plugin: &PluginRef,
        entry: Entry,
        event: &Arc<Event>,
    ) -> Answer {
        let Invocation { route, attempt, trace } = invocation;
        let config = &route.top.config;
        let path = &route.route.path;
        let function = entry.name();
        let call = Call {
            context: self.admission.context.clone(),
            route: path.as_str().into(),
            entry,
            event: event.clone(),
            attempt,
            trace: trace.to_vec(),
            stopwatch: Default::default(),
        };
        let free = |verdict| Answer { verdict, cost: Cost::default(), returned: None };
        let answer = match (self.engine.stand_ins.get(&plugin.name), &config.snapshot.plugins[plugin.index]) {
            (Some(stand_in), _) => free(stand_in.answer(call).await),
            (None, Some(loaded)) => loaded.call(Arc::new(call)).await,
            (None, None) => free(Verdict::Ended(Err(Failure::new(Kind::Failed, "it is not loaded")))),
        };
        let cost = answer.cost;
        route.stats().calls.observe(cost.elapsed);
        config.plugin_stats[plugin.index].calls.add(1);
        config.plugin_stats[plugin.index].fuel.add(cost.fuel);
        self.engine.announce(event, Occurrence::Called { route: path, plugin: &plugin.name, function, attempt, cost });
        answer
    }
}

impl From<Verdict> for Outcome {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Ended(outcome) => outcome,
            Verdict::Proceed(_) => unreachable!("only `enter` can proceed"),
        }
    }
}
