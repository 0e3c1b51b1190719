//! The sources of a core route. Core NATS cannot be asked to wait, so what does not fit the route's window is shed.

use std::{cell::Cell, rc::Rc};

use futures_util::{Stream, StreamExt};
use local_channel::mpsc;
use sandpost_core::{event::Event, ids, job::Job};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::listener::{Heard, Listener};
use crate::{
    adapters::nats::{Nats, NatsAck},
    engine::{
        Shard,
        admission::{Charge, Window},
        ports::{Arrival, CoreArrival, Delivery},
    },
    observe::repeats,
    task::spawn_owned,
};

/// Events wait in the buffers that they were read into, which is cheapest, while the connection is no further than this
/// ahead of them. Beyond it they are copied out, since a buffer may by then hold little but events that were shed.
const MOST_PINNED_BYTES: u64 = 2 << 20;

/// It fills two lines: one of ordinary events, and one of requests from the route's own plugins.
pub struct CoreSources {
    queue: Rc<Queue>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

struct Queue {
    shard: Rc<Shard<Nats>>,
    window: Rc<Window>,
    /// Core events have no place in a stream to name them by.
    id_prefix: String,
    heard: Cell<u64>,
    /// How far the connection had read when the ordinary event that was taken last arrived.
    position: Cell<u64>,
}

struct Queued {
    heard: Heard,
    serial: u64,
    charge: Charge,
}

impl CoreSources {
    /// Also returns the two lines. They end after `stop`, once what had been heard is taken.
    pub fn start(
        listener: Listener,
        shard: &Rc<Shard<Nats>>,
        stop: &CancellationToken,
    ) -> (Self, [impl Stream<Item = Delivery<NatsAck>> + use<>; 2]) {
        let queue = Rc::new(Queue {
            shard: shard.clone(),
            window: shard.admission.core_window(),
            id_prefix: format!("core-{:016x}-", fastrand::u64(..)),
            heard: Cell::new(0),
            position: Cell::new(0),
        });
        let (ordinary, ordinary_line) = mpsc::channel();
        let (reentrant, reentrant_line) = mpsc::channel();
        let counting = queue.clone();
        let count_drops = listener.watch_drops(&shard.engine.broker.client, move |drops, were_its_own_doing| {
            counting.count_drops(drops, were_its_own_doing);
        });
        let hearing = queue.clone();
        let listen = listener.run(stop.clone(), shard.engine.clock.clone(), move |heard| {
            hearing.push(heard, &ordinary, &reentrant);
        });
        let lines = [(ordinary_line, false), (reentrant_line, true)].map(|(line, is_reentrant)| {
            let queue = queue.clone();
            line.map(move |queued| queue.take(queued, is_reentrant))
        });
        let _tasks = [spawn_owned(count_drops), spawn_owned(tokio::task::unconstrained(listen))];
        (Self { queue, _tasks }, lines)
    }

    /// Counts as shed all that has been heard and is not finished, before it is dropped.
    pub fn abandon(&self) {
        self.queue.count_shed(self.queue.window.count());
    }
}

impl Queue {
    fn push(&self, mut heard: Heard, ordinary: &mpsc::Sender<Queued>, reentrant: &mpsc::Sender<Queued>) {
        if let Some(route) = self.shard.route() {
            route.stats().received.add(1);
        }
        if !self.window.has_room() {
            return self.count_shed(1);
        }
        self.heard.update(|count| count + 1);
        let is_reentrant = self.shard.admission.is_reentrant(&heard.message);
        if is_reentrant || heard.arrived.position - self.position.get() > MOST_PINNED_BYTES {
            heard.unpin();
        }
        let charge = self.window.charge(heard.message.memory());
        let line = if is_reentrant { reentrant } else { ordinary };
        // It fails only when time has run out for stopping.
        let _ = line.send(Queued { heard, serial: self.heard.get(), charge });
    }

    fn take(&self, Queued { mut heard, serial, charge }: Queued, is_reentrant: bool) -> Delivery<NatsAck> {
        // Any event may turn out to wait for long, so only one at a time may keep its buffer.
        if self.window.taken() > 0 {
            heard.unpin();
        }
        let Heard { message, reply_to, arrived } = heard;
        if !is_reentrant {
            self.position.set(arrived.position);
        }
        // Where a stream captures the subject, the sender is waiting for the stream's ack.
        let wants_errors = reply_to.is_some() && !self.shard.engine.broker.client.is_captured(&message.subject);
        Delivery {
            job: Job::fresh(Event::arriving(message, ids::numbered(&self.id_prefix, serial), arrived.at_ms, None)),
            arrival: Arrival::Core(CoreArrival { reply_to, wants_errors, is_reentrant }),
            flaw: None,
            charge,
            ack: NatsAck::Core,
        }
    }

    fn count_shed(&self, count: usize) {
        let Some(config) = self.shard.route() else { return };
        let route = &config.subscription().route.path;
        config.stats().dropped.add(count as u64);
        let dropped = config.stats().dropped.get();
        // Under a flood even asking whether to log is too costly to do for each event.
        let is_worth_asking = count > 1 || (count == 1 && (dropped.is_power_of_two() || dropped.is_multiple_of(1024)));
        if is_worth_asking && repeats::allow(&format!("reports of shedding on route `{route}`"), repeats::ONCE) {
            tracing::warn!(%route, dropped, "shed events: the route cannot keep up; add hosts, or make it durable");
        }
    }

    fn count_drops(&self, drops: u64, were_its_own_doing: bool) {
        let Some(route) = self.shard.route() else { return };
        let stats = route.stats();
        stats.dropped_connections.add(drops);
        // Each cost the event that caused it. Nobody knows how many were behind that one.
        if were_its_own_doing {
            stats.received.add(drops);
            stats.dropped.add(drops);
        }
    }
}
