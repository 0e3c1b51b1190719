//! Serves a core route: a queue subscription, at most once, which sheds what it cannot keep up with.

use std::{cell::Cell, rc::Rc, sync::Arc, time::Duration};

use local_channel::mpsc;
use sandpost_core::{event::Event, facts::Parsed, ids, job::Job};

use super::{
    Host,
    dispatch::{finish_within, work_through},
    station::{Station, Status},
    stored,
};
use crate::{
    broker::nats::Heard,
    observe::repeats,
    pipeline::Arrival,
    sandbox::{Caller, Gate},
};

const MOST_QUEUED: usize = 65_536;
const MOST_QUEUED_BYTES: usize = 64 << 20;
/// Events wait in the buffers that they were read into, which is cheapest, while the connection is no further than this
/// ahead of them. Beyond it they are copied out, since a buffer may by then hold little but events that were shed.
const MOST_PINNED_BYTES: u64 = 2 << 20;

pub async fn serve(host: &Rc<Host>, station: &Rc<Station>, replaced: Option<Rc<Station>>) {
    let view = station.view();
    let (subscription, nats) = (view.subscription(), host.nats());
    let listen = async {
        loop {
            match nats.listen(&subscription.route.subject, &subscription.consumer).await {
                Ok(listener) => return listener,
                Err(error) => station.set_status(host, Status::Waits(format!("cannot subscribe: {error}"))),
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    let listener = station.stop.run_until_cancelled(listen).await;
    // The old subscription goes only now that the new one stands, so that no request falls between them.
    replaced.iter().for_each(|replaced| replaced.stop.cancel());
    let Some(listener) = listener else { return };
    let ((ordinary, ordinary_queue), (reentrant, reentrant_queue)) = (mpsc::channel(), mpsc::channel());
    let queue = Rc::new(Queue {
        station: station.clone(),
        prefix: id_prefix(),
        count: Cell::new(0),
        bytes: Cell::new(0),
        running: Cell::new(0),
        position: Cell::new(0),
    });
    let mut intake = Intake { queue: queue.clone(), ordinary, reentrant, serial: 0 };
    let counted = station.clone();
    let _counting = crate::own_task(nats.watch_drops(&listener, move |drops, were_its_own_doing| {
        let view = counted.view();
        let stats = view.stats();
        stats.dropped_connections.add(drops);
        // Each cost the event that caused it. Nobody knows how many were behind that one.
        if were_its_own_doing {
            stats.received.add(drops);
            stats.dropped.add(drops);
        }
    }));
    let _listening = crate::own_task(tokio::task::unconstrained(listener.run(
        station.stop.clone(),
        host.pipeline.clock.clone(),
        move |heard| intake.take(heard),
    )));
    let answering = if subscription.replies { nats.streams_capturing(&subscription.route.subject) } else { Vec::new() };
    for stream in answering.iter().filter(|name| **name != nats.names.events_stream()) {
        tracing::warn!(route = %subscription.route.path, "stream `{stream}` captures its subject, and will answer its requests first");
    }
    drop(view);
    let heard = async {
        tokio::join!(biased; queue.drain(host, ordinary_queue, Some(&station.caller.gate)), queue.drain(host, reentrant_queue, None));
    };
    tokio::join!(biased; finish_within(&host.stop, host.finishing_time, heard), Box::pin(stored::serve(host, station)));
    queue.count_shed(queue.count.get());
}

/// Core events have no place in a stream to name them by.
fn id_prefix() -> String {
    format!("core-{:016x}-", fastrand::u64(..))
}

struct Queued {
    heard: Heard,
    serial: u64,
    /// For a request from one of the route's own plugins.
    nested: Option<Arc<Caller>>,
}

/// Counts the events that have been heard and are not finished.
struct Queue {
    station: Rc<Station>,
    prefix: String,
    count: Cell<usize>,
    bytes: Cell<usize>,
    running: Cell<usize>,
    /// Where the connection was when the ordinary event that was begun last arrived.
    position: Cell<u64>,
}

struct Intake {
    queue: Rc<Queue>,
    ordinary: mpsc::Sender<Queued>,
    reentrant: mpsc::Sender<Queued>,
    serial: u64,
}

impl Intake {
    fn take(&mut self, mut heard: Heard) {
        let (queue, bytes, view) = (&self.queue, heard.message.size(), self.queue.station.view());
        view.stats().received.add(1);
        if queue.count.get() >= MOST_QUEUED || queue.bytes.get() >= MOST_QUEUED_BYTES {
            return queue.count_shed(1);
        }
        queue.count.update(|count| count + 1);
        queue.bytes.update(|held| held + bytes);
        self.serial += 1;
        let nested = queue.station.caller.nested_for(&heard.message, view.snapshot.manifest.max_hops);
        if nested.is_some() || heard.arrived.position - queue.position.get() > MOST_PINNED_BYTES {
            heard.unpin();
        }
        let line = if nested.is_some() { &self.reentrant } else { &self.ordinary };
        // It fails only when time has run out for stopping, and what is left is then counted as shed.
        let _ = line.send(Queued { heard, serial: self.serial, nested });
    }
}

impl Queue {
    async fn drain(&self, host: &Host, line: mpsc::Receiver<Queued>, gate: Option<&Gate>) {
        let handle = async |Queued { mut heard, serial, nested }| {
            // Any event may turn out to wait for long, so only one at a time may keep its buffer.
            if self.running.replace(self.running.get() + 1) > 0 {
                heard.unpin();
            }
            let Heard { message, reply_to, arrived } = heard;
            if nested.is_none() {
                self.position.set(arrived.position);
            }
            let bytes = message.size();
            let arrival = match reply_to.as_deref() {
                // Its sender is waiting for the stream, and would take an error for the stream's.
                Some(reply_to) if host.nats().is_captured(&message.subject) => Arrival::Watched { reply_to },
                reply_to => Arrival::Core { reply_to },
            };
            let event = Event::arriving(message, ids::numbered(&self.prefix, serial), arrived.at_ms, None);
            let (view, job) = (self.station.view(), Job::fresh(event));
            view.run(host, Option::as_ref(&nested).unwrap_or(&self.station.caller), &job, arrival)
                .finish(Parsed::default())
                .await;
            view.stats().handled.add(1);
            self.running.update(|running| running - 1);
            self.count.update(|count| count - 1);
            self.bytes.update(|held| held - bytes);
        };
        work_through(line, gate, &handle).await;
    }

    fn count_shed(&self, count: usize) {
        let view = self.station.view();
        let (route, dropped) = (&view.subscription().route.path, &view.stats().dropped);
        dropped.add(count as u64);
        // Under a flood even asking whether to log is too dear to do for each event.
        let worth_asking =
            count > 1 || (count == 1 && (dropped.get().is_power_of_two() || dropped.get().is_multiple_of(1024)));
        if worth_asking && repeats::allow(&format!("reports of shedding on route `{route}`"), repeats::ONCE) {
            tracing::warn!(%route, dropped = dropped.get(), "shed events: the route cannot keep up; add hosts, or make it durable");
        }
    }
}
