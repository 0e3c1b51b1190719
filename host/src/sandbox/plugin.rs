//! A module under its settings, ready to be called: picks an instance and a thread for each call.

use std::{
    cell::Cell,
    fmt::Display,
    future::pending,
    pin::pin,
    sync::Arc,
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
    Call, Cost, LoadError, Module, Sandbox, Verdict,
    budget::{IdlePool, Share},
    console::MAX_MESSAGE_BYTES,
    gate::{self, Queued},
    http::MOST_LARGE_BODIES,
    instance::{Instance, Ran},
    pace::Pace,
    quota::Quota,
};
use crate::{
    clock::Clock,
    observe::{panics, repeats, stats::PluginStats},
};

thread_local! {
    /// A call is boxed so that it can move to a worker. One that did not leaves its box, still in the cache, for the next.
    static SPARE: Cell<Option<ReusableBoxFuture<'static, (Ran, usize)>>> = const { Cell::new(None) };
}

/// All that a plugin's instances need to know of it.
pub struct Profile {
    pub spec: PluginSpec,
    pub secrets: Secrets,
    pub stats: Arc<PluginStats>,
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
        stats: Arc<PluginStats>,
    ) -> Result<Arc<Self>, LoadError> {
        if module.initial_memory > spec.memory as u64 {
            return Err(LoadError::StartsTooLarge(bytesize::ByteSize(module.initial_memory)));
        }
        let (clock, log_topic) = (sandbox.clock.clone(), format!("log lines of plugin `{}`", spec.name));
        let profile = Arc::new(Profile {
            spec: spec.clone(),
            secrets: secrets.clone(),
            stats,
            clock,
            log_topic,
            large_bodies: Semaphore::new(MOST_LARGE_BODIES),
            connections: sandbox.connections.quota(),
        });
        let idle = sandbox.budget.idle_pool(module.slots);
        Ok(Arc::new(Self { module, profile, idle, pace: Pace::default(), sandbox: sandbox.clone() }))
    }

    /// A cheap call is made on the spot. One that is known to be dear, or turns out to be, moves to a worker.
    pub async fn call(self: &Arc<Self>, call: Arc<Call>) -> (Verdict, Cost) {
        let gate = &call.caller.gate;
        // Nothing else begins while a call runs on the spot, so it takes a free slot only if it has to leave.
        let slot = if gate.has_slot() { None } else { Some(gate.slot().await) };
        let mut work = SPARE.take().unwrap_or_else(|| ReusableBoxFuture::new(pending()));
        work.set(self.clone().run_contained(call.clone()));
        let mut busy = Duration::ZERO;
        let inline = self.pace.is_cheap(gate.is_pressed()) && !gate.has_backlog();
        let begun = if inline { gate::run_slice(work.get_pin(), Waker::noop(), &mut busy) } else { Poll::Pending };
        gate.note_computed_on_the_spot(busy);
        let ((ran, size), elapsed) = match begun {
            Poll::Ready(result) => {
                SPARE.set(Some(work));
                (result, busy)
            }
            Poll::Pending => {
                let _slot = match slot {
                    Some(slot) => slot,
                    None => gate.slot().await,
                };
                let (moved, queued, call) =
                    (Instant::now(), Queued::new(&call.caller, self.pace.expected_ns()), call.clone());
                let task = self.sandbox.workers.spawn(async move { queued.take_turns(work, &call.stopwatch).await });
                let (result, computed) =
                    AbortOnDropHandle::new(task).await.unwrap_or_else(|error| (self.crashed(&error), busy));
                let elapsed = busy + moved.elapsed();
                busy += computed;
                (result, elapsed)
            }
        };
        self.pace.note(busy, size, inline);
        self.profile.stats.calls.add(1);
        self.profile.stats.fuel.add(ran.fuel);
        (ran.verdict, Cost { fuel: ran.fuel, elapsed })
    }

    /// A guest may be able to make a host function panic. That fails its call, and its instance is dropped.
    async fn run_contained(self: Arc<Self>, call: Arc<Call>) -> (Ran, usize) {
        panics::contain_polls(pin!(self.run(&call))).await.unwrap_or_else(|panic| self.crashed(&panic))
    }

    /// Returns what happened, and how large the instance had become.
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
            let (size, budget) = (instance.size(), &self.sandbox.budget);
            if ran.intact && self.profile.spec.isolation == Isolation::Shared && instance.may_stay() {
                self.idle.put(instance);
                budget.announce_relief();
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
