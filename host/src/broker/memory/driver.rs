//! Delivers the memory broker's messages to the routes, and moves time on when nothing else is left.

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, VecDeque},
    rc::Rc,
    sync::Arc,
};

use futures_util::{StreamExt, stream};
use sandpost_core::{
    event::{Event, Post},
    facts::Parsed,
    job::{Job, Task},
    lanes::{Key, Lanes, Move, Ran},
    route::Delivery,
    subject::PatternMap,
};
use tokio::sync::{Mutex, mpsc};

use super::{
    Memory,
    services::{Asked, Switchboard},
};
use crate::{
    clock::Clock,
    observe::trace::Tracer,
    outside::{Outside, PluginBus, State, Web},
    pipeline::{Arrival, Pipeline, Run, Settled, StandIn, Witness},
    reload::Snapshot,
    sandbox::{Caller, Sandbox},
};

/// Where a core route's reply to an input is posted.
pub const REPLIES: &str = "_INBOX.pipe";

pub struct Simulation<'w> {
    pipeline: Pipeline<Memory<'w>>,
    snapshot: Arc<Snapshot>,
    by_subject: PatternMap<Vec<usize>>,
    routes: Vec<RouteState>,
    requests: Mutex<mpsc::UnboundedReceiver<Asked>>,
    sequence: Cell<u64>,
}

struct RouteState {
    caller: Arc<Caller>,
    lanes: RefCell<Lanes<(Job, Parsed)>>,
    shelves: RefCell<HashMap<Key, VecDeque<Job>>>,
}

/// What surrounds a simulation.
pub struct Setting {
    pub clock: Clock,
    pub state: Arc<dyn State>,
    pub web: Arc<dyn Web>,
    /// Each answers plugins' requests on its subject. Other requests go to the manifest's core routes.
    pub replies: Vec<Post>,
    pub witnesses: Vec<Rc<dyn Witness>>,
    pub stand_ins: HashMap<String, StandIn>,
}

impl<'w> Simulation<'w> {
    pub fn new(sandbox: &Sandbox, snapshot: Arc<Snapshot>, setting: Setting, watcher: impl FnMut(&Post) + 'w) -> Self {
        let Setting { clock, state, web, replies, witnesses, stand_ins } = setting;
        let (asking, asked) = mpsc::unbounded_channel();
        let requests = Arc::new(Switchboard { replies, routes: asking });
        let outside = Outside::new(web, move |_| PluginBus::new(state.clone(), requests.clone()));
        let subscriptions = &snapshot.manifest.subscriptions;
        let mut by_subject = PatternMap::<Vec<_>>::default();
        subscriptions
            .iter()
            .enumerate()
            .for_each(|(index, it)| by_subject.slot(&it.route.subject).get_or_insert_default().push(index));
        let state = |it| RouteState {
            caller: Caller::new(sandbox, it, outside.clone()),
            lanes: RefCell::default(),
            shelves: RefCell::default(),
        };
        let routes = subscriptions.iter().map(state).collect();
        let (names, (posted, waiting, serial, askers)) = (snapshot.manifest.names.clone(), Default::default());
        let broker = Memory { names, watcher: RefCell::new(Box::new(watcher)), posted, waiting, serial, askers };
        Self {
            pipeline: Pipeline { broker, clock, tracer: Tracer::default(), witnesses, stand_ins },
            snapshot,
            by_subject,
            routes,
            requests: asked.into(),
            sequence: Cell::new(0),
        }
    }

    /// Delivers a message, and all that follows from it without time passing.
    /// Returns whether any route listens on its subject.
    pub async fn publish(&self, message: Post) -> bool {
        let is_heard = !self.subscribers(&message.subject).is_empty();
        self.serving_requests(async {
            self.deliver(message, Arrival::Watched { reply_to: REPLIES }).await;
            self.follow_cascade().await;
        })
        .await;
        is_heard
    }

