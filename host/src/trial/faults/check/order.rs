//! Checks the calls of the ordered route. A key's calls may go back and run on from there, as in 1 2 3 2 3 4, but
//! never skip an event or end on an old one, as in 1 2 3 4 2.

use std::collections::BTreeMap;

use super::{Breach, Findings, Outcomes};
use crate::{
    adapters::memory::faults::{Entry, HostId},
    trial::faults::workload::{Workload, event_number},
};

pub struct Keys<'a> {
    workload: &'a Workload,
    /// The host that was last given the lease.
    holder: Option<HostId>,
    lanes: BTreeMap<u8, Lane>,
}

#[derive(Default)]
struct Lane {
    /// The numbers of the key's events, in the stream's order.
    events: Vec<usize>,
    /// The events that have been called, each by its place among those, from 1.
    calls: Vec<usize>,
    /// Whether the present holder has a call running. One that a former holder had begun may go on beside it.
    is_running: bool,
    /// A write that a former holder had begun has parked an event, which may then run out of its turn.
    has_late_write: bool,
}

impl<'a> Keys<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        let mut lanes = BTreeMap::<_, Lane>::new();
        for (event, script) in workload.events.iter().enumerate() {
            if let Some(key) = script.key {
                lanes.entry(key).or_default().events.push(event);
            }
        }
        Self { workload, holder: None, lanes }
    }

    pub fn follow(&mut self, entry: &Entry, outcomes: &Outcomes<'_>, findings: &mut Findings) {
        let holder = self.holder;
        match entry {
            Entry::Leased { host } => {
                self.holder = Some(*host);
                for lane in self.lanes.values_mut() {
                    lane.is_running = false;
                }
            }
            Entry::Called { host, subject, .. } => {
                let Some(lane) = self.lane(subject) else { return };
                if holder != Some(*host) {
                    findings.push((Breach::Overlap, format!("host {host} called {subject} without the lease")));
                } else if std::mem::replace(&mut lane.is_running, true) {
                    findings.push((Breach::Overlap, format!("{subject} was called beside another call of its key")));
                }
                findings.extend(lane.follow_call(subject, outcomes).map(|what| (Breach::Order, what)));
            }
            Entry::CallEnded { host, subject, .. } if holder == Some(*host) => {
                if let Some(lane) = self.lane(subject) {
                    lane.is_running = false;
                }
            }
            Entry::RecordStored { host, place, subject, .. } if place.is_parked() && holder != Some(*host) => {
                self.lane(subject).expect("only ordered events are parked").has_late_write = true;
            }
            _ => {}
        }
    }

    pub fn finish(&self, findings: &mut Findings) {
        for (key, Lane { events, calls, has_late_write, .. }) in &self.lanes {
            if calls.last() != Some(&events.len()) && !has_late_write {
                let what = format!("the calls of key {key} do not end on the last of its {}: {calls:?}", events.len());
                findings.push((Breach::Order, what));
            }
        }
    }

    /// None on the unordered route.
    fn lane(&mut self, subject: &str) -> Option<&mut Lane> {
        self.lanes.get_mut(&self.workload.events[event_number(subject)].key?)
    }
}

impl Lane {
    /// Says how the call is out of order, if it is.
    fn follow_call(&mut self, subject: &str, outcomes: &Outcomes<'_>) -> Option<String> {
        let earlier = self.events.binary_search(&event_number(subject)).expect("it is of this key");
        let latest = self.calls.last().copied().unwrap_or(0);
        if earlier + 1 != latest {
            self.calls.push(earlier + 1);
        }
        if self.has_late_write {
            return None;
        }
        if earlier > latest {
            return Some(format!("the calls of a key skip forward to {subject}: {:?}", self.calls));
        }
        let missing = outcomes.first_missing(*self.events[..earlier].last()?)?;
        Some(format!("{subject} was called before {missing} was stored"))
    }
}
