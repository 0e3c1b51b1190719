//! What acknowledging means for each kind of delivery.

use super::{source::AckHandle, store::parked::ParkedRecord};
use crate::engine::{
    commit::Committed,
    ports::{Ack, Unconfirmed},
};

pub enum NatsAck {
    /// Core NATS has no acks.
    Core,
    Consumer(AckHandle),
    /// No consumer reads a parked event. It is deleted instead, and stays where it is until then.
    Parked(Box<ParkedRecord>),
}

impl Ack for NatsAck {
    async fn ack(self, _: Committed) {
        match self {
            Self::Core => {}
            Self::Consumer(handle) => handle.ack().await,
            Self::Parked(record) => drop(Box::pin(record.delete()).await),
        }
    }

    async fn ack_confirmed(&mut self, _: Committed) -> Result<(), Unconfirmed> {
        match self {
            Self::Core => Ok(()),
            Self::Consumer(handle) => handle.ack_confirmed().await,
            Self::Parked(record) => Box::pin(record.delete()).await.map_err(Unconfirmed::ForNow),
        }
    }

    fn nak(self, due_ms: u64) {
        if let Self::Consumer(handle) = self {
            handle.nak(due_ms);
        }
    }
}
