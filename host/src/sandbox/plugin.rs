//! A module under its settings, ready to be called: picks an instance and a thread for each call.

use std::{
    cell::Cell,
    fmt::Display,
    future::pending,
    pin::pin,
    sync::{Arc, atomic::AtomicU64},
    task::{Poll, Waker},
    time::{Duration, Instant},
};

use sandpost_core::{
    manifest::{Isolation, PluginSpec},
    outcome::{Failure, Kind},
    secrets::Secrets,
};
use tokio::sync::Semaphore;
use tokio_util::{sync::ReusableBoxFuture, task::AbortOnDropHandle};

use super::{
    Call, Counted, LoadError, Module, Sandbox, Verdict,
    budget::{IdlePool, Share},
    guest_log::MAX_MESSAGE_BYTES,
    http::MOST_LARGE_BODIES,
    inline::Pace,
    instance::{Instance, Ran},
    quota::Quota,
    scheduler::Queued,
    slice,
};
use crate::{
    clock::Clock,
    observe::{observer::Cost, panics, repeats},
};

/// A call that can move between threads. It gives what happened, and how large the instance had become.
type Work = ReusableBoxFuture<'static, (Ran, usize)>;

thread_local! {
    /// A call is boxed so that it can move to a worker. One that did not leaves its box, still in the cache, for the next.
    static SPARE: Cell<Option<Work>> = const { Cell::new(None) };
}

/// All that a plugin's instances need to know of it.
pub struct Profile {
    pub spec: PluginSpec,
    pub secrets: Secrets,
    /// The bytes that the instances of all the plugin's versions hold.
    pub memory: Arc<AtomicU64>,
    pub clock: Clock,
    pub log_topic: String,
    pub large_bodies: Semaphore,
    pub connections: Quota,
}

impl Profile {
    /// Logs a fault of the host's own in work for this plugin, and returns it in words that are fit to be stored.
    pub fn report_crash(&self, cause: &impl Display) -> String {
        let reason = self.secrets.excerpt(&cause.to_string(), MAX_MESSAGE_BYTES);
        if repeats::allow(&format!("crashes in calls of plugin `{}`", self.spec.name), repeats::EVENTS) {
            tracing::error!(plugin = %self.spec.name, "{reason}");
        }
        reason
    }
}

pub struct Answer {
    pub verdict: Verdict,
    pub cost: Cost,
    /// Counts what a call on a worker returned, from the moment that it did.
    pub returned: Option<Counted>,
}

pub struct Plugin {
    pub module: Arc<Module>,
    pub profile: Arc<Profile>,
    idle: Arc<IdlePool>,
    pace: Pace,
    sandbox: Arc<Sandbox>,
}

impl Plugin {
    pub fn new(
        sandbox: &Arc<Sandbox>,
        module: Arc<Module>,
        spec: &PluginSpec,
        secrets: &Secrets,
        memory: Arc<AtomicU64>,
    ) -> Result<Arc<Self>, LoadError> {
        if module.initial_memory > spec.memory as u64 {
            return Err(LoadError::StartsTooLarge(bytesize::ByteSize(module.initial_memory)));
        }
        let profile = Arc::new(Profile {
            spec: spec.clone(),
            secrets: secrets.clone(),
            memory,
            clock: sandbox.clock.clone(),
            log_topic: format!("log lines of plugin `{}`", spec.name),
            large_bodies: Semaphore::new(MOST_LARGE_BODIES),
            connections: sandbox.connections.quota(),
        });
        let idle = sandbox.budget.idle_pool(module.slots);
        Ok(Arc::new(Self { module, profile, idle, pace: Pace::default(), sandbox: sandbox.clone() }))
    }

    /// A cheap call is made inline, on the caller's thread. One that is known to be costly, or turns out to be, moves
    /// to a worker.
    pub async fn call(self: &Arc<Self>, call: Arc<Call>) -> Answer {
        let scheduler = &call.context.scheduler;
        let mut work = SPARE.take().unwrap_or_else(|| ReusableBoxFuture::new(pending()));
        work.set(self.clone().run_contained(call.clone()));
        let mut busy = Duration::ZERO;
        let is_inline = self.pace.runs_inline(scheduler);
        let begun = if is_inline { slice::run(work.get_pin(), Waker::noop(), &mut busy) } else { Poll::Pending };
        let mut elapsed = busy;
        let ((ran, size), returned) = match begun {
            Poll::Ready(result) => {
                SPARE.set(Some(work));
                (result, None)
            }
            Poll::Pending => {
                let moved = Instant::now();
                let (result, computed, returned) = self.finish_on_worker(work, call.clone()).await;
                elapsed += moved.elapsed();
                busy += computed;
                (result, returned)
            }
        };
        self.pace.note(scheduler, busy, size, is_inline);
        Answer { verdict: ran.verdict, cost: Cost { fuel: ran.fuel, elapsed }, returned }
    }

    /// Also returns how long the call computed there.
    async fn finish_on_worker(&self, work: Work, call: Arc<Call>) -> ((Ran, usize), Duration, Option<Counted>) {
        let queued = Queued::new(&call.context, self.pace.expected_ns());
        let task = self.sandbox.workers.spawn(async move {
            let mut computed = Duration::ZERO;
            let (result, turn) = queued.take_turns(work, &call, &mut computed).await;
            // Counted before the next call gets the core, so that the next call sees it.
            let returned = call.context.scheduler.unpublished.count(result.0.verdict.returned_bytes());
            drop(turn);
            (result, computed, Some(returned))
        });
        AbortOnDropHandle::new(task).await.unwrap_or_else(|error| (self.crashed(&error), Duration::ZERO, None))
    }

    /// A guest may be able to make a host function panic. That fails its call, and its instance is dropped.
    async fn run_contained(self: Arc<Self>, call: Arc<Call>) -> (Ran, usize) {
        panics::contain_polls(pin!(self.run(&call))).await.unwrap_or_else(|panic| self.crashed(&panic))
    }

    async fn run(&self, call: &Arc<Call>) -> (Ran, usize) {
        let mut warm = self.idle.take();
        loop {
            let mut instance = match warm.take() {
                Some(instance) => instance,
                None => Instance::new(
                    &self.module,
                    self.profile.clone(),
                    Box::pin(Share::open(&self.sandbox.budget, &self.idle, call)).await,
                ),
            };
            let was_warm = instance.is_warm();
            let ran = instance.run(&self.module, call).await;
            // What earlier events left behind is not this one's fault.
            if was_warm && matches!(&ran.verdict, Verdict::Ended(Err(failure)) if failure.kind == Kind::Memory) {
                continue;
            }
            let size = instance.size();
            if ran.intact && self.profile.spec.isolation == Isolation::Shared && instance.may_stay() {
                self.idle.put(instance);
                self.sandbox.budget.announce_relief();
            }
            return (ran, size);
        }
    }

    fn crashed(&self, cause: &impl Display) -> (Ran, usize) {
        let mut failure = Failure::new(Kind::Trap, self.profile.report_crash(cause));
        failure.plugin.clone_from(&self.profile.spec.name);
        (Ran { verdict: Verdict::Ended(Err(failure)), fuel: 0, intact: false }, 0)
    }
}
