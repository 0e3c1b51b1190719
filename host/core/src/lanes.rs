//! Keeps the events of each key in order, one at a time, while different keys run side by side.
//!
//! When an event must wait for a retry, it and the later events of its key are parked: they leave memory for the
//! broker's storage. This module only decides. Its caller makes each [`Move`] and reports back.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    rc::Rc,
};

/// What a key may keep in memory while its parked events drain. More would crowd out other keys.
const MOST_BYTES_WHILE_DRAINING: usize = 1 << 20;
/// A small event counts as this much, so that the bound above is also one of 64 events.
const LEAST_BYTES: usize = 16 << 10;
/// Parking is quicker than draining, so without this bound a busy key would never catch up.
const MOST_PARKED_WHILE_DRAINING: u32 = 50_000;

pub type Key = Rc<str>;

#[derive(Debug, PartialEq, Eq)]
pub enum Move<J> {
    /// Run this job, then call [`Lanes::ran`].
    Run(Key, J),
    /// Run the key's first parked job, then call [`Lanes::ran`]. `is_due` says that the job's wait has been served.
    Resume { key: Key, is_due: bool },
    /// Park this job behind the key's others, then call [`Lanes::parked`].
    Park(Key, J),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ran {
    /// The job succeeded or failed for good.
    Done,
    /// The job is parked in front of the key's others, until this time.
    WaitsUntil(u64),
    NothingParked,
}

/// The state of a key's parked jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Parked {
    None,
    /// The first is not due.
    Waiting,
    /// The first is due, and may well fail again.
    Retrying,
    /// They are succeeding, so new jobs wait in memory for them, unless there are many.
    Draining,
    /// None was found, but one was being parked at the time. No more are parked until that one has been looked for.
    Emptying,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Running {
    Nothing,
    FromMemory,
    /// With what has been parked since the lookup began, which the lookup may have missed.
    FromStorage(Meanwhile),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Meanwhile {
    Nothing,
    Parking,
    Parked,
}

struct Lane<J> {
    /// The jobs in memory, each with its size.
    inbox: VecDeque<(J, usize)>,
    inbox_bytes: usize,
    parked: Parked,
    running: Running,
    is_parking: bool,
    parked_while_draining: u32,
}

pub struct Lanes<J> {
    lanes: foldhash::HashMap<Key, Lane<J>>,
    alarms: BinaryHeap<Reverse<(u64, Key)>>,
    moves: VecDeque<Move<J>>,
}

impl<J> Default for Lanes<J> {
    fn default() -> Self {
        Self { lanes: Default::default(), alarms: Default::default(), moves: Default::default() }
    }
}

impl<J> Lanes<J> {
    pub fn arrive(&mut self, key: Key, job: J, bytes: usize) {
        let bytes = bytes.max(LEAST_BYTES);
        self.update(key, |lane| {
            lane.inbox.push_back((job, bytes));
            lane.inbox_bytes += bytes;
        });
    }

    /// Notes parked jobs that an earlier host left, or that a server's crash has brought back.
    pub fn found_parked(&mut self, key: Key) {
        self.update(key, |lane| {
            if lane.parked == Parked::None {
                lane.parked = Parked::Draining;
            }
        });
    }

    pub fn ran(&mut self, key: Key, ran: Ran) {
        if let Ran::WaitsUntil(due_ms) = ran {
            self.alarms.push(Reverse((due_ms, key.clone())));
        }
        self.update(key, |lane| {
            lane.parked = match (ran, lane.running) {
                (Ran::WaitsUntil(_), _) => Parked::Waiting,
                (Ran::Done, Running::FromMemory) => lane.parked,
                (Ran::Done, _) => Parked::Draining,
                (Ran::NothingParked, Running::FromStorage(Meanwhile::Nothing)) => Parked::None,
                // It must not wait for the next to be parked, which may need the room that this one takes.
                (Ran::NothingParked, Running::FromStorage(Meanwhile::Parked)) => Parked::Draining,
                (Ran::NothingParked, _) => Parked::Emptying,
            };
            lane.running = Running::Nothing;
            if lane.parked == Parked::None {
                lane.parked_while_draining = 0;
            }
        });
    }

    pub fn parked(&mut self, key: Key) {
        self.update(key, |lane| {
            lane.is_parking = false;
            lane.note(Meanwhile::Parked);
        });
    }

    pub fn next_alarm_ms(&self) -> Option<u64> {
        self.alarms.peek().map(|Reverse((due_ms, _))| *due_ms)
    }

    pub fn wake(&mut self, now_ms: u64) {
        while self.next_alarm_ms().is_some_and(|due_ms| due_ms <= now_ms)
            && let Some(Reverse((_, key))) = self.alarms.pop()
        {
            self.update(key, |lane| lane.parked = Parked::Retrying);
        }
    }

    pub fn next_move(&mut self) -> Option<Move<J>> {
        self.moves.pop_front()
    }

    /// How many keys are in backoff.
    pub fn keys_waiting(&self) -> usize {
        self.alarms.len()
    }

    /// How many keys have jobs, in memory or parked.
    pub fn keys(&self) -> usize {
        self.lanes.len()
    }

    fn update(&mut self, key: Key, change: impl FnOnce(&mut Lane<J>)) {
        let lane = self.lanes.entry(key.clone()).or_insert_with(Lane::idle);
        change(lane);
        if let Some(job) = lane.begin_parking() {
            self.moves.push_back(Move::Park(key.clone(), job));
        }
        match lane.parked {
            _ if lane.running != Running::Nothing => {}
            Parked::Waiting => {}
            Parked::Emptying if lane.is_parking => {}
            Parked::Retrying | Parked::Draining | Parked::Emptying => {
                lane.running =
                    Running::FromStorage(if lane.is_parking { Meanwhile::Parking } else { Meanwhile::Nothing });
                self.moves.push_back(Move::Resume { key, is_due: lane.parked == Parked::Retrying });
            }
            Parked::None => match lane.pop() {
                Some(job) => {
                    lane.running = Running::FromMemory;
                    self.moves.push_back(Move::Run(key, job));
                }
                None => drop(self.lanes.remove(&key)),
            },
        }
    }
}

impl<J> Lane<J> {
    fn idle() -> Self {
        Self {
            inbox: VecDeque::new(),
            inbox_bytes: 0,
            parked: Parked::None,
            running: Running::Nothing,
            is_parking: false,
            parked_while_draining: 0,
        }
    }

    fn note(&mut self, happened: Meanwhile) {
        if let Running::FromStorage(meanwhile) = &mut self.running {
            *meanwhile = happened.max(*meanwhile);
        }
    }

    fn pop(&mut self) -> Option<J> {
        let (job, bytes) = self.inbox.pop_front()?;
        self.inbox_bytes -= bytes;
        Some(job)
    }

    /// Takes the job that should be parked now, if any should.
    fn begin_parking(&mut self) -> Option<J> {
        let should_park = match self.parked {
            Parked::None | Parked::Emptying => false,
            Parked::Waiting | Parked::Retrying => true,
            Parked::Draining => {
                self.inbox_bytes > MOST_BYTES_WHILE_DRAINING && self.parked_while_draining < MOST_PARKED_WHILE_DRAINING
            }
        };
        // After a crash parked jobs run first, so none may be parked behind a job that is only in memory.
        if !should_park || self.is_parking || self.running == Running::FromMemory {
            return None;
        }
        let Some(job) = self.pop() else {
            self.inbox.shrink_to_fit();
            return None;
        };
        self.is_parking = true;
        self.parked_while_draining += u32::from(self.parked == Parked::Draining);
        self.note(Meanwhile::Parking);
        Some(job)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    /// A move that has begun. A lookup reads storage at one moment and reports at a later one.
    enum Begun {
        Move(Move<u32>),
        LookedUp(Key, Option<u32>),
    }

    #[test]
    fn each_key_finishes_in_order_however_moves_interleave() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut lanes = Lanes::default();
            let mut begun = Vec::new();
            let mut storage: HashMap<Key, VecDeque<u32>> = HashMap::new();
            let mut finished: HashMap<Key, Vec<u32>> = HashMap::new();
            let mut next_job = 0;
            let mut now_ms = 0;
            while next_job < 60 || lanes.keys() > 0 {
                now_ms += 1;
                assert!(now_ms < 10_000, "seed {seed} is stuck");
                lanes.wake(now_ms);
                if next_job < 60 && rng.bool() {
                    lanes.arrive((next_job % 3).to_string().into(), next_job, rng.usize(..MOST_BYTES_WHILE_DRAINING));
                    next_job += 1;
                }
                if now_ms < 200 && rng.u8(..10) == 0 {
                    lanes.found_parked(rng.u8(..3).to_string().into());
                }
                begun.extend(std::iter::from_fn(|| lanes.next_move()).map(Begun::Move));
                let Some(at) = rng.choice(0..begun.len()) else { continue };
                let (key, job) = match begun.swap_remove(at) {
                    Begun::Move(Move::Park(key, job)) => {
                        storage.entry(key.clone()).or_default().push_back(job);
                        lanes.parked(key);
                        continue;
                    }
                    Begun::Move(Move::Resume { key, .. }) => {
                        begun.push(Begun::LookedUp(key.clone(), storage.entry(key).or_default().pop_front()));
                        continue;
                    }
                    Begun::Move(Move::Run(key, job)) => (key, Some(job)),
                    Begun::LookedUp(key, job) => (key, job),
                };
                let ran = match job {
                    None => Ran::NothingParked,
                    Some(job) if rng.u8(..4) == 0 => {
                        storage.entry(key.clone()).or_default().push_front(job);
                        Ran::WaitsUntil(now_ms + rng.u64(..20))
                    }
                    Some(job) => {
                        finished.entry(key.clone()).or_default().push(job);
                        Ran::Done
                    }
                };
                lanes.ran(key, ran);
            }
            for key in 0..3 {
                let expected: Vec<_> = (key..60).step_by(3).collect();
                assert_eq!(finished[key.to_string().as_str()], expected, "seed {seed}");
            }
        }
    }

    #[test]
    fn a_key_in_backoff_leaves_memory_and_holds_up_no_other() {
        let mut lanes = Lanes::default();
        lanes.arrive("a".into(), 1, 0);
        lanes.arrive("a".into(), 2, 0);
        assert_eq!([lanes.next_move(), lanes.next_move()], [Some(Move::Run("a".into(), 1)), None]);
        lanes.ran("a".into(), Ran::WaitsUntil(100));
        lanes.arrive("b".into(), 3, 0);
        assert_eq!(lanes.next_move(), Some(Move::Park("a".into(), 2)));
        assert_eq!(lanes.next_move(), Some(Move::Run("b".into(), 3)));
    }

    #[test]
    fn a_job_that_a_lookup_missed_is_resumed_though_the_next_cannot_be_parked() {
        let mut lanes = Lanes::default();
        lanes.found_parked("a".into());
        for job in 1..=3 {
            lanes.arrive("a".into(), job, MOST_BYTES_WHILE_DRAINING);
        }
        lanes.parked("a".into());
        assert_eq!(std::iter::from_fn(|| lanes.next_move()).last(), Some(Move::Park("a".into(), 2)));
        lanes.ran("a".into(), Ran::NothingParked);
        assert_eq!(lanes.next_move(), Some(Move::Resume { key: "a".into(), is_due: false }));
    }

    #[test]
    fn a_draining_key_parks_what_would_crowd_out_others_but_not_for_ever() {
        let mut lanes = Lanes::default();
        lanes.found_parked("a".into());
        assert_eq!(lanes.next_move(), Some(Move::Resume { key: "a".into(), is_due: false }));
        let mut parked = Vec::new();
        for job in 0..MOST_PARKED_WHILE_DRAINING + 1_000 {
            lanes.arrive("a".into(), job, 0);
            if let Some(Move::Park(key, first)) = lanes.next_move() {
                assert_eq!(job - first, 64);
                parked.push(first);
                lanes.parked(key);
            }
        }
        assert!(parked.into_iter().eq(0..MOST_PARKED_WHILE_DRAINING));
    }
}
