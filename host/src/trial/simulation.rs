//! Runs a manifest's routes on the engine, over the memory broker and a simulated clock.
//!
//! It delivers one message at a time, and moves time on only when asked, so the same input gives the same output.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    future::poll_fn,
    rc::Rc,
    sync::Arc,
    task::Poll,
};

use futures_util::{StreamExt, stream};
use local_channel::mpsc;
use sandpost_core::{
    event::{Event, Post},
    job::Job,
    route::DeliveryMode,
    subject::PatternMap,
};

use super::tasks::Tasks;
use crate::{
    adapters::memory::{Asked, Memory, MemoryAck, MemorySource, Switchboard},
    capabilities::{Capabilities, PluginBus, State, Web},
    clock::Clock,
    engine::{
        Assignment, Config, Engine, Shard, Sources, StandIn, Stop,
        admission::{HostBudget, Window},
        ports::{Arrival, CoreArrival, Delivery},
    },
    observe::observer::Observer,
    reload::Snapshot,
};

/// Where a core route's reply to an input is posted.
pub const REPLIES: &str = "_INBOX.pipe";

/// What surrounds a simulation.
pub struct Setting {
    pub clock: Clock,
    pub state: Arc<dyn State>,
    pub web: Arc<dyn Web>,
    /// Each answers plugins' requests on its subject. Other requests go to the manifest's core routes.
    pub replies: Vec<Post>,
    pub observers: Vec<Rc<dyn Observer>>,
    pub stand_ins: HashMap<String, Rc<dyn StandIn>>,
}

pub struct Simulation {
    engine: Rc<Engine<Memory>>,
    snapshot: Arc<Snapshot>,
    /// The indices of the top-level routes on each subject.
    by_subject: PatternMap<Vec<usize>>,
    routes: Vec<Inlet>,
    delays: Inlet,
    tasks: RefCell<Tasks>,
    requests: RefCell<tokio::sync::mpsc::UnboundedReceiver<Asked>>,
    sequence: Cell<u64>,
}

/// The way into a running shard.
struct Inlet {
    shard: Rc<Shard<Memory>>,
    window: Rc<Window>,
    ordinary: mpsc::Sender<Delivery<MemoryAck>>,
    reentrant: mpsc::Sender<Delivery<MemoryAck>>,
}

impl Simulation {
    /// `watcher` is shown every message that is published.
    pub fn new(snapshot: Arc<Snapshot>, setting: Setting, watcher: impl Fn(&Post) + 'static) -> Self {
        let Setting { clock, state, web, replies, observers, stand_ins } = setting;
        let (asking, asked) = tokio::sync::mpsc::unbounded_channel();
        let requests = Arc::new(Switchboard { replies, routes: asking });
        let capabilities = Capabilities::new(web, move |_| PluginBus::new(state.clone(), requests.clone()));
        let broker = Memory::new(snapshot.manifest.names.clone(), watcher);
        let budget = Rc::new(HostBudget::one_at_a_time());
        let engine = Rc::new(Engine { budget, observers, stand_ins, ..Engine::new(broker, clock, capabilities) });

        let mut by_subject = PatternMap::<Vec<_>>::default();
        for (index, subscription) in snapshot.manifest.subscriptions.iter().enumerate() {
            by_subject.slot(&subscription.route.subject).get_or_insert_default().push(index);
        }
        let tasks = Tasks::default();
        let start = |assignment| Inlet::start(Shard::new(&engine, assignment), &tasks);
        let routes = Config::new(snapshot.clone(), None).routes().map(Assignment::Route).map(start).collect();
        let delays = start(Assignment::Delays);
        Self {
            engine,
            snapshot,
            by_subject,
            routes,
            delays,
            tasks: tasks.into(),
            requests: asked.into(),
            sequence: Cell::new(0),
        }
    }

    /// Delivers a message, and all that follows from it without time passing.
    /// Returns whether any route listens on its subject.
    pub async fn publish(&self, message: Post) -> bool {
        let is_heard = self.deliver(message, Some(REPLIES)).await;
        self.follow_cascade().await;
        is_heard
    }

    /// Runs an event once through one top-level route, in no order, and forgets what it publishes and whatever would
    /// wait. Requests find nothing listening. Returns whether any was made.
    pub async fn try_once(&self, index: usize, event: Event) -> bool {
        let inlet = &self.routes[index];
        let delivery = inlet.delivery(Job::fresh(event), self.arrival(index, Some(REPLIES)), MemoryAck::Event);
        let mut has_asked = false;
        let refuse_requests = stream::poll_fn(|cx| self.requests.borrow_mut().poll_recv(cx)).for_each(|_| {
            has_asked = true;
            std::future::ready(())
        });
        tokio::select! {
            biased;
            () = inlet.shard.serve(stream::iter([delivery])) => {}
            () = refuse_requests => {}
        }
        self.engine.broker.published.take();
        self.engine.broker.storage.clear();
        has_asked
    }

    /// Moves time on to whatever is due next, and runs it. Returns false if nothing is due by `latest_ms`.
    pub async fn advance(&self, latest_ms: u64) -> bool {
        let clock = &self.engine.clock;
        let storage = &self.engine.broker.storage;
        let timer_ms = clock.next_timer_ms();
        let record_ms = storage.next_due_ms();
        let Some(due_ms) = timer_ms.into_iter().chain(record_ms).min().filter(|due_ms| *due_ms <= latest_ms) else {
            return false;
        };
        if record_ms == Some(due_ms) {
            clock.skip_to(due_ms);
            self.deliver_record();
        } else {
            clock.fire_next_timer();
        }
        self.run_until_idle().await;
        self.follow_cascade().await;
        true
    }

