//! What the runs came upon, so that they cannot pass by doing nothing.

use std::collections::BTreeSet;

use super::run::History;
use crate::adapters::memory::faults::{Entry, Fault, Place};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sight {
    Injected(Fault),
    Retry,
    DelayedOutput,
    DeadLetter,
    ParkedInFront,
    ParkedAtBack,
    ParkedWhileDraining,
    RepeatedCall,
    NewHolder,
    ClockFarBack,
}

impl Sight {
    pub fn all() -> impl Iterator<Item = Self> {
        let faults = Fault::OF_REQUESTS.into_iter().chain(Fault::OTHERS).map(Self::Injected);
        faults.chain([
            Self::Retry,
            Self::DelayedOutput,
            Self::DeadLetter,
            Self::ParkedInFront,
            Self::ParkedAtBack,
            Self::ParkedWhileDraining,
            Self::RepeatedCall,
            Self::NewHolder,
            Self::ClockFarBack,
        ])
    }
}

pub fn sights(history: &History) -> BTreeSet<Sight> {
    let mut sights = BTreeSet::from_iter(history.had_clock_far_back.then_some(Sight::ClockFarBack));
    let mut calls = BTreeSet::new();
    let mut holders = BTreeSet::new();
    // The keys that have finished an event from the back since they last had one in front.
    let mut draining = BTreeSet::new();
    let mut in_front = BTreeSet::new();
    for (_, entry) in &history.journal {
        sights.extend(match entry {
            Entry::Injected(fault) => {
                // A fault can hold up a write that was begun before its key began to drain.
                draining.clear();
                Some(Sight::Injected(*fault))
            }
            Entry::Called { subject, step, attempt, .. } => {
                (!calls.insert((subject, step, attempt))).then_some(Sight::RepeatedCall)
            }
            Entry::Leased { host } => (holders.insert(host) && holders.len() > 1).then_some(Sight::NewHolder),
            Entry::DeadLetterStored { .. } => Some(Sight::DeadLetter),
            Entry::RecordStored { place: Place::Retries(_), .. } => Some(Sight::Retry),
            Entry::RecordStored { place: Place::Delays, .. } => Some(Sight::DelayedOutput),
            Entry::RecordStored { place: Place::Front(_, key), subject, .. } => {
                draining.remove(key);
                in_front.insert(subject);
                Some(Sight::ParkedInFront)
            }
            Entry::RecordStored { place: Place::Back(_, key), .. } => {
                Some(if draining.contains(key) { Sight::ParkedWhileDraining } else { Sight::ParkedAtBack })
            }
            Entry::Acked { place: Place::Back(_, key), subject, .. } if !in_front.contains(subject) => {
                draining.insert(key);
                None
            }
            _ => None,
        });
    }
    sights
}
