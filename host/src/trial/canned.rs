//! Canned answers in place of a plugin.

use std::future::ready;

use futures_util::{FutureExt, future::LocalBoxFuture};
use sandpost_core::outcome::Outcome;

use crate::{
    engine::StandIn,
    sandbox::{Call, Entry, Verdict},
};

pub enum Canned {
    /// As an interceptor it changes nothing, and as a handler it posts nothing.
    Passes,
    /// As an interceptor it stops the event with this.
    Ends(Outcome),
}

impl StandIn for Canned {
    fn answer(&self, call: Call) -> LocalBoxFuture<'_, Verdict> {
        let verdict = match (self, call.entry) {
            (_, Entry::Leave(outcome)) => Verdict::Ended(outcome),
            (Self::Passes, Entry::Enter) => Verdict::Proceed(call.event),
            (Self::Passes, Entry::Handle) => Verdict::Ended(Ok(Vec::new())),
            (Self::Ends(outcome), _) => Verdict::Ended(outcome.clone()),
        };
        ready(verdict).boxed_local()
    }
}