    pub fn is_waiting(&self) -> bool {
        self.engine.broker.storage.next_due_ms().is_some() || self.has_unfinished_events()
    }

    /// Whether any event is still waiting for a retry.
    pub fn has_unfinished_events(&self) -> bool {
        self.engine.broker.storage.has_unfinished_events()
    }

    /// Runs the shards, and answers their plugins' requests, until no event is in flight.
    async fn run_until_idle(&self) {
        poll_fn(|cx| {
            loop {
                self.tasks.borrow_mut().run_until_stalled(cx);
                let Poll::Ready(Some(asked)) = self.requests.borrow_mut().poll_recv(cx) else { break };
                self.deliver_request(asked);
            }
            if self.engine.budget.is_empty() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    async fn follow_cascade(&self) {
        while let Some(post) = { self.engine.broker.published.borrow_mut().pop_front() } {
            self.deliver(post, None).await;
        }
    }

    /// Returns whether any route listens.
    async fn deliver(&self, message: Post, reply_to: Option<&str>) -> bool {
        let subscribers = self.subscribers(&message.subject);
        if subscribers.is_empty() {
            return false;
        }
        let event = self.arrive(message);
        for index in subscribers {
            let sequence = event.sequence.filter(|_| !self.is_core(index));
            let job = Job::fresh(Event { sequence, ..event.clone() });
            self.routes[index].send(job, self.arrival(index, reply_to), MemoryAck::Event);
            self.run_until_idle().await;
        }
        true
    }

    /// Dropping the means to answer tells the plugin that nothing is listening.
    fn deliver_request(&self, Asked { request, answer }: Asked) {
        let mut subscribers = self.subscribers(&request.subject);
        subscribers.retain(|index| self.is_core(*index));
        if subscribers.is_empty() {
            return;
        }
        let reply_to = self.engine.broker.inbox(REPLIES, answer);
        for inlet in subscribers.into_iter().map(|index| &self.routes[index]) {
            let arrival = CoreArrival {
                reply_to: Some(reply_to.as_str().into()),
                wants_errors: true,
                is_reentrant: inlet.shard.admission.is_reentrant(&request),
            };
            let job = Job::fresh(Event { sequence: None, ..self.arrive(request.clone()) });
            inlet.send(job, Arrival::Core(arrival), MemoryAck::Event);
        }
    }

    fn deliver_record(&self) {
        let storage = &self.engine.broker.storage;
        let Some(scheduled) = storage.take_next() else { return };
        let subscriptions = &self.snapshot.manifest.subscriptions;
        let index = subscriptions.iter().position(|route| Some(&route.consumer) == scheduled.consumer.as_ref());
        let inlet = index.map_or(&self.delays, |index| &self.routes[index]);
        inlet.send(scheduled.job.clone(), Arrival::Record, MemoryAck::Scheduled(storage.clone(), Box::new(scheduled)));
    }

    fn subscribers(&self, subject: &str) -> Vec<usize> {
        let mut found = Vec::new();
        self.by_subject.visit(subject, &mut |indices| found.extend(indices));
        found.retain(|index: &usize| self.snapshot.manifest.subscriptions[*index].route.subject.matches(subject));
        found.sort_unstable();
        found
    }

    fn is_core(&self, index: usize) -> bool {
        self.snapshot.manifest.subscriptions[index].delivery == DeliveryMode::Core
    }

    /// Whoever gave an input is shown a core route's reply, but a failure goes to the failed queue.
    fn arrival(&self, index: usize, reply_to: Option<&str>) -> Arrival {
        if self.is_core(index) {
            Arrival::Core(CoreArrival { reply_to: reply_to.map(Into::into), ..CoreArrival::default() })
        } else {
            Arrival::Stream
        }
    }

    fn arrive(&self, message: Post) -> Event {
        self.sequence.update(|sequence| sequence + 1);
        let sequence = self.sequence.get();
        Event::arriving(message, format!("memory-{sequence}"), self.engine.clock.now_ms(), Some(sequence))
    }
}

impl Inlet {
    fn start(shard: Shard<Memory>, tasks: &Tasks) -> Self {
        let shard = Rc::new(shard);
        let (ordinary, deliveries) = mpsc::channel();
        let (reentrant, requests) = mpsc::channel();
        let running = shard.clone();
        tasks.spawn(async move {
            let source = Cell::new(Some(MemorySource(deliveries)));
            let open = async |_| Sources::new(source.take().into_iter().map(|source| Box::new(source) as _).collect());
            let never = Stop::default();
            tokio::join!(biased; running.read(open, &never), running.serve_reentrant(requests));
        });
        Self { window: shard.admission.window(), shard, ordinary, reentrant }
    }

    fn delivery(&self, job: Job, arrival: Arrival, ack: MemoryAck) -> Delivery<MemoryAck> {
        let charge = self.window.charge(job.event.memory());
        Delivery { job, arrival, flaw: None, charge, ack }
    }

    fn send(&self, job: Job, arrival: Arrival, ack: MemoryAck) {
        let is_reentrant = matches!(arrival, Arrival::Core(CoreArrival { is_reentrant: true, .. }));
        let line = if is_reentrant { &self.reentrant } else { &self.ordinary };
        // The shard runs for as long as the simulation does.
        let _ = line.send(self.delivery(job, arrival, ack));
    }
}
