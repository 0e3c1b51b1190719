//! A consumer's deliveries as a stream, fetched only as fast as they are used.

use std::{
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
};

use futures_util::{Stream, StreamExt};
use local_channel::mpsc;
use sandpost_core::{
    event::{Event, Post},
    job::Job,
};
use tokio::sync::Notify;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    Nats, Placement,
    ledger::{Ledger, Receipt},
    puller::Puller,
};

/// What a consumer delivers, and so how it must be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Events,
    /// Events, in stream order with none missing. Only the holder of the route's lease may read so.
    EventsInOrder,
    Records,
}

pub struct Delivery {
    pub(super) message: Post,
    /// Why the client could not parse it, if it had to be fetched another way.
    pub(super) fault: Option<&'static str>,
    pub(super) receipt: Receipt,
}

impl Delivery {
    /// Returns the event as a job, and why it must fail unread, if it must.
    pub fn into_job(self, stream: &str) -> (Job, Option<&'static str>, Receipt) {
        let stamp = self.receipt.stamp;
        let event = Event::stored(self.message, stream, stamp.sequence, stamp.timestamp_ns);
        (Job::fresh(event), self.fault, self.receipt)
    }
}

/// Its reader must poll it again after settling or batching a delivery, which wakes nobody.
///
/// It ends as soon as `stop` is cancelled. [`Feed::close`] must follow, once what was taken has been settled.
pub struct Feed {
    nats: Nats,
    ledger: Rc<Ledger>,
    /// None once it has ended. Each delivery that is dropped with it goes back to the server.
    deliveries: Option<mpsc::Receiver<Delivery>>,
    stopped: Pin<Box<tokio_util::sync::WaitForCancellationFutureOwned>>,
    stop: CancellationToken,
    placement: Placement,
    puller: AbortOnDropHandle<()>,
    _tender: AbortOnDropHandle<()>,
}

impl Feed {
    /// `trouble` is told when the consumer seems to be gone. The feed keeps trying all the same.
    pub async fn open(
        nats: &Nats,
        placement: &Placement,
        reading: Reading,
        stop: &CancellationToken,
        trouble: Rc<Notify>,
    ) -> Self {
        let (ledger, (sender, deliveries), stop) =
            (Ledger::new(nats.clone(), reading), mpsc::channel(), stop.child_token());
        let puller = Puller::new(nats, placement, reading, ledger.clone(), sender, trouble).await;
        let tended = ledger.clone();
        let ack_wait = placement.consumer.config.shortest_ack_wait();
        Self {
            nats: nats.clone(),
            ledger,
            deliveries: Some(deliveries),
            stopped: Box::pin(stop.clone().cancelled_owned()),
            placement: placement.clone(),
            puller: crate::own_task(puller.run(stop.clone())),
            _tender: crate::own_task(async move { tended.tend(ack_wait).await }),
            stop,
        }
    }

    /// Hands back whatever was not settled, and waits until the server has dealt with every acknowledgement.
    pub async fn close(mut self) {
        self.stop.cancel();
        self.deliveries = None;
        // It only fails if it was aborted, and then there is nothing to wait for.
        let _ = (&mut self.puller).await;
        self.ledger.hand_back().await;
        if self.nats.link.is_connected() {
            // What is not confirmed is delivered again.
            let _ = self.nats.confirm_acknowledgements(&self.placement.consumer).await;
        }
    }
}

impl Stream for Feed {
    type Item = Delivery;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Delivery>> {
        let is_kept_back = self.ledger.has_begun_enough();
        let will_wait = is_kept_back || self.ledger.untaken.get() == 0;
        if self.stop.is_cancelled() || (will_wait && self.stopped.as_mut().poll(cx).is_ready()) {
            self.deliveries = None;
        }
        let Some(deliveries) = &mut self.deliveries else { return Poll::Ready(None) };
        if is_kept_back {
            return Poll::Pending;
        }
        let delivery = ready!(deliveries.poll_next_unpin(cx));
        self.ledger.untaken.update(|untaken| untaken.saturating_sub(1));
        self.ledger.changed.notify_one();
        Poll::Ready(delivery)
    }
}
