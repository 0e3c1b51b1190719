//! Joins an author's handler or interceptor to the module's exports.

use std::panic::{self, PanicHookInfo};
use std::sync::Once;

use self::wire::{Outcome as WireOutcome, Verdict as WireVerdict};
use crate::bindings::api::types::{Failure as WireFailure, Retry as WireRetry};
pub use crate::bindings::{handler_world, interceptor_world};
use crate::clock::whole_millis;
use crate::{Event, Failure, Interceptor, Message, Outcome, Retry, Verdict, host};
pub use handler_world::exports::sandpost::plugin::handler::Guest as HandlerExport;
pub use interceptor_world::exports::sandpost::plugin::interceptor as wire;

/// The outcome of a handler as the WIT has it.
pub type Handled = Result<Vec<Message>, WireFailure>;

#[doc(hidden)]
#[macro_export]
macro_rules! __export_handler {
    ($run:ident) => {
        const _: () = {
            struct SandpostExport;
            impl $crate::__private::HandlerExport for SandpostExport {
                fn handle(event: $crate::Event) -> $crate::__private::Handled {
                    $crate::__private::handle(event, $run)
                }
            }
            $crate::__private::handler_world::export_handler!(SandpostExport);
        };
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __export_interceptor {
    ($ty:ty) => {
        const _: () = {
            type SandpostExport = $crate::__private::InterceptorExport<$ty>;
            $crate::__private::interceptor_world::export_interceptor!(SandpostExport);
        };
    };
}

/// Runs a handler for the host.
pub fn handle(event: Event, run: impl FnOnce(Event) -> Outcome) -> Handled {
    explain_panics();
    run(event).map_err(lower_failure)
}

/// Runs the interceptor `T` for the host.
pub struct InterceptorExport<T>(T);

impl<T: Interceptor> wire::Guest for InterceptorExport<T> {
    fn enter(event: Event) -> WireVerdict {
        explain_panics();
        match T::enter(event) {
            Ok(Verdict::Proceed(event)) => WireVerdict::Proceed(event),
            Ok(Verdict::Done(messages)) => WireVerdict::Stop(WireOutcome::Done(messages)),
            Err(failure) => WireVerdict::Stop(WireOutcome::Failed(lower_failure(failure))),
        }
    }

    fn leave(event: Event, outcome: WireOutcome) -> WireOutcome {
        explain_panics();
        let outcome = match outcome {
            WireOutcome::Done(messages) => Ok(messages),
            WireOutcome::Failed(failure) => Err(lift_failure(failure)),
        };
        match T::leave(event, outcome) {
            Ok(messages) => WireOutcome::Done(messages),
            Err(failure) => WireOutcome::Failed(lower_failure(failure)),
        }
    }
}

fn lower_failure(Failure { reason, retry }: Failure) -> WireFailure {
    let retry = match retry {
        Retry::Backoff => WireRetry::Backoff,
        Retry::After(delay) => WireRetry::AfterMs(whole_millis(delay)),
        Retry::Never => WireRetry::Never,
    };
    WireFailure { reason, retry }
}

fn lift_failure(WireFailure { reason, retry }: WireFailure) -> Failure {
    let retry = match retry {
        WireRetry::Backoff => Retry::Backoff,
        WireRetry::AfterMs(millis) => Retry::After(std::time::Duration::from_millis(millis)),
        WireRetry::Never => Retry::Never,
    };
    Failure { reason, retry }
}

/// Without this, a panic reaches the host as a bare `unreachable`.
#[inline]
fn explain_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| panic::set_hook(Box::new(explain)));
}

fn explain(panic: &PanicHookInfo<'_>) {
    let place = panic.location().map(|place| format!(" at {place}")).unwrap_or_default();
    let message = panic.payload_as_str().unwrap_or("no message");
    host::log::explain_trap(&format!("panicked{place}: {message}"));
}
