//! Pulls from one of the server's consumers, and keeps a source's promises whatever is lost on the way.

use std::{
    collections::VecDeque,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{
    FutureExt, Stream, StreamExt,
    future::LocalBoxFuture,
    stream::{self, LocalBoxStream},
};
use sandpost_core::job::Job;
use tokio_util::sync::CancellationToken;

use super::{
    Bug, Connection, Place,
    ack::{FaultyAck, InFlight},
    consumer::Consumer,
    link::Risks,
};
use crate::engine::{
    DueTimes, Order,
    admission::Window,
    ports::{Ack, Arrival, Delivery, Source},
};

const LARGEST_BATCH: usize = 6;

pub struct FaultySource {
    deliveries: LocalBoxStream<'static, Delivery<FaultyAck>>,
    in_flight: Rc<InFlight>,
}

struct Puller {
    consumer: Rc<Consumer>,
    in_flight: Rc<InFlight>,
    window: Rc<Window>,
    due_times: DueTimes,
    /// In the stream's order only: every unacked message up to this sequence has been passed on.
    passed_on: Option<u64>,
    pulled: VecDeque<Delivery<FaultyAck>>,
}

impl FaultySource {
    /// It ends as soon as `stop` is cancelled.
    pub fn open(
        connection: &Connection,
        place: Place,
        order: Order,
        window: Rc<Window>,
        stop: &CancellationToken,
    ) -> Box<dyn Source<FaultyAck>> {
        let server = &connection.link.server;
        let puller = Puller {
            consumer: server.consumer(place),
            in_flight: connection.in_flight.clone(),
            window,
            due_times: DueTimes::new(&server.clock),
            passed_on: (order == Order::OfStream).then_some(0),
            pulled: VecDeque::new(),
        };
        let deliveries = stream::unfold(puller, async |mut puller| Some((puller.next().await, puller)));
        let deliveries = deliveries.take_until(stop.clone().cancelled_owned()).boxed_local();
        Box::new(Self { deliveries, in_flight: connection.in_flight.clone() })
    }
}

impl Puller {
    async fn next(&mut self) -> Delivery<FaultyAck> {
        loop {
            match self.pulled.pop_front() {
                Some(delivery) => return delivery,
                None => self.pull().await,
            }
        }
    }

    async fn pull(&mut self) {
        let all_after = self.passed_on.unwrap_or(u64::MAX);
        self.consumer.ready(all_after).await;
        let consumer = self.consumer.clone();
        let batch = fastrand::usize(1..=LARGEST_BATCH);
        let answer = self.in_flight.link.ask(Risks::OF_OTHERS, move |_| consumer.pull(batch, all_after)).await;
        let mut messages = answer.unwrap_or_default();
        messages.retain(|(sequence, _)| !self.in_flight.has(&self.consumer.place, *sequence));
        if self.passed_on.is_some() && messages.first().is_some_and(|(sequence, _)| *sequence <= all_after) {
            // An earlier message has come again. It may follow later ones only once those have been settled.
            self.window.drained_to(0).await;
            self.passed_on = Some(0);
            return;
        }
        for (sequence, job) in messages {
            self.passed_on = self.passed_on.map(|_| sequence);
            self.receive(sequence, job);
        }
    }

    fn receive(&mut self, sequence: u64, job: Job) {
        let place = &self.consumer.place;
        let ack = FaultyAck::of_message(&self.in_flight, sequence, place.clone(), &job);
        let arrival = if matches!(place, Place::Events(_)) { Arrival::Stream } else { Arrival::Record };
        let wait = self.time_until_due(sequence, job.due_ms());
        if !wait.is_zero() {
            return ack.nak(self.in_flight.link.server.clock.now_ms() + wait.as_millis() as u64);
        }
        let charge = self.window.charge(job.event.memory());
        self.pulled.push_back(Delivery { job, arrival, flaw: None, charge, ack });
    }

    fn time_until_due(&mut self, sequence: u64, due_ms: u64) -> Duration {
        let server = &self.in_flight.link.server;
        if server.has_bug(Bug::DeliversRecordsEarly) {
            Duration::ZERO
        } else if server.has_bug(Bug::WaitsByWallClock) {
            Duration::from_millis(due_ms.saturating_sub(server.clock.now_ms()))
        } else {
            self.due_times.wait(sequence, due_ms)
        }
    }
}

impl Stream for FaultySource {
    type Item = Delivery<FaultyAck>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.deliveries.poll_next_unpin(cx)
    }
}

impl Source<FaultyAck> for FaultySource {
    fn close(self: Box<Self>) -> LocalBoxFuture<'static, ()> {
        let Self { deliveries, in_flight } = *self;
        drop(deliveries);
        in_flight.send_naks();
        // The link keeps its order, so an answer shows that all before it has arrived. Without one, the ack wait ends.
        async move { in_flight.link.ask(Risks::OF_OTHERS, |_| ()).await.unwrap_or_default() }.boxed_local()
    }
}
