//! Code that wraps a handler's call.

use crate::{Event, Message, Outcome, Result};

/// Wraps handler calls: `enter` runs outermost first, `leave` innermost first. Write either or both, and put
/// [`#[interceptor]`](macro@crate::interceptor) on the `impl`.
///
/// `leave` may run in another instance than `enter` did, so neither has a `self`. Carry state from one to the other in
/// `Sandpost-Local-*` headers, which no publisher can forge.
pub trait Interceptor {
    /// Passes the event on, changed or not, or stops it. A failure stops it too.
    fn enter(event: Event) -> Result<Verdict> {
        Ok(Verdict::Proceed(event))
    }

    /// Passes the outcome on, changes it or recovers from it. `event` is what `enter` passed on.
    fn leave(event: Event, outcome: Outcome) -> Outcome {
        drop(event);
        outcome
    }
}

/// What an interceptor decides on the way in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Go on with this event. The host keeps the original id and attempt.
    Proceed(Event),
    /// Succeed with these messages. Skips the handler, the inner interceptors, this one's `leave` and any later steps.
    Done(Vec<Message>),
}
