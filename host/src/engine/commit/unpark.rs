//! Turns the parked events of a route that is no longer ordered into ordinary retries.

use sandpost_core::names::Queue;

use super::{ack::confirm, write_record};
use crate::engine::{
    Engine,
    ports::{Broker, Parked},
};

/// The caller must hold the route's lease. Fails with why the store cannot be read.
pub async fn unpark<B: Broker>(engine: &Engine<B>, consumer: &str, key: &str) -> Result<(), String> {
    while let Some(Parked { job, sequence, mut ack }) = engine.broker.first_parked(consumer, key).await? {
        if let Some(job) = job {
            write_record(&engine.broker, &job.moved_from(sequence).into(), Queue::Retry { consumer }).await;
        }
        confirm(&mut ack, &engine.clock, Some(consumer)).await;
    }
    Ok(())
}
