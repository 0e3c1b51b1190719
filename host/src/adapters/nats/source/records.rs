//! The source of retries and of delayed messages. It gives each record when it is due, whole.
//!
//! A record that is due later is nak'd with a delay. The last stretch of its wait is spent here.

use std::{
    collections::BTreeMap,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, Stream, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use sandpost_core::{
    job::Job,
    record::{Label, Record},
};

use tokio_util::task::AbortOnDropHandle;

use super::{
    AckHandle,
    consumer::{Content, Messages, Pulled, Reading},
    in_flight::NAK_GRID_MS,
};
use crate::{
    adapters::nats::{
        Nats, NatsAck,
        client::Client,
        store::records::{OpenError, open_record},
    },
    clock::Clock,
    engine::{
        DueTimes,
        admission::Charge,
        ports::{Arrival, Delivery, Flaw, Source},
    },
    observe::{hindrances::Hindrance, repeats},
    task::spawn_owned,
};

/// A delayed nak brings a record back up to one step of the grid early.
const LAST_STRETCH: Duration = Duration::from_millis(NAK_GRID_MS + NAK_GRID_MS / 2);
/// How long a record that cannot be read is left for a host that can.
const UNREADABLE_WAIT_MS: u64 = 30_000;
/// How many records are looked at before the thread is offered to others.
const MOST_IN_ONE_POLL: usize = 256;

pub struct RecordSource {
    messages: Messages,
    client: Rc<Client>,
    clock: Clock,
    due_times: DueTimes,
    /// By the steady time at which each is due, and then by sequence.
    waiting: BTreeMap<(Duration, u64), Box<(Label, Pulled)>>,
    /// The first of those times, and the wait for it.
    alarm: Option<(Duration, LocalBoxFuture<'static, ()>)>,
    /// Records whose parts are being fetched. Each has a task, since a fetch can hold a lock that other routes need,
    /// and a source is polled only while its route has room.
    fetching: FuturesUnordered<AbortOnDropHandle<Option<Delivery<NatsAck>>>>,
}

impl RecordSource {
    pub async fn open(nats: &Nats, reading: Reading<'_>, clock: &Clock) -> Self {
        Self {
            messages: Messages::open(nats, reading, Content::Records).await,
            client: nats.client.clone(),
            clock: clock.clone(),
            due_times: DueTimes::new(clock),
            waiting: BTreeMap::new(),
            alarm: None,
            fetching: FuturesUnordered::new(),
        }
    }

    /// After a restart the server may deliver early, so the time is checked on every delivery.
    fn receive(&mut self, mut pulled: Pulled) -> Option<Delivery<NatsAck>> {
        pulled.charge.mark_taken();
        let label = match Label::read(&pulled.message.headers) {
            Ok(label) => label,
            Err(error) => return deliver(&self.client, &self.clock, Err(error.into()), pulled.charge, pulled.ack),
        };
        let sequence = pulled.ack.stamp.sequence;
        match self.due_times.wait(sequence, label.due_ms) {
            Duration::ZERO => return self.open_due(label, pulled),
            wait if wait > LAST_STRETCH => pulled.ack.nak(self.clock.now_ms() + wait.as_millis() as u64),
            wait => drop(self.waiting.insert((self.clock.steady() + wait, sequence), Box::new((label, pulled)))),
        }
        None
    }

    /// None if its parts must be fetched first, or it cannot be read.
    fn open_due(&mut self, label: Label, pulled: Pulled) -> Option<Delivery<NatsAck>> {
        let Pulled { message, mut charge, mut ack, .. } = pulled;
        let Some(parts) = label.parts.clone() else {
            let opened = label.open(message, Default::default()).map_err(OpenError::from);
            return deliver(&self.client, &self.clock, opened, charge, ack);
        };
        let client = self.client.clone();
        let clock = self.clock.clone();
        let fetch = async move {
            charge.grow_when_room(parts.count.saturating_mul(client.api.largest_as_json())).await;
            ack.discard_on_ack(parts);
            let opened = open_record(&client.api, &client.names.work_stream(), label, message).await;
            deliver(&client, &clock, opened, charge, ack)
        };
        self.fetching.push(spawn_owned(fetch));
        None
    }

    fn poll_due(&mut self, cx: &mut Context<'_>) -> Option<Box<(Label, Pulled)>> {
        let first = self.waiting.first_entry()?;
        let (due, _) = *first.key();
        if due > self.clock.steady() {
            self.alarm.take_if(|(set_for, _)| *set_for != due);
            let (_, alarm) = self.alarm.get_or_insert_with(|| (due, self.clock.sleep_until(due).boxed_local()));
            if alarm.poll_unpin(cx).is_pending() {
                return None;
            }
            self.alarm = None;
        }
        Some(first.remove())
    }
}

/// None if the record has been left to come again later.
fn deliver(
    client: &Client,
    clock: &Clock,
    opened: Result<Record, OpenError>,
    mut charge: Charge,
    ack: AckHandle,
) -> Option<Delivery<NatsAck>> {
    let (job, flaw) = match opened {
        Ok(record) => (record.job, None),
        Err(OpenError::PartsGone) => (Job::empty(), Some(Box::new(Flaw::AlreadyFinished))),
        Err(OpenError::Api(error)) => {
            let mut hindrance = Hindrance::default();
            hindrance.set(None, format_args!("cannot read a record in `{}`: {error}", client.names.work_stream()));
            hindrance.linger(Duration::from_millis(4 * NAK_GRID_MS));
            ack.nak(clock.now_ms() + 2 * NAK_GRID_MS);
            return None;
        }
        Err(OpenError::Record(error)) => {
            repeats::warn(&format!("a record in `{}` is left where it is", client.names.work_stream()), error);
            ack.nak(clock.now_ms() + UNREADABLE_WAIT_MS);
            return None;
        }
    };
    charge.resize(job.event.memory());
    Some(Delivery { job, arrival: Arrival::Record, flaw, charge, ack: NatsAck::Consumer(ack) })
}

impl Stream for RecordSource {
    type Item = Delivery<NatsAck>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        for _ in 0..MOST_IN_ONE_POLL {
            let delivery = if !self.fetching.is_empty()
                && let Poll::Ready(Some(fetched)) = self.fetching.poll_next_unpin(cx)
            {
                fetched.ok().flatten()
            } else if let Some(due) = self.poll_due(cx) {
                self.open_due(due.0, due.1)
            } else {
                match self.messages.poll_next_unpin(cx) {
                    Poll::Ready(Some(pulled)) => self.receive(pulled),
                    Poll::Ready(None) => {
                        self.waiting.clear();
                        self.fetching.clear();
                        return Poll::Ready(None);
                    }
                    Poll::Pending => return Poll::Pending,
                }
            };
            if delivery.is_some() {
                return Poll::Ready(delivery);
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl Source<NatsAck> for RecordSource {
    fn close(self: Box<Self>) -> LocalBoxFuture<'static, ()> {
        self.messages.close().boxed_local()
    }
}
