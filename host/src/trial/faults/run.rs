//! Plays one scenario on simulated time, until nothing is left to do.

use std::{
    collections::BTreeMap,
    rc::Rc,
    task::{Context, Waker},
    time::Duration,
};

use futures_util::{FutureExt, future::LocalBoxFuture};

use super::{
    host::{Host, State},
    scenario::{Action, Scenario, millis},
    workload::Workload,
};
use crate::{
    adapters::memory::faults::{Bug, Entry, Fault, LEASE_TERM, Server},
    trial::tasks::Tasks,
};

/// In simulated time. A run that nothing holds up for good takes a few seconds.
const LONGEST_RUN: Duration = Duration::from_secs(60);
/// It ends a run in which timers keep firing while no time passes.
const MOST_TIMERS: usize = 100_000;
const FAR_BACK_MS: i64 = 3_600_000;

/// What a run leaves for the checker.
pub struct History {
    pub workload: Rc<Workload>,
    /// Each entry with its steady time.
    pub journal: Vec<(Duration, Entry)>,
    /// What was left when time ran out, if it did.
    pub unfinished: Option<String>,
    /// Whether the clock was set far back while records were waiting.
    pub had_clock_far_back: bool,
}

struct Run {
    server: Rc<Server>,
    workload: Rc<Workload>,
    tasks: Tasks,
    /// By their ids, with those that have ended.
    hosts: Vec<Rc<Host>>,
    /// By steady time, and then in the order of planning. Each has a timer, so that the clock stops there.
    planned: BTreeMap<(Duration, usize), (Action, LocalBoxFuture<'static, ()>)>,
    actions_planned: usize,
    events_added: usize,
    had_clock_far_back: bool,
}

/// The same seed gives the same history.
pub fn run(seed: u64, bug: Option<Bug>) -> History {
    fastrand::seed(seed);
    let workload = Rc::new(Workload::random());
    let scenario = Scenario::random(workload.events.len(), bug);
    let mut run = Run {
        server: Rc::new(Server::new(scenario.injector, scenario.capacity)),
        workload,
        tasks: Tasks::default(),
        hosts: Vec::new(),
        planned: BTreeMap::new(),
        actions_planned: 0,
        events_added: 0,
        had_clock_far_back: false,
    };
    for _ in 0..scenario.hosts {
        run.act(Action::StartHost);
    }
    for (time, action) in scenario.actions {
        run.plan(time, action);
    }
    let unfinished = run.play().err();
    let journal = run.server.journal.take();
    History { workload: run.workload, journal, unfinished, had_clock_far_back: run.had_clock_far_back }
}

impl Run {
    fn play(&mut self) -> Result<(), String> {
        let clock = self.server.clock.clone();
        for _ in 0..MOST_TIMERS {
            self.tasks.run_until_stalled(&Context::from_waker(Waker::noop()));
            let now = clock.steady();
            if let Some(first) = self.planned.first_entry().filter(|first| first.key().0 <= now) {
                let (action, _) = first.remove();
                self.act(action);
            } else if self.planned.is_empty() && self.busy_hosts() == 0 && self.server.unacked() == 0 {
                return Ok(());
            } else if now > LONGEST_RUN || !clock.fire_next_timer() {
                break;
            }
        }
        let unacked = self.server.unacked();
        Err(format!("after {:?}, {unacked} messages are unacked and {} hosts busy", clock.steady(), self.busy_hosts()))
    }

    fn busy_hosts(&self) -> usize {
        self.hosts.iter().filter(|host| !host.is_idle()).count()
    }

    fn plan(&mut self, after: Duration, action: Action) {
        let time = self.server.clock.steady() + after;
        self.actions_planned += 1;
        self.planned.insert((time, self.actions_planned), (action, self.server.clock.sleep_until(time).boxed_local()));
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::AddEvent => {
                let (consumer, event) = self.workload.event(self.events_added, self.server.clock.now_ms());
                self.server.add_event(consumer, event);
                self.events_added += 1;
            }
            Action::StartHost => {
                self.hosts.push(Host::start(self.hosts.len(), &self.server, &self.workload, &self.tasks));
            }
            Action::Cut => self.strike(Fault::Cut, |host| host.engine.broker.link.cut(millis(..800))),
            Action::Redeliver => self.note_if(self.server.redeliver(), Fault::EarlyRedelivery),
            Action::Kill => self.replace(Fault::Kill, |host| host.set_state(State::Killed)),
            Action::Stop => self.replace(Fault::GracefulStop, Host::stop),
            Action::Stall => self.stall(),
            Action::Resume { host } => self.hosts[host].set_state(State::Running),
            Action::Reconnect => {
                for host in &self.hosts {
                    host.engine.broker.link.cut(Duration::ZERO);
                }
            }
            Action::StepClock { by_ms } => {
                self.server.clock.step_wall(by_ms);
                self.note_if(true, if by_ms < 0 { Fault::ClockSetBack } else { Fault::ClockSetForward });
            }
            Action::SetClockFarBack if self.busy_hosts() == 0 && self.server.is_only_waiting() => {
                self.had_clock_far_back = self.server.unacked() > 0;
                self.act(Action::StepClock { by_ms: -FAR_BACK_MS });
            }
            Action::SetClockFarBack => self.plan(millis(1..20), action),
        }
    }

    fn strike(&self, fault: Fault, strike: impl FnOnce(&Host)) {
        if let Some(victim) = self.victim() {
            self.note_if(true, fault);
            strike(&self.hosts[victim]);
        }
    }

    fn replace(&mut self, fault: Fault, end: impl FnOnce(&Host)) {
        if self.hosts.iter().any(|host| host.is_serving()) {
            self.strike(fault, end);
            self.plan(millis(..200), Action::StartHost);
        }
    }

    fn stall(&mut self) {
        let Some(victim) = self.victim() else { return };
        let time = LEASE_TERM + millis(50..700);
        self.note_if(self.holds_lease(victim), Fault::StalledHolder);
        self.hosts[victim].set_state(State::Stalled);
        self.plan(time, Action::Resume { host: victim });
        if fastrand::bool() && self.hosts[victim].engine.broker.link.hold_up(time) {
            self.note_if(true, Fault::LateRequests);
            // An event that is parked this late is a repeat, and lies unnoticed until the holder next looks.
            self.plan(time + millis(50..300), Action::Reconnect);
        }
    }

    /// A host that is serving, and more often than not the one with the lease.
    fn victim(&self) -> Option<usize> {
        let serving: Vec<_> = (0..self.hosts.len()).filter(|host| self.hosts[*host].is_serving()).collect();
        let holder = serving.iter().copied().find(|host| self.holds_lease(*host));
        holder.filter(|_| fastrand::bool()).or_else(|| fastrand::choice(serving))
    }

    fn holds_lease(&self, host: usize) -> bool {
        self.server.leases.is_held_by(host, self.server.clock.steady())
    }

    fn note_if(&self, has_struck: bool, fault: Fault) {
        if has_struck {
            self.server.journal.note(Entry::Injected(fault));
        }
    }
}
