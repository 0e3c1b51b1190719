//! What comes of failing for good: a dead letter or an error reply, and a call of `on_error`.

use sandpost_core::{
    event::Post,
    header::{self, Header},
    job::{Failed, Task},
    outcome::{Failure, Kind, Retry},
    record::Record,
    steps::Branch,
};

use super::{Ending, Process, RouteRef, RunStep, Step, plan::look_again_at};
use crate::{
    engine::{
        commit::Remainder,
        ports::{Arrival, Broker, CoreArrival},
    },
    observe::{observer::Occurrence, repeats},
};

/// The most of a reason that goes into a header.
pub const MAX_TOLD_BYTES: usize = 2048;

/// Part of a job that has failed for good.
pub struct DeadLetter<'a> {
    /// None if the manifest no longer has it.
    route: Option<RouteRef<'a>>,
    /// What `failed retry` would do.
    task: Task,
    /// One for each step that failed. The entry in the failed queue names the first.
    failures: Vec<Failed>,
}

impl<'a> DeadLetter<'a> {
    /// For a failure before any step.
    pub fn new(route: RouteRef<'a>, failure: Failure, task: Task) -> Self {
        let reason = route.manifest().secrets.redact(&failure.reason).into_owned();
        let failed = failed_at(route, String::new(), 0, Failure { reason, ..failure });
        Self { route: Some(route), task, failures: vec![failed] }
    }

    pub fn of_steps(route: RouteRef<'a>, mut branch: Branch) -> Self {
        let failures = branch.take_failures().into_iter();
        let failures = failures.map(|(step, attempts, failure)| failed_at(route, step, attempts, failure)).collect();
        Self { route: Some(route), task: Task::Resume { branches: vec![branch] }, failures }
    }

    pub fn of_unknown_route(branch: &Branch, consumer: &str) -> Self {
        let stalled = branch.stalled.first();
        let at = stalled.map(|stalled| format!(" with a step `{}`", stalled.step)).unwrap_or_default();
        let why =
            format!("the manifest no longer has a route `{}`{at}; restore it, then retry the event", branch.route);
        let failed = Failed {
            route: branch.route.clone(),
            consumer: consumer.to_owned(),
            step: stalled.map(|stalled| stalled.step.clone()).unwrap_or_default(),
            attempts: stalled.map_or(0, |stalled| stalled.calls),
            failure: *Failure::new(Kind::Unreadable, why),
        };
        Self { route: None, task: Task::Resume { branches: vec![branch.clone()] }, failures: vec![failed] }
    }

    pub fn with_task(self, task: Task) -> Self {
        Self { task, ..self }
    }
}

fn failed_at(route: RouteRef<'_>, step: String, attempts: u32, failure: Failure) -> Failed {
    let consumer = route.subscription().consumer.clone();
    Failed { route: route.route.path.clone(), consumer, step, attempts, failure }
}

impl<'a, B: Broker> Process<'a, B> {
    /// A requester is told of the first failure, and then nothing is kept.
    #[cold]
    pub(super) fn give_up(&self, dead_letters: Vec<DeadLetter<'a>>) -> Ending<'a> {
        let mut ending = Ending::default();
        ending.effects.reply = dead_letters.first().and_then(|first| self.error_reply(first)).map(Box::new);
        for DeadLetter { route, task, failures } in dead_letters {
            if let Some(stats) = route.map(RouteRef::stats).or(self.assignment.route().map(|top| top.stats())) {
                *stats.failed.borrow_mut().entry(failures[0].failure.kind).or_default() += 1;
            }
            if ending.effects.reply.is_none() {
                let record = Record { job: self.job.with_task(task), failed: Some(failures[0].clone()) };
                ending.effects.dead_letters.push(record);
            }
            for failed in failures {
                self.engine.announce(&self.job.event, Occurrence::Failed(&failed));
                ending.on_error.extend(route.and_then(|route| self.on_error_step(route, failed)));
            }
        }
        ending
    }

    fn error_reply(&self, dead_letter: &DeadLetter<'_>) -> Option<Post> {
        let Arrival::Core(CoreArrival { reply_to: Some(subject), wants_errors: true, .. }) = self.arrival else {
            return None;
        };
        let route = dead_letter.route?;
        let may_reply = route.subscription().replies && route.route.may_reply_to(subject);
        may_reply.then(|| service_error(subject, &dead_letter.failures[0].failure, self.engine.broker.max_payload()))
    }

    fn on_error_step(&self, route: RouteRef<'a>, failed: Failed) -> Option<Step<'a>> {
        let plugin = route.route.on_error.as_ref()?;
        // What the handler posts about a loop is past the limit too, and must not set the handler off again.
        let is_past_limit = self.job.event.hops() > route.manifest().max_hops;
        (!is_past_limit).then(|| Step::OnError { route, plugin, failed: Box::new(failed) })
    }

    /// Calls `on_error` handlers: each once, and to no effect on the event.
    pub async fn tell_on_error(&self, steps: Vec<Step<'_>>, run_step: &impl RunStep) {
        for step in steps {
            let path = step.route().map_or("", |route| &route.route.path);
            if let Err(failure) = Box::pin(run_step(step)).await {
                repeats::warn(&format!("`on_error` of route `{path}` failed too"), failure.reason);
            }
        }
    }

    /// The job is a delayed output of `route`. If that cannot be published for now, it comes again later.
    pub(super) async fn publish_delayed(&self, route: &str, run_step: &impl RunStep) -> Ending<'a> {
        let Err(failure) = run_step(Step::Delayed).await else { return Ending::default() };
        if matches!(failure.retry, Retry::AfterMs(_)) {
            let due_ms = look_again_at(self.job.due_ms(), self.engine.clock.now_ms());
            return Ending { remainder: Remainder::NotBefore(due_ms), ..Ending::default() };
        }
        let failed = Failed {
            route: route.to_owned(),
            consumer: String::new(),
            step: String::new(),
            attempts: 1,
            failure: *failure,
        };
        self.give_up(vec![DeadLetter { route: None, task: self.job.progress.task.clone(), failures: vec![failed] }])
    }
}

/// A requester learns a handler's own reason. Of anything else it learns only the kind: the rest is the operator's.
fn service_error(subject: &str, failure: &Failure, max_payload: usize) -> Post {
    let (text, code) = match (failure.kind, failure.retry) {
        (Kind::Failed | Kind::Unreadable, Retry::Never) => (failure.reason.clone(), "400"),
        (Kind::Failed, Retry::AfterMs(_)) => (failure.reason.clone(), "503"),
        (Kind::Failed, Retry::Backoff) => (failure.reason.clone(), "500"),
        (kind, _) => (kind.to_string(), "500"),
    };
    let text = header::as_value(&text, MAX_TOLD_BYTES.min(max_payload / 2));
    let headers = vec![Header::new(header::SERVICE_ERROR, text), Header::new(header::SERVICE_ERROR_CODE, code)];
    Post { subject: subject.to_owned(), headers, payload: Default::default() }
}
