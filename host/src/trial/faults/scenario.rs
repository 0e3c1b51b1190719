//! What befalls the hosts in a run, and when.

use std::{ops::RangeBounds, time::Duration};

use crate::adapters::memory::faults::{Bug, Fault, Injector};

/// Events arrive and hosts are disturbed only until then.
const BUSY_MS: u64 = 300;
const REQUESTS_FAIL_UNTIL: Duration = Duration::from_millis(1_500);

#[derive(Debug)]
pub struct Scenario {
    pub hosts: usize,
    pub injector: Injector,
    /// How many records the store takes.
    pub capacity: usize,
    /// Each with its steady time.
    pub actions: Vec<(Duration, Action)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    AddEvent,
    StartHost,
    Cut,
    Redeliver,
    Kill,
    Stop,
    Stall,
    Resume {
        host: usize,
    },
    /// Every host's link is cut for an instant, which has the holder of the lease look for parked keys again.
    Reconnect,
    StepClock {
        by_ms: i64,
    },
    /// By far more than a run may last. It is put off until a moment at which all that is unfinished waits as a record.
    SetClockFarBack,
}

impl Scenario {
    pub fn random(events: usize, bug: Option<Bug>) -> Self {
        let mut scenario = if fastrand::u8(..10) == 0 { Self::with_clock_far_back() } else { Self::with_faults() };
        scenario.injector.bug = bug;
        // In a burst, a key's events run while the acks of its earlier ones are still under way.
        let last_ms = if fastrand::bool() { BUSY_MS / 10 } else { BUSY_MS };
        scenario.actions.extend((0..events).map(|_| (millis(..last_ms), Action::AddEvent)));
        scenario
    }

    /// Each run has only some kinds of fault, since one kind can keep a run from the states in which another bites.
    fn with_faults() -> Self {
        let enabled = Fault::OF_REQUESTS.into_iter().filter(|_| fastrand::u8(..3) == 0).collect();
        let injector = Injector { enabled, percent: fastrand::u8(5..30), until: REQUESTS_FAIL_UNTIL, bug: None };
        let capacity = if fastrand::u8(..5) == 0 { fastrand::usize(1..=3) } else { usize::MAX };
        let actions = (0..fastrand::u8(..=3)).map(|_| (millis(..BUSY_MS), Action::disturbance())).collect();
        Self { hosts: 2, injector, capacity, actions }
    }

    /// A host can tell how long a record has left to wait only if it saw the record before the clock was set back.
    /// So here there is one host, and nothing interrupts it.
    fn with_clock_far_back() -> Self {
        let actions = vec![(millis(..BUSY_MS / 2), Action::SetClockFarBack)];
        Self { hosts: 1, injector: Injector::default(), capacity: usize::MAX, actions }
    }
}

impl Action {
    fn disturbance() -> Self {
        match fastrand::u8(..12) {
            0..2 => Self::Cut,
            2 => Self::Redeliver,
            3..5 => Self::Kill,
            5..7 => Self::Stop,
            7..10 => Self::Stall,
            10 => Self::StepClock { by_ms: fastrand::i64(1..3_600_000) },
            _ => Self::StepClock { by_ms: -fastrand::i64(1..2_000) },
        }
    }
}

pub fn millis(range: impl RangeBounds<u64>) -> Duration {
    Duration::from_millis(fastrand::u64(range))
}