    /// Runs an event once through one top-level route, and forgets what it posts and whatever would wait.
    /// Requests find nothing listening. Returns whether any was made.
    pub async fn try_once(&self, index: usize, event: Event) -> bool {
        let (job, broker) = (Job::fresh(event), &self.pipeline.broker);
        let is_core = self.snapshot.manifest.subscriptions[index].delivery == Delivery::Core;
        let arrival = if is_core { Arrival::Watched { reply_to: REPLIES } } else { Arrival::Stored };
        let (run, mut requests, mut asked) =
            (Run { arrival, ..self.run(index, &job) }, self.requests.lock().await, false);
        let refusing = stream::poll_fn(|cx| requests.poll_recv(cx)).for_each(|_| {
            asked = true;
            std::future::ready(())
        });
        tokio::select! {
            biased;
            _ = run.finish(Parsed::default()) => {}
            () = refusing => {}
        }
        broker.posted.take();
        broker.waiting.take();
        asked
    }

    /// Moves time on to whatever is due next, and runs it. Returns false if nothing is due by `latest_ms`.
    pub async fn advance(&self, latest_ms: u64) -> bool {
        let (broker, clock) = (&self.pipeline.broker, &self.pipeline.clock);
        let next_record = broker.waiting.borrow().first_key_value().map(|((due_ms, _), _)| (*due_ms, None));
        let alarms = self
            .routes
            .iter()
            .enumerate()
            .filter_map(|(index, route)| Some((route.lanes.borrow().next_alarm_ms()?, Some(index))));
        let Some((due_ms, ordered)) = alarms.chain(next_record).min().filter(|(due_ms, _)| *due_ms <= latest_ms) else {
            return false;
        };
        clock.reach(due_ms).await;
        self.serving_requests(async {
            match ordered {
                Some(index) => {
                    self.routes[index].lanes.borrow_mut().wake(clock.now_ms());
                    self.make_moves(index).await;
                }
                None => self.run_record().await,
            }
            self.follow_cascade().await;
        })
        .await;
        true
    }

    pub fn is_waiting(&self) -> bool {
        !self.pipeline.broker.waiting.borrow().is_empty() || self.has_unfinished_events()
    }

    /// Whether any event is still waiting for a retry.
    pub fn has_unfinished_events(&self) -> bool {
        self.pipeline.broker.waiting.borrow().values().any(|(consumer, _)| consumer.is_some())
            || self.routes.iter().any(|route| route.lanes.borrow().keys() > 0)
    }

    async fn serving_requests(&self, work: impl Future<Output = ()>) {
        let mut requests = self.requests.lock().await;
        let serving =
            stream::poll_fn(|cx| requests.poll_recv(cx)).for_each_concurrent(None, |asked| self.answer(asked));
        tokio::select! {
            biased;
            () = work => {}
            () = serving => {}
        }
    }

    async fn answer(&self, Asked { request, answer }: Asked) {
        let broker = &self.pipeline.broker;
        let (reply_to, subscriptions) =
            (format!("{REPLIES}.{}", broker.next_serial()), &self.snapshot.manifest.subscriptions);
        if self.subscribers(&request.subject).iter().any(|index| subscriptions[*index].delivery == Delivery::Core) {
            broker.askers.borrow_mut().insert(reply_to.clone(), answer);
            for index in self
                .subscribers(&request.subject)
                .into_iter()
                .filter(|index| subscriptions[*index].delivery == Delivery::Core)
            {
                let nested = self.routes[index].caller.nested_for(&request, self.snapshot.manifest.max_hops);
                self.deliver_core(
                    index,
                    self.arrive(request.clone()),
                    Arrival::Core { reply_to: Some(&reply_to) },
                    nested,
                )
                .await;
            }
        }
    }

    async fn follow_cascade(&self) {
        while let Some(post) = { self.pipeline.broker.posted.borrow_mut().pop_front() } {
            self.deliver(post, Arrival::Core { reply_to: None }).await;
        }
    }

    fn subscribers(&self, subject: &str) -> Vec<usize> {
        let mut found = Vec::new();
        self.by_subject.visit(subject, &mut |indices| found.extend(indices));
        found.retain(|index: &usize| self.snapshot.manifest.subscriptions[*index].route.subject.matches(subject));
        found.sort_unstable();
        found
    }

    fn arrive(&self, message: Post) -> Event {
        self.sequence.update(|sequence| sequence + 1);
        Event::arriving(
            message,
            format!("memory-{}", self.sequence.get()),
            self.pipeline.clock.now_ms(),
            Some(self.sequence.get()),
        )
    }

