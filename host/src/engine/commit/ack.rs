//! The only place where a delivery is acknowledged.

use std::time::Duration;

use sandpost_core::lanes::Ran;

use crate::{
    backoff::Backoff,
    clock::Clock,
    engine::{
        Assignment, Engine,
        keys::{Hold, KeyLock},
        ports::{Ack, Arrival, Broker, Delivery, Unconfirmed},
    },
    observe::hindrances::Hindrance,
};

/// Shows an adapter that the ack which it is asked to send comes from here.
#[derive(Clone, Copy)]
pub struct Committed(());

/// How a delivery is to be settled, once the broker has all that came of its job.
#[derive(Clone, Copy)]
pub struct Settlement(Fate);

#[derive(Clone, Copy)]
enum Fate {
    Finished,
    /// A record stands in the job's place, and is due at this steady time.
    Retried(Duration),
    /// Nothing was done, and the job itself is to come again at this wall time.
    Untouched(u64),
}

impl Settlement {
    pub(super) fn finished() -> Self {
        Self(Fate::Finished)
    }

    pub(super) fn retried_at(due: Duration) -> Self {
        Self(Fate::Retried(due))
    }

    pub(super) fn untouched_until(due_ms: u64) -> Self {
        Self(Fate::Untouched(due_ms))
    }

    /// Acks, or naks a job that nothing could be done with.
    pub(in crate::engine) fn ack_or_nak<B: Broker>(
        self,
        engine: &Engine<B>,
        assignment: &Assignment,
        delivery: Delivery<B::Ack>,
        key: Option<KeyLock<'_, B::Ack>>,
    ) -> impl Future<Output = ()> {
        count_handled(engine, assignment, &delivery);
        let Delivery { ack, charge, .. } = delivery;
        async move {
            match (key, self.0) {
                (None, Fate::Untouched(due_ms)) => ack.nak(due_ms),
                (None, _) => ack.ack(Committed(())).await,
                (Some(key), fate) => ack_in_order(engine, assignment, ack, key, fate).await,
            }
            // The charge outlives the ack, so that a source with an empty window has nothing in flight.
            drop(charge);
        }
    }
}

/// A key's acks reach the broker in order: each is sent once the one before it has been confirmed. So the events that
/// are delivered again after any fault are always the key's latest, and an old one never runs alone.
async fn ack_in_order<B: Broker>(
    engine: &Engine<B>,
    assignment: &Assignment,
    mut ack: B::Ack,
    key: KeyLock<'_, B::Ack>,
    fate: Fate,
) {
    let waits_until = |due: Duration| Ran::WaitsUntil(due.as_micros().div_ceil(1_000) as u64);
    let ran = match (fate, key.hold()) {
        // It stays where it is, in front of its key's other parked events.
        (Fate::Untouched(due_ms), Hold::Resuming) => return key.release(waits_until(engine.clock.steady_at(due_ms))),
        (Fate::Untouched(due_ms), _) => {
            ack.nak(due_ms);
            return key.release(Ran::Done);
        }
        (Fate::Retried(due), _) => waits_until(due),
        (Fate::Finished, _) => Ran::Done,
    };
    key.release_and_ack(ran, async || confirm(&mut ack, &engine.clock, assignment.consumer()).await).await;
}

/// Sends the ack until the broker confirms it. Returns false if it never will.
pub(super) async fn confirm(ack: &mut impl Ack, clock: &Clock, consumer: Option<&str>) -> bool {
    let mut backoff = Backoff::default();
    let mut hindrance = Hindrance::default();
    loop {
        match ack.ack_confirmed(Committed(())).await {
            Ok(()) => return true,
            Err(Unconfirmed::ForGood) => return false,
            Err(Unconfirmed::ForNow(why)) => hindrance.set(consumer, why),
        }
        Box::pin(clock.sleep(backoff.next_pause())).await;
    }
}

/// Counts an event that has had its first outcome.
fn count_handled<B: Broker>(engine: &Engine<B>, assignment: &Assignment, delivery: &Delivery<B::Ack>) {
    let Some(route) = assignment.route() else { return };
    let stats = route.stats();
    match delivery.arrival {
        Arrival::Record => {}
        Arrival::Core(_) => stats.handled.add(1),
        Arrival::Stream => {
            let stored = Duration::from_millis(delivery.job.event.timestamp_ms);
            stats.handled.add(1);
            stats.ages.observe(engine.clock.since_epoch().saturating_sub(stored));
        }
    }
}
