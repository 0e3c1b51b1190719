//! Logs what happens to events, quietly unless they fail, and remembers the latest failures.

use std::{cell::RefCell, collections::VecDeque};

use sandpost_core::{
    event::Event,
    job::Failed,
    outcome::{Failure, Kind, Retry},
    text::{cut, one_line, quoted},
};

use super::{
    observer::{Observer, Occurrence},
    repeats,
    report::RecentFailure,
};
use crate::clock::Clock;

/// The latest few of something, newest first.
pub struct Recent<T>(RefCell<VecDeque<T>>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T: Clone> Recent<T> {
    const KEPT: usize = 20;

    pub fn add(&self, item: T) {
        let mut items = self.0.borrow_mut();
        items.truncate(Self::KEPT - 1);
        items.push_front(item);
    }

    pub fn list(&self) -> Vec<T> {
        self.0.borrow().iter().cloned().collect()
    }
}

/// Keeps the latest failures, for the console.
impl Observer for Recent<RecentFailure> {
    fn observe(&self, event: &Event, occurrence: Occurrence<'_>) {
        if let Occurrence::Failed(Failed { route, failure, .. }) = occurrence {
            self.add(RecentFailure {
                at_ms: Clock::system().now_ms(),
                route: route.clone(),
                plugin: failure.plugin.clone(),
                event_id: event.id.clone(),
                kind: failure.kind,
                reason: cut(&failure.reason, 300).into_owned(),
            });
        }
    }
}

pub struct Log;

impl Observer for Log {
    fn observe(&self, event: &Event, occurrence: Occurrence<'_>) {
        let subject = &event.subject;
        let event = &event.id;
        let may_log = |what: &str, route: &str, kind| {
            repeats::allow(&format!("{what} on route `{route}` ({kind})"), repeats::EVENTS)
        };
        match occurrence {
            Occurrence::Called { route, plugin, function, attempt, cost } => {
                tracing::debug!(%route, %plugin, %event, attempt, time = ?cost.elapsed, fuel = cost.fuel, "called `{function}`");
            }
            Occurrence::Unmatched { route, is_first: true } => {
                tracing::info!(%route, "an event on {} matched no route; such events are acknowledged and counted", quoted(subject));
            }
            // A handler that says "not now" has not gone wrong.
            Occurrence::Retrying { failure: Failure { kind: Kind::Failed, retry: Retry::AfterMs(_), .. }, .. } => {}
            Occurrence::Retrying { route, failure: Failure { kind, plugin, reason, .. }, wait_ms }
                if may_log("retries", route, kind) =>
            {
                tracing::warn!(%route, %plugin, %event, %kind, wait_ms, "will retry: {}", one_line(reason));
            }
            Occurrence::Failed(Failed { route, attempts, failure: Failure { kind, plugin, reason, .. }, .. })
                if may_log("failures", route, kind) =>
            {
                tracing::error!(%route, %plugin, %event, %kind, attempts, "event failed: {}", one_line(reason));
            }
            _ => {}
        }
    }
}