    /// `on_core` is how it reaches core routes.
    async fn deliver(&self, message: Post, on_core: Arrival<'_>) {
        let subscribers = self.subscribers(&message.subject);
        if subscribers.is_empty() {
            return;
        }
        let job = Job::fresh(self.arrive(message));
        for index in subscribers {
            match self.snapshot.manifest.subscriptions[index].delivery {
                Delivery::Core => self.deliver_core(index, Event::clone(&job.event), on_core, None).await,
                Delivery::Durable => self.deliver_stored(index, job.clone()).await,
            }
        }
    }

    async fn deliver_core(&self, index: usize, event: Event, arrival: Arrival<'_>, caller: Option<Arc<Caller>>) {
        let caller = caller.unwrap_or_else(|| self.routes[index].caller.clone());
        let job = Job::fresh(Event { sequence: None, ..event });
        Run { caller: &caller, arrival, ..self.run(index, &job) }.finish(Parsed::default()).await;
    }

    async fn deliver_stored(&self, index: usize, job: Job) {
        let subscription = &self.snapshot.manifest.subscriptions[index];
        let (key, parsed) = match self.run(index, &job).key_briefly() {
            Some(keyed) => keyed,
            None => (self.run(index, &job).key_on_worker().await, Parsed::default()),
        };
        let settled = match key {
            Ok(Some(key)) => {
                self.routes[index].lanes.borrow_mut().arrive(key, (job, parsed));
                return self.make_moves(index).await;
            }
            Ok(None) => self.run(index, &job).finish(parsed).await,
            Err(why) => self.run(index, &job).refuse(why).await,
        };
        if let Some((due_ms, job)) = remainder(settled, job) {
            self.pipeline.broker.wait(due_ms, Some(&subscription.consumer), job);
        }
    }

    async fn run_record(&self) {
        let Some((_, (consumer, job))) = self.pipeline.broker.waiting.borrow_mut().pop_first() else { return };
        let route = self.snapshot.manifest.subscriptions.iter().position(|it| Some(&it.consumer) == consumer.as_ref());
        match (route, &job.progress.task) {
            (Some(index), _) => self.deliver_stored(index, job).await,
            (None, Task::Post { route, .. }) => drop(self.pipeline.post_delayed(&job, route).await),
            (None, _) => unreachable!("only delayed messages wait without a consumer"),
        }
    }

    async fn make_moves(&self, index: usize) {
        let RouteState { lanes, shelves, .. } = &self.routes[index];
        while let Some(next) = { lanes.borrow_mut().next_move() } {
            let (key, taken) = match next {
                Move::Run(key, taken) => (key, Some(taken)),
                Move::Resume(key) => {
                    let first = shelves.borrow_mut().get_mut(&key).and_then(VecDeque::pop_front);
                    (key, first.map(|job| (job, Parsed::default())))
                }
                Move::Shelve(key, (job, _)) => {
                    shelves.borrow_mut().entry(key.clone()).or_default().push_back(job);
                    lanes.borrow_mut().shelved(key);
                    continue;
                }
            };
            let Some((job, parsed)) = taken else {
                shelves.borrow_mut().remove(&key);
                lanes.borrow_mut().ran(key, Ran::ShelfEmpty);
                continue;
            };
            let settled = self.run(index, &job).finish(parsed).await;
            let ran = remainder(settled, job).map_or(Ran::Done, |(due_ms, job)| {
                shelves.borrow_mut().entry(key.clone()).or_default().push_front(job);
                Ran::WaitsUntil(due_ms)
            });
            lanes.borrow_mut().ran(key, ran);
        }
    }

    fn run<'a>(&'a self, index: usize, job: &'a Job) -> Run<'a, Memory<'w>> {
        let (subscription, caller) = (&self.snapshot.manifest.subscriptions[index], &self.routes[index].caller);
        Run { pipeline: &self.pipeline, snapshot: &self.snapshot, subscription, caller, job, arrival: Arrival::Stored }
    }
}

/// What is left of a job, and when it is due.
fn remainder(settled: Settled, job: Job) -> Option<(u64, Job)> {
    match settled {
        Settled::Done => None,
        Settled::Waits(next) => Some((next.due_ms(), next)),
        Settled::NotBefore(due_ms) => Some((due_ms, job)),
    }
}
