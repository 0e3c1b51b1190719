//! The source of a durable route's new events.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_util::{FutureExt, Stream, StreamExt, future::LocalBoxFuture};
use sandpost_core::{event::Event, job::Job};

use super::consumer::{Content, Messages, Pulled, Reading};
use crate::{
    adapters::nats::{Nats, NatsAck},
    engine::{
        Order,
        ports::{Arrival, Delivery, Flaw, Source},
    },
};

pub struct EventSource {
    messages: Messages,
    stream: String,
}

impl EventSource {
    pub async fn open(nats: &Nats, reading: Reading<'_>, order: Order) -> Self {
        let stream = reading.consumer.stream().to_owned();
        let content = if order == Order::OfStream { Content::EventsInOrder } else { Content::Events };
        Self { messages: Messages::open(nats, reading, content).await, stream }
    }
}

impl Stream for EventSource {
    type Item = Delivery<NatsAck>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let pulled = ready!(self.messages.poll_next_unpin(cx));
        Poll::Ready(pulled.map(|Pulled { message, fault, charge, ack }| Delivery {
            job: Job::fresh(Event::stored(message, &self.stream, ack.stamp.sequence, ack.stamp.timestamp_ns)),
            arrival: Arrival::Stream,
            flaw: fault.map(|why| Box::new(Flaw::Unreadable(why.to_owned()))),
            charge,
            ack: NatsAck::Consumer(ack),
        }))
    }
}

impl Source<NatsAck> for EventSource {
    fn close(self: Box<Self>) -> LocalBoxFuture<'static, ()> {
        self.messages.close().boxed_local()
    }
}
