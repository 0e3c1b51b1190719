//! A pull consumer's messages as a stream, fetched only as fast as they are finished.

use std::{
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
};

use futures_util::{FutureExt, Stream, StreamExt};
use local_channel::mpsc;
use sandpost_core::event::Post;
use tokio::sync::Notify;
use tokio_util::{
    sync::{CancellationToken, WaitForCancellationFutureOwned},
    task::AbortOnDropHandle,
};

use super::{
    in_flight::{AckHandle, InFlight},
    puller::Puller,
};
use crate::{
    adapters::nats::{Nats, admin::RouteConsumer, client::info::ConsumerInfo},
    engine::admission::{Charge, Window},
    task::spawn_owned,
};

/// What to read, and for how long.
pub struct Reading<'a> {
    pub consumer: &'a RouteConsumer,
    pub window: Rc<Window>,
    /// The source ends as soon as this is cancelled.
    pub stop: &'a CancellationToken,
    /// Is notified when the consumer seems to be gone. The source keeps trying all the same.
    pub trouble: Rc<Notify>,
}

/// What a consumer delivers, and so how it must be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Events,
    /// In the stream's order, with none missing.
    EventsInOrder,
    Records,
}

pub struct Pulled {
    pub message: Post,
    /// Why the client could not parse it, if it had to be fetched another way.
    pub fault: Option<&'static str>,
    pub charge: Charge,
    pub ack: AckHandle,
}

pub struct Messages {
    in_flight: Rc<InFlight>,
    /// None once it has ended. Each message that is dropped with it is nak'd.
    messages: Option<mpsc::Receiver<Pulled>>,
    stop: CancellationToken,
    stopped: Pin<Box<WaitForCancellationFutureOwned>>,
    consumer: ConsumerInfo,
    puller: AbortOnDropHandle<()>,
    _keeping_alive: AbortOnDropHandle<()>,
}

impl Messages {
    pub async fn open(nats: &Nats, reading: Reading<'_>, content: Content) -> Self {
        let in_flight = InFlight::new(nats.client.clone());
        let (sender, messages) = mpsc::channel();
        let stop = reading.stop.child_token();
        let consumer = reading.consumer.info.clone();
        let puller = Puller::new(nats, reading, content, in_flight.clone(), sender).await;
        Self {
            _keeping_alive: spawn_owned(in_flight.clone().keep_alive(consumer.config.shortest_ack_wait())),
            puller: spawn_owned(puller.run(stop.clone())),
            stopped: Box::pin(stop.clone().cancelled_owned()),
            messages: Some(messages),
            in_flight,
            stop,
            consumer,
        }
    }

    /// Naks whatever was not settled, and waits until the server has dealt with every ack.
    pub async fn close(mut self) {
        self.stop.cancel();
        self.messages = None;
        // It only fails if it was aborted, and then there is nothing to wait for.
        let _ = (&mut self.puller).await;
        self.in_flight.send_naks().await;
        let connection = &self.in_flight.client.connection;
        if connection.is_connected() {
            // What is not confirmed is delivered again.
            let _ = connection.confirm_acks(&self.consumer).await;
        }
    }
}

impl Stream for Messages {
    type Item = Pulled;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Pulled>> {
        if self.stop.is_cancelled() {
            self.messages = None;
        }
        let Some(messages) = &mut self.messages else { return Poll::Ready(None) };
        let polled = messages.poll_next_unpin(cx);
        if polled.is_pending() && self.stopped.poll_unpin(cx).is_ready() {
            return self.poll_next(cx);
        }
        polled
    }
}
