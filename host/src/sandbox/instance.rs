//! One instance of a plugin: calling it, and saying what went wrong when a call does not return.

use std::{pin::pin, sync::Arc};

use sandpost_core::outcome::{Failure, Kind};
use wasmtime::{
    GcHeapOutOfMemory, Store, Trap, WasmBacktrace,
    component::{ComponentNamedList, Lift, Lower, ResourceTableError, TypedFunc},
};

use super::{
    Call, Entry, Module, Verdict,
    bindings::{self, interceptor},
    budget::Share,
    guest::{Guest, MAX_HANDLES, MAX_LIFTED_BYTES, OutOfMemory},
    guest_log::MAX_MESSAGE_BYTES,
    http_handles::TooMuchHeld,
    module::Exports,
    plugin::Profile,
    slice,
};

pub struct Instance {
    store: Store<Guest>,
    /// None until the first call has instantiated the module, under that call's limits.
    exports: Option<Exports>,
    /// The instance's memory after its first call. Later growth is taken for a leak.
    first_size: usize,
}

pub struct Ran {
    pub verdict: Verdict,
    pub fuel: u64,
    /// False after any trap or timeout, which leave an instance in no state to go on.
    pub intact: bool,
}

impl Instance {
    pub fn new(module: &Module, profile: Arc<Profile>, share: Share) -> Box<Self> {
        let store = Guest::new_store(module, profile, share).expect("the engine meters fuel");
        Box::new(Self { store, exports: None, first_size: 0 })
    }

    pub fn is_warm(&self) -> bool {
        self.exports.is_some()
    }

    pub fn size(&self) -> usize {
        self.store.data().memory
    }

    /// Whether the instance is worth keeping: it has not leaked half of the memory that its first call left free, and
    /// the host's budget has room for it.
    pub fn may_stay(&mut self) -> bool {
        let is_worn = self.size() - self.first_size > (self.store.data().profile.spec.memory - self.first_size) / 2;
        !is_worn && self.store.data_mut().share.end_overdraft()
    }

    pub async fn run(&mut self, module: &Module, call: &Arc<Call>) -> Ran {
        let spec = &self.store.data().profile.spec;
        let fuel = spec.fuel;
        let timeout = spec.timeout;
        let is_first_call = !self.is_warm();
        self.store.data_mut().begin_call(call);
        let result = call.stopwatch.within(slice::began(), timeout, pin!(self.enter(module, call, fuel))).await;
        let intact = matches!(result, Some(Ok(_)));
        let mut verdict = match result {
            Some(Ok(verdict)) => verdict,
            Some(Err(error)) => Verdict::Ended(Err(self.diagnose(&error))),
            None => {
                let reason = format!("did not finish in {}; raise `timeout`", humantime::format_duration(timeout));
                Verdict::Ended(Err(Failure::new(Kind::Timeout, reason)))
            }
        };
        let stderr = self.store.data_mut().end_call();
        if let Verdict::Ended(Err(failure)) = &mut verdict {
            self.annotate(failure, module, stderr);
        }
        if is_first_call {
            self.first_size = self.size();
        }
        Ran { verdict, fuel: fuel - self.store.get_fuel().unwrap_or(0), intact }
    }

    async fn enter(&mut self, module: &Module, call: &Call, fuel: u64) -> wasmtime::Result<Verdict> {
        let store = &mut self.store;
        store.set_fuel(fuel)?;
        let exports = match &mut self.exports {
            Some(exports) => exports,
            none => none.insert(Box::pin(module.instantiate(store)).await?),
        };
        let event = bindings::lend_event(&call.event, call.attempt);
        let lacking = || wasmtime::format_err!("it lacks the function for its role");
        Ok(match &call.entry {
            Entry::Handle => {
                Verdict::Ended(match invoke(exports.handle.ok_or_else(lacking)?, store, (event,)).await?.0 {
                    Ok(messages) => Ok(messages.into_iter().map(bindings::take_message).collect()),
                    Err(failure) => Err(bindings::take_failure(failure)),
                })
            }
            Entry::Enter => match invoke(exports.enter.ok_or_else(lacking)?, store, (event,)).await?.0 {
                interceptor::Verdict::Proceed(event) => {
                    Verdict::Proceed(bindings::take_event(event, &call.event).into())
                }
                interceptor::Verdict::Stop(outcome) => Verdict::Ended(bindings::take_outcome(outcome)),
            },
            Entry::Leave(outcome) => {
                let params = (event, bindings::give_outcome(outcome.clone()));
                Verdict::Ended(bindings::take_outcome(
                    invoke(exports.leave.ok_or_else(lacking)?, store, params).await?.0,
                ))
            }
        })
    }

    fn diagnose(&self, error: &wasmtime::Error) -> Box<Failure> {
        let guest = self.store.data();
        let cause = error.root_cause().to_string();
        let mut failure = if error.is::<OutOfMemory>() || error.is::<TooMuchHeld>() {
            Failure::new(Kind::Memory, cause)
        } else if error.is::<GcHeapOutOfMemory<()>>() || error.downcast_ref() == Some(&Trap::AllocationTooLarge) {
            // When a GC heap may not grow, wasmtime drops the limiter's error and collects instead.
            Failure::new(Kind::Memory, OutOfMemory::past(guest.profile.spec.memory).to_string())
        } else if error.downcast_ref() == Some(&Trap::OutOfFuel) {
            Failure::new(Kind::Fuel, format!("used up its {} fuel; raise `fuel`", guest.profile.spec.fuel))
        } else if matches!(error.downcast_ref(), Some(ResourceTableError::Full)) {
            Failure::new(Kind::Trap, format!("holds more than {MAX_HANDLES} WASI handles"))
        } else if cause.contains("fuel allocated for hostcalls") {
            Failure::new(Kind::Output, format!("passed the host more than {} MiB at once", MAX_LIFTED_BYTES >> 20))
        } else {
            Failure::new(Kind::Trap, guest.trap_reason.clone().unwrap_or(cause))
        };
        failure.backtrace = error.downcast_ref::<WasmBacktrace>().map(ToString::to_string).unwrap_or_default();
        failure
    }

    /// Adds which plugin failed, and redacts and cuts the guest's text so that it can be logged and stored.
    fn annotate(&self, failure: &mut Failure, module: &Module, stderr: String) {
        let profile = &self.store.data().profile;
        failure.reason = profile.secrets.excerpt(&failure.reason, MAX_MESSAGE_BYTES);
        failure.backtrace = profile.secrets.excerpt(&failure.backtrace, MAX_MESSAGE_BYTES);
        failure.plugin = profile.spec.name.clone();
        failure.module = module.hash.clone();
        failure.stderr = stderr;
    }
}

/// Taking the function by value lets its parameters borrow for less than `'static`.
async fn invoke<Params, Results>(
    function: TypedFunc<Params, Results>,
    store: &mut Store<Guest>,
    params: Params,
) -> wasmtime::Result<Results>
where
    Params: ComponentNamedList + Lower,
    Results: ComponentNamedList + Lift + 'static,
{
    function.call_async(store, params).await
}
