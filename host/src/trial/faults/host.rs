//! One host: the engine on a connection to the shared server, with tasks that can be stalled, stopped or killed.

use std::{cell::Cell, future::poll_fn, rc::Rc, sync::Arc, task::Poll, time::Duration};

use futures_util::FutureExt;

use super::{
    handler::Handler,
    workload::{STEPS, Workload},
};
use crate::{
    adapters::memory::faults::{Connection, FaultySource, HostId, Place, Server},
    capabilities::Capabilities,
    engine::{Assignment, Config, Engine, Order, Shard, Sources, Stop},
    task::Waiters,
    trial::{stubs::Stubs, tasks::Tasks},
};

pub struct Host {
    pub engine: Rc<Engine<Connection>>,
    stop: Stop,
    state: Cell<State>,
    state_changed: Waiters,
    shards_reading: Cell<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    /// Its tasks are not polled, while time goes on.
    Stalled,
    /// Its tasks are dropped, and it sends nothing more.
    Killed,
}

impl Host {
    pub fn start(id: HostId, server: &Rc<Server>, workload: &Rc<Workload>, tasks: &Tasks) -> Rc<Self> {
        let connection = Connection::new(server, id, workload.snapshot.manifest.names.clone());
        let link = connection.link.clone();
        tasks.spawn(async move { link.carry().await });

        let capabilities = Capabilities::new(Arc::new(Stubs::default()), |_| unreachable!("no stand-in has state"));
        let mut engine = Engine::new(connection, server.clock.clone(), capabilities);
        for step in STEPS {
            let handler = Handler { step, host: id, server: server.clone(), workload: workload.clone() };
            engine.stand_ins.insert(step.to_owned(), Rc::new(handler));
        }
        // At times this is too short for what is running.
        let finishing_time = Duration::from_millis(fastrand::u64(..100));
        let host = Rc::new(Self {
            engine: Rc::new(engine),
            stop: Stop { finishing_time, ..Stop::default() },
            state: Cell::new(State::Running),
            state_changed: Waiters::default(),
            shards_reading: Cell::new(0),
        });

        let in_flight = host.engine.broker.in_flight.clone();
        host.spawn(tasks, async move { in_flight.keep_alive().await });
        let config = Config::new(workload.snapshot.clone(), None);
        for assignment in config.routes().map(Assignment::Route).chain([Assignment::Delays]) {
            host.shards_reading.update(|shards| shards + 1);
            host.spawn(tasks, host.clone().read(assignment));
        }
        host
    }

    pub fn set_state(&self, state: State) {
        self.state.set(state);
        self.state_changed.wake();
    }

    pub fn stop(&self) {
        self.stop.ending.cancel();
        self.stop.hurry.cancel();
    }

    pub fn is_serving(&self) -> bool {
        self.state.get() == State::Running && !self.stop.ending.is_cancelled()
    }

    /// Whether it has nothing in flight and, if it was told to stop, has done so.
    pub fn is_idle(&self) -> bool {
        let is_stopping = self.stop.ending.is_cancelled() && self.shards_reading.get() > 0;
        self.engine.budget.is_empty() && !is_stopping
    }

    async fn read(self: Rc<Self>, assignment: Assignment) {
        let consumer = assignment.consumer().map(Rc::<str>::from);
        let shard = Shard::new(&self.engine, assignment);
        let source = |place, order| {
            FaultySource::open(&self.engine.broker, place, order, shard.admission.window(), &self.stop.ending)
        };
        let open = async |order| {
            Sources::new(match &consumer {
                Some(consumer) => vec![
                    source(Place::Events(consumer.clone()), order),
                    source(Place::Retries(consumer.clone()), Order::Any),
                ],
                None => vec![source(Place::Delays, Order::Any)],
            })
        };
        shard.read(open, &self.stop).await;
        self.shards_reading.update(|shards| shards - 1);
    }

    fn spawn(self: &Rc<Self>, tasks: &Tasks, task: impl Future<Output = ()> + 'static) {
        let host = self.clone();
        let mut task = task.boxed_local();
        tasks.spawn(poll_fn(move |cx| {
            host.state_changed.register(cx);
            match host.state.get() {
                State::Running => task.poll_unpin(cx),
                State::Stalled => Poll::Pending,
                State::Killed => Poll::Ready(()),
            }
        }));
    }
}
