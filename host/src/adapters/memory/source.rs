//! The memory broker's deliveries, and how they are settled.

use std::{
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
};

use futures_util::{FutureExt, Stream, StreamExt, future::LocalBoxFuture};
use local_channel::mpsc;

use super::{Scheduled, Storage, storage::ParkedId};
use crate::engine::{
    commit::Committed,
    ports::{Ack, Delivery, Source, Unconfirmed},
};

/// Gives whatever is sent to it.
pub struct MemorySource(pub mpsc::Receiver<Delivery<MemoryAck>>);

pub enum MemoryAck {
    /// A new event, which is kept nowhere else.
    Event,
    /// A record that has been taken out of storage, and goes back on a nak.
    Scheduled(Rc<Storage>, Box<Scheduled>),
    Parked(Rc<Storage>, ParkedId),
}

impl Stream for MemorySource {
    type Item = Delivery<MemoryAck>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

impl Source<MemoryAck> for MemorySource {
    fn close(self: Box<Self>) -> LocalBoxFuture<'static, ()> {
        async {}.boxed_local()
    }
}

impl MemoryAck {
    fn settle(&self) {
        if let Self::Parked(storage, id) = self {
            storage.delete_parked(id);
        }
    }
}

impl Ack for MemoryAck {
    async fn ack(self, _: Committed) {
        self.settle();
    }

    async fn ack_confirmed(&mut self, _: Committed) -> Result<(), Unconfirmed> {
        self.settle();
        Ok(())
    }

    fn nak(self, due_ms: u64) {
        if let Self::Scheduled(storage, scheduled) = self {
            storage.schedule(due_ms, *scheduled);
        }
    }
}
