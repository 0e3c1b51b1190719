//! What happens when an event fails: the log, the failed queue, `on_error`, and the answer to a request.

use std::sync::Arc;

use sandpost_core::{
    event::{Event, Post},
    header::{self, Header},
    job::{Failed, Job, Task},
    names::Queue,
    outcome::{Failure, Kind, Outcome, Retry},
    record::Record,
    route::{PluginRef, Route},
    steps::{Branch, Walk},
};

use super::{
    Arrival, Moment, Pipeline, Run, Settled,
    intercept::Occasion,
    plan::{hand_back_until, look_again_at},
};
use crate::{
    broker::{Assurance, Broker, Refusal},
    observe::repeats,
    sandbox::Entry,
};

const MAX_TOLD_BYTES: usize = 2048;

/// Part of a job that has failed for good.
pub struct Doomed<'a> {
    /// None if the manifest no longer has it.
    route: Option<&'a Route>,
    /// What `failed retry` would do.
    task: Task,
    /// One for each step that failed. The entry names the first.
    failures: Vec<Failed>,
}

impl<'a, B: Broker> Run<'a, B> {
    /// Fails an event that cannot even be matched.
    pub async fn refuse(&self, why: String) -> Settled {
        self.give_up(vec![self.doom_event(&self.subscription.route, *Failure::new(Kind::Unreadable, why), &[])]).await;
        Settled::Done
    }

    pub(super) fn stall(&self, walk: &mut Walk<'_>, route: &Route, index: usize, failure: Box<Failure>) {
        if let Some(wait_ms) =
            walk.fail(index, failure.clone(), self.pipeline.clock.now_ms(), &mut fastrand::Rng::new())
        {
            self.stats(route).retried.add(1);
            self.pipeline
                .announce(&self.job.event, Moment::Retrying { route: &route.path, failure: &failure, wait_ms });
        }
    }

    /// Names the step as the cause of a failure that the host found in its outputs.
    pub(super) fn blame(&self, mut failure: Box<Failure>, step: &PluginRef) -> Box<Failure> {
        failure.reason = self.snapshot.manifest.secrets.redact(&failure.reason).into_owned();
        failure.plugin.clone_from(&step.name);
        failure.module = self.snapshot.plugins[step.index].iter().map(|plugin| plugin.module.hash.as_str()).collect();
        failure
    }

