//! Calls a handler inside its interceptors: `enter` outermost first, `leave` innermost first.

use std::sync::Arc;

use sandpost_core::{
    event::Event,
    header::Header,
    outcome::{Failure, Kind, Outcome},
    route::{PluginRef, Route},
};

use super::{Moment, Run};
use crate::{
    broker::Broker,
    sandbox::{Call, Cost, Entry, Verdict},
};

/// What every call made for one step has in common.
#[derive(Clone, Copy)]
pub struct Occasion<'a> {
    pub route: &'a Route,
    pub attempt: u32,
    pub trace: &'a [Header],
}

impl<B: Broker> Run<'_, B> {
    /// Returns the outcome, and whether an interceptor stopped the event with `done`.
    pub(super) async fn intercepted(
        &self,
        route: &Route,
        step: &PluginRef,
        attempt: u32,
        trace: &[Header],
    ) -> (Outcome, bool) {
        let occasion = Occasion { route, attempt, trace };
        if route.interceptors.is_empty() {
            return (self.call(occasion, step, Entry::Handle, &self.job.event).await.into(), false);
        }
        Box::pin(self.through_interceptors(occasion, step)).await
    }

    async fn through_interceptors(&self, occasion: Occasion<'_>, step: &PluginRef) -> (Outcome, bool) {
        let (mut event, mut entered, mut stop) = (self.job.event.clone(), Vec::new(), None);
        for interceptor in &occasion.route.interceptors {
            match self.call(occasion, interceptor, Entry::Enter, &event).await {
                Verdict::Proceed(next) => event = next,
                Verdict::Ended(outcome) => {
                    stop = Some(outcome);
                    break;
                }
            }
            entered.push((interceptor, event.clone()));
        }
        let stopped = matches!(stop, Some(Ok(_)));
        let mut outcome = match stop {
            Some(outcome) => outcome,
            None => self.call(occasion, step, Entry::Handle, &event).await.into(),
        };
        for (interceptor, event) in entered.into_iter().rev() {
            let inner = outcome.as_ref().err().cloned();
            outcome = self.call(occasion, interceptor, Entry::Leave(outcome), &event).await.into();
            // A failure that is only passed on is still the inner plugin's, with its kind and backtrace.
            if let (Err(outer), Some(inner)) = (&mut outcome, inner)
                && outer.kind == Kind::Failed
                && outer.reason == inner.reason
            {
                **outer = Failure { retry: outer.retry, ..*inner };
            }
        }
        (outcome, stopped)
    }

    pub(super) async fn call(
        &self,
        occasion: Occasion<'_>,
        plugin: &PluginRef,
        entry: Entry,
        event: &Arc<Event>,
    ) -> Verdict {
        let Occasion { route, attempt, trace } = occasion;
        let function = entry.name();
        let (verdict, cost) = match (self.pipeline.stand_ins.get(&plugin.name), &self.snapshot.plugins[plugin.index]) {
            (None, Some(loaded)) => {
                let (caller, route, event) = (self.caller.clone(), route.path.as_str().into(), event.clone());
                let (trace, stopwatch) = (trace.to_vec(), Default::default());
                loaded.call(Arc::new(Call { caller, route, entry, event, attempt, trace, stopwatch })).await
            }
            (Some(stand_in), _) => (stand_in.answer(plugin, entry, event), Cost::default()),
            (None, None) => (Verdict::Ended(Err(Failure::new(Kind::Failed, "it is not loaded"))), Cost::default()),
        };
        self.stats(route).calls.observe(cost.elapsed);
        self.pipeline
            .announce(event, Moment::Called { route: &route.path, plugin: &plugin.name, function, attempt, cost });
        verdict
    }
}

/// A canned answer in place of a plugin.
pub enum StandIn {
    /// As an interceptor it changes nothing, and as a handler it posts nothing.
    Passes,
    /// As an interceptor it stops the event with this.
    Ends(Outcome),
}

impl StandIn {
    fn answer(&self, plugin: &PluginRef, entry: Entry, event: &Arc<Event>) -> Verdict {
        match (self, entry) {
            (_, Entry::Leave(outcome)) => Verdict::Ended(outcome),
            (Self::Passes, Entry::Enter) => Verdict::Proceed(event.clone()),
            (Self::Passes, Entry::Handle) => Verdict::Ended(Ok(Vec::new())),
            (Self::Ends(outcome), _) => Verdict::Ended(
                outcome.clone().map_err(|failure| Box::new(Failure { plugin: plugin.name.clone(), ..*failure })),
            ),
        }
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
