//! All that happens in a run, in order, for a checker to read.

use std::{cell::RefCell, rc::Rc, time::Duration};

use sandpost_core::{
    lanes::Key,
    names::{Position, Queue},
};

use super::Fault;
use crate::clock::Clock;

/// A host that replaces another has a new one.
pub type HostId = usize;

/// Where a message lies on the server. A route is known by its consumer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Events(Rc<str>),
    Retries(Rc<str>),
    Delays,
    Front(Rc<str>, Key),
    Back(Rc<str>, Key),
    DeadLetters,
    Outputs,
}

/// A job is known by its event's subject, and by its `round`: the number of retries that came before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Called {
        host: HostId,
        subject: String,
        step: &'static str,
        attempt: u32,
    },
    /// The call has returned, or has been dropped.
    CallEnded {
        host: HostId,
        subject: String,
        step: &'static str,
    },
    OutputStored {
        subject: String,
    },
    RecordStored {
        host: HostId,
        place: Place,
        subject: String,
        round: u32,
    },
    DeadLetterStored {
        subject: String,
        step: String,
    },
    /// The engine has asked for the ack, whatever then becomes of it.
    Acked {
        host: HostId,
        place: Place,
        subject: String,
        round: u32,
    },
    Leased {
        host: HostId,
    },
    Injected(Fault),
}

pub struct Journal {
    clock: Clock,
    entries: RefCell<Vec<(Duration, Entry)>>,
}

impl Journal {
    pub(super) fn new(clock: &Clock) -> Self {
        Self { clock: clock.clone(), entries: RefCell::default() }
    }

    pub fn note(&self, entry: Entry) {
        self.entries.borrow_mut().push((self.clock.steady(), entry));
    }

    /// Each with its steady time.
    pub fn take(&self) -> Vec<(Duration, Entry)> {
        self.entries.take()
    }
}

impl Place {
    pub fn is_parked(&self) -> bool {
        matches!(self, Self::Front(..) | Self::Back(..))
    }
}

impl From<Queue<'_>> for Place {
    fn from(queue: Queue<'_>) -> Self {
        match queue {
            Queue::Retry { consumer } => Self::Retries(consumer.into()),
            Queue::Delay => Self::Delays,
            Queue::Failed { .. } => Self::DeadLetters,
            Queue::Parked { consumer, key, position: Position::Front } => Self::Front(consumer.into(), key.into()),
            Queue::Parked { consumer, key, position: Position::Back } => Self::Back(consumer.into(), key.into()),
        }
    }
}
