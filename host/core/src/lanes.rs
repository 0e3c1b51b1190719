//! Keeps the events of each key in order, one at a time, while different keys run side by side.
//!
//! When an event must wait for a retry, it and those behind it move out of memory onto their key's shelf, which the
//! broker stores. This module only decides; its caller makes each [`Move`] and reports back.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    rc::Rc,
};

pub type Key = Rc<str>;

#[derive(Debug, PartialEq, Eq)]
pub enum Move<J> {
    /// Run this job, then call [`Lanes::ran`].
    Run(Key, J),
    /// Run the first job on the key's shelf, then call [`Lanes::ran`].
    Resume(Key),
    /// Put this job at the back of the key's shelf, then call [`Lanes::shelved`].
    Shelve(Key, J),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ran {
    /// The job succeeded or failed for good.
    Done,
    /// The job is at the front of the shelf, due at this time.
    WaitsUntil(u64),
    ShelfEmpty,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Shelf {
    #[default]
    Empty,
    /// Its first job is not due.
    Waiting,
    /// Its first job is due, and may well fail again.
    Retrying,
    /// Its jobs are succeeding, so new ones wait in memory until it is empty.
    Draining,
}

struct Lane<J> {
    inbox: VecDeque<J>,
    shelf: Shelf,
    running: bool,
    shelving: bool,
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
    pub fn arrive(&mut self, key: Key, job: J) {
        self.update(key, |lane| lane.inbox.push_back(job));
    }

    /// Notes a shelf that an earlier host left, or that a server's crash has brought back.
    pub fn found_shelf(&mut self, key: Key) {
        self.update(key, |lane| {
            if lane.shelf == Shelf::Empty {
                // No job may be shelved ahead of one that is running.
                lane.shelf = if lane.running { Shelf::Draining } else { Shelf::Retrying };
            }
        });
    }

    pub fn ran(&mut self, key: Key, ran: Ran) {
        if let Ran::WaitsUntil(due_ms) = ran {
            self.alarms.push(Reverse((due_ms, key.clone())));
        }
        self.update(key, |lane| {
            lane.running = false;
            lane.shelf = match (ran, lane.shelf) {
                (Ran::WaitsUntil(_), _) => Shelf::Waiting,
                // Only while draining is nothing being added, so only then can "empty" be believed.
                (Ran::Done, Shelf::Empty) | (Ran::ShelfEmpty, Shelf::Draining) => Shelf::Empty,
                _ => Shelf::Draining,
            };
        });
    }

    pub fn shelved(&mut self, key: Key) {
        self.update(key, |lane| lane.shelving = false);
    }

    pub fn next_alarm_ms(&self) -> Option<u64> {
        self.alarms.peek().map(|Reverse((due_ms, _))| *due_ms)
    }

    pub fn wake(&mut self, now_ms: u64) {
        while self.next_alarm_ms().is_some_and(|due_ms| due_ms <= now_ms)
            && let Some(Reverse((_, key))) = self.alarms.pop()
        {
            self.update(key, |lane| lane.shelf = Shelf::Retrying);
        }
    }

    pub fn next_move(&mut self) -> Option<Move<J>> {
        self.moves.pop_front()
    }

    /// How many keys are in backoff.
    pub fn keys_waiting(&self) -> usize {
        self.alarms.len()
    }

    /// How many keys have work in hand or on a shelf.
    pub fn keys(&self) -> usize {
        self.lanes.len()
    }

    fn update(&mut self, key: Key, change: impl FnOnce(&mut Lane<J>)) {
        let idle = || Lane { inbox: VecDeque::new(), shelf: Shelf::Empty, running: false, shelving: false };
        let lane = self.lanes.entry(key.clone()).or_insert_with(idle);
        change(lane);
        if matches!(lane.shelf, Shelf::Waiting | Shelf::Retrying) && !lane.shelving {
            match lane.inbox.pop_front() {
                Some(job) => {
                    lane.shelving = true;
                    self.moves.push_back(Move::Shelve(key.clone(), job));
                }
                None => lane.inbox.shrink_to_fit(),
            }
        }
        let next = match lane.shelf {
            _ if lane.running => return,
            Shelf::Waiting => return,
            Shelf::Draining if lane.shelving => return,
            Shelf::Retrying | Shelf::Draining => Move::Resume(key),
            Shelf::Empty => match lane.inbox.pop_front() {
                Some(job) => Move::Run(key, job),
                None => return drop(self.lanes.remove(&key)),
            },
        };
        lane.running = true;
        self.moves.push_back(next);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn each_key_finishes_in_order_however_moves_interleave() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut lanes, mut begun) = (Lanes::default(), Vec::new());
            let mut shelves: HashMap<Key, VecDeque<u32>> = HashMap::new();
            let mut finished: HashMap<Key, Vec<u32>> = HashMap::new();
            let (mut next_job, mut now_ms) = (0, 0);
            while next_job < 60 || lanes.keys() > 0 {
                now_ms += 1;
                assert!(now_ms < 10_000, "seed {seed} is stuck");
                lanes.wake(now_ms);
                if next_job < 60 && rng.bool() {
                    lanes.arrive((next_job % 3).to_string().into(), next_job);
                    next_job += 1;
                }
                if now_ms < 200 && rng.u8(..10) == 0 {
                    lanes.found_shelf(rng.u8(..3).to_string().into());
                }
                begun.extend(std::iter::from_fn(|| lanes.next_move()));
                let Some(at) = rng.choice(0..begun.len()) else { continue };
                let (key, job) = match begun.swap_remove(at) {
                    Move::Shelve(key, job) => {
                        shelves.entry(key.clone()).or_default().push_back(job);
                        lanes.shelved(key);
                        continue;
                    }
                    Move::Run(key, job) => (key, Some(job)),
                    Move::Resume(key) => (key.clone(), shelves.entry(key).or_default().pop_front()),
                };
                let ran = match job {
                    None => Ran::ShelfEmpty,
                    Some(job) if rng.u8(..4) == 0 => {
                        shelves.entry(key.clone()).or_default().push_front(job);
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
        lanes.arrive("a".into(), 1);
        lanes.arrive("a".into(), 2);
        assert_eq!([lanes.next_move(), lanes.next_move()], [Some(Move::Run("a".into(), 1)), None]);
        lanes.ran("a".into(), Ran::WaitsUntil(100));
        lanes.arrive("b".into(), 3);
        assert_eq!(lanes.next_move(), Some(Move::Shelve("a".into(), 2)));
        assert_eq!(lanes.next_move(), Some(Move::Run("b".into(), 3)));
    }
}