    pub(super) fn doom(&self, route: Option<&'a Route>, path: &str, mut failure: Failure, task: Task) -> Doomed<'a> {
        failure.reason = self.snapshot.manifest.secrets.redact(&failure.reason).into_owned();
        let consumer = self.subscription.consumer.clone();
        Doomed {
            route,
            task,
            failures: vec![Failed { route: path.to_owned(), consumer, step: String::new(), attempts: 0, failure }],
        }
    }

    pub(super) fn doom_event(&self, route: &'a Route, failure: Failure, had_it: &[String]) -> Doomed<'a> {
        self.doom(Some(route), &route.path, failure, Task::Route { except: had_it.to_vec() })
    }

    pub(super) fn doom_unknown(&self, branch: &Branch) -> Doomed<'a> {
        unknown(branch, &self.subscription.consumer)
    }

    pub(super) fn doom_branch(&self, route: &'a Route, mut branch: Branch) -> Doomed<'a> {
        let failed = |(step, attempts, failure)| Failed {
            route: route.path.clone(),
            consumer: self.subscription.consumer.clone(),
            step,
            attempts,
            failure,
        };
        let failures = branch.take_failures().into_iter().map(failed).collect();
        Doomed { route: Some(route), task: Task::Resume { branches: vec![branch] }, failures }
    }

    pub(super) async fn give_up(&self, doomed: Vec<Doomed<'a>>) {
        let requester = match (self.arrival, doomed.first().and_then(|first| first.route)) {
            (Arrival::Core { reply_to }, Some(route)) if self.subscription.replies => {
                reply_to.filter(|subject| route.may_reply_to(subject))
            }
            _ => None,
        };
        if let (Some(requester), Some(first)) = (requester, doomed.first()) {
            self.answer(service_error(requester, &first.failures[0].failure, self.pipeline.broker.max_payload())).await;
        }
        for doomed in doomed {
            let stats = self.stats(doomed.route.unwrap_or(&self.subscription.route));
            *stats.failed.lock().entry(doomed.failures[0].failure.kind).or_default() += 1;
            doomed.failures.iter().for_each(|failed| self.pipeline.announce(&self.job.event, Moment::Failed(failed)));
            if requester.is_none() {
                self.pipeline.keep(self.job.with_task(doomed.task), doomed.failures[0].clone(), self.assurance()).await;
            }
            if let Some((route, handler)) = doomed.route.and_then(|route| Some((route, route.on_error.as_ref()?))) {
                for failed in &doomed.failures {
                    self.tell(route, handler, failed).await;
                }
            }
        }
    }

    pub(super) async fn answer(&self, reply: Post) {
        let consumer = Some(self.subscription.consumer.as_str());
        if let Err(Refusal::Final(why)) = self.pipeline.broker.post(vec![reply], Assurance::Once, consumer).await {
            repeats::warn("cannot send a reply", why);
        }
    }

    /// Calls the route's `on_error` handler: once, with no interceptors, and to no effect on the event.
    async fn tell(&self, route: &'a Route, handler: &PluginRef, failed: &Failed) {
        let mut event = Event::clone(&self.job.event);
        // What it posts about a loop is past the limit too, and must not set it off again.
        if event.hops() > self.snapshot.manifest.max_hops {
            return;
        }
        let told = failed.headers(&event, MAX_TOLD_BYTES);
        event.headers.retain(|header| !told.iter().any(|ours| ours.name.eq_ignore_ascii_case(&header.name)));
        event.headers.extend(told);
        header::sort(&mut event.headers);
        let span = self.pipeline.tracer.begin(self.subscription, &event, &route.path, &handler.name, 1);
        let event = Arc::new(event);
        let outcome: Outcome = self
            .call(Occasion { route, attempt: 1, trace: &span.headers }, handler, Entry::Handle, &event)
            .await
            .into();
        let step = format!("on_error/{}/{}", failed.step, self.job.progress.generation);
        let posted = match self.check(route, handler, &step, &event, outcome, span) {
            Ok(called) => self.post_step(called, handler).await,
            Err(failure) => Err(failure),
        };
        if let Err(failure) = posted {
            repeats::warn(&format!("`on_error` of route `{}` failed too", route.path), failure.reason);
        }
    }
}

impl<B: Broker> Pipeline<B> {
    /// Posts a delayed message that has come due. All routes share their queue, so none may wait in it for its stream.
    pub async fn post_delayed(&self, job: &Job, route: &str) -> Settled {
        match self.broker.post(vec![job.event.to_post()], Assurance::OrLater, None).await {
            Ok(()) => {}
            Err(Refusal::NotNow) => return Settled::NotBefore(look_again_at(job.due_ms(), self.clock.now_ms())),
            Err(Refusal::Final(why)) => {
                let [consumer, step] = Default::default();
                let failed = Failed {
                    route: route.to_owned(),
                    consumer,
                    step,
                    attempts: 1,
                    failure: *Failure::new(Kind::Output, why),
                };
                self.announce(&job.event, Moment::Failed(&failed));
                self.keep(job.clone(), failed, Assurance::Confirmed).await;
            }
        }
        Settled::Done
    }

    /// Deals with a record of a top-level route that has been gone from this host's manifest since `since_ms`.
    pub async fn orphaned(&self, job: &Job, consumer: &str, since_ms: u64) -> Settled {
        if let Some(later_ms) = hand_back_until(job.due_ms(), since_ms, self.clock.now_ms()) {
            return Settled::NotBefore(later_ms);
        }
        let doomed = match &job.progress.task {
            Task::Resume { branches } => branches.iter().map(|branch| unknown(branch, consumer)).collect(),
            task => vec![Doomed {
                task: task.clone(),
                ..unknown(&Branch { route: consumer.into(), ..Branch::default() }, consumer)
            }],
        };
        for Doomed { task, mut failures, .. } in doomed {
            self.announce(&job.event, Moment::Failed(&failures[0]));
            self.keep(job.with_task(task), failures.swap_remove(0), Assurance::Confirmed).await;
        }
        Settled::Done
    }

    async fn keep(&self, job: Job, failed: Failed, assurance: Assurance) {
        let route = failed.route.clone();
        let stored =
            self.broker.store(&Record { job, failed: Some(failed) }, Queue::Failed { route: &route }, assurance).await;
        if let Err(refusal) = stored {
            repeats::warn("cannot keep the failed events of a core route", Box::<Failure>::from(refusal).reason);
        }
    }
}

fn unknown(branch: &Branch, consumer: &str) -> Doomed<'static> {
    let (step, attempts) =
        branch.stalled.first().map(|stalled| (stalled.step.clone(), stalled.calls)).unwrap_or_default();
    let at = if step.is_empty() { String::new() } else { format!(" with a step `{step}`") };
    let why = format!("the manifest no longer has a route `{}`{at}; restore it, then retry the event", branch.route);
    let failed = Failed {
        route: branch.route.clone(),
        consumer: consumer.to_owned(),
        step,
        attempts,
        failure: *Failure::new(Kind::Unreadable, why),
    };
    Doomed { route: None, task: Task::Resume { branches: vec![branch.clone()] }, failures: vec![failed] }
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
