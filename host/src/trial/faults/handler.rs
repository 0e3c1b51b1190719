//! Stands in for a step's plugin: follows each event's script, and notes every call in the journal.

use std::{rc::Rc, time::Duration};

use futures_util::{FutureExt, future::LocalBoxFuture};
use sandpost_core::outcome::{Destination, Failure, Kind, Message, Outcome};

use super::workload::{Output, Workload, event_number};
use crate::{
    adapters::memory::faults::{Entry, HostId, Server},
    engine::StandIn,
    sandbox::{Call, Verdict},
};

const LONGEST_CALL_MS: u64 = 25;

pub struct Handler {
    pub step: &'static str,
    pub host: HostId,
    pub server: Rc<Server>,
    pub workload: Rc<Workload>,
}

/// Notes a call's end when it is dropped, since the engine may drop the call.
struct Running<'a> {
    handler: &'a Handler,
    subject: &'a str,
}

impl Handler {
    async fn handle(&self, call: Call) -> Outcome {
        let Self { step, host, .. } = *self;
        let subject = &call.event.subject;
        self.server.journal.note(Entry::Called { host, subject: subject.clone(), step, attempt: call.attempt });
        let _running = Running { handler: self, subject };
        // A call that never waits takes another way through the dispatcher.
        if fastrand::bool() {
            self.server.clock.sleep(Duration::from_millis(fastrand::u64(..=LONGEST_CALL_MS))).await;
        }
        let event = event_number(subject);
        let script = self.workload.events[event].step(step);
        let (retry, failing_attempts) = script.failing;
        if call.attempt <= failing_attempts {
            return Err(Box::new(Failure { retry, ..*Failure::new(Kind::Failed, "its script says so") }));
        }
        Ok(script.outputs(event).map(message).collect())
    }
}

fn message(Output { subject, delay_ms }: Output) -> Message {
    Message { to: Destination::Subject(subject), headers: Vec::new(), payload: Vec::new(), delay_ms: Some(delay_ms) }
}

impl StandIn for Handler {
    fn answer(&self, call: Call) -> LocalBoxFuture<'_, Verdict> {
        self.handle(call).map(Verdict::Ended).boxed_local()
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let Handler { step, host, ref server, .. } = *self.handler;
        server.journal.note(Entry::CallEnded { host, subject: self.subject.to_owned(), step });
    }
}
