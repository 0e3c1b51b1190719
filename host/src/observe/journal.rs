//! Logs what happens to events, quietly unless they fail, and remembers the latest failures.

use std::{cell::RefCell, collections::VecDeque};

use sandpost_core::{
    event::Event,
    job::Failed,
    outcome::{Failure, Kind, Retry},
    text::{cut, one_line, quoted},
};

use super::{repeats, report::RecentFailure};
use crate::{
    clock::Clock,
    pipeline::{Moment, Witness},
};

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
impl Witness for Recent<RecentFailure> {
    fn see(&self, event: &Event, moment: Moment<'_>) {
        if let Moment::Failed(Failed { route, failure, .. }) = moment {
            let (route, plugin, event_id) = (route.clone(), failure.plugin.clone(), event.id.clone());
            let (at_ms, reason) = (Clock::system().now_ms(), cut(&failure.reason, 300).into_owned());
            self.add(RecentFailure { at_ms, route, plugin, event_id, kind: failure.kind, reason });
        }
    }
}

pub struct Log;

impl Witness for Log {
    fn see(&self, event: &Event, moment: Moment<'_>) {
        let (subject, event) = (&event.subject, &event.id);
        let may_log = |what: &str, route: &str, kind| {
            repeats::allow(&format!("{what} on route `{route}` ({kind})"), repeats::EVENTS)
        };
        match moment {
            Moment::Called { route, plugin, function, attempt, cost } => {
                tracing::debug!(%route, %plugin, %event, attempt, time = ?cost.elapsed, fuel = cost.fuel, "called `{function}`");
            }
            Moment::Unmatched { route, is_first: true } => {
                tracing::info!(%route, "an event on {} matched no route; such events are acknowledged and counted", quoted(subject));
            }
            // A handler that says "not now" has not gone wrong.
            Moment::Retrying { failure: Failure { kind: Kind::Failed, retry: Retry::AfterMs(_), .. }, .. } => {}
            Moment::Retrying { route, failure: Failure { kind, plugin, reason, .. }, wait_ms }
                if may_log("retries", route, kind) =>
            {
                tracing::warn!(%route, %plugin, %event, %kind, wait_ms, "will retry: {}", one_line(reason));
            }
            Moment::Failed(Failed { route, attempts, failure: Failure { kind, plugin, reason, .. }, .. })
                if may_log("failures", route, kind) =>
            {
                tracing::error!(%route, %plugin, %event, %kind, attempts, "event failed: {}", one_line(reason));
            }
            _ => {}
        }
    }
}
