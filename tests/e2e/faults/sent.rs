//! The events that a run sends, and what is to become of each.

use sandpost_tests::Message;
use serde_json::json;

/// How the `flaky` guest treats an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Passes,
    FailsTwice,
    TrapsOnce,
    AsksToWait,
    /// Its output is a delayed message.
    Delays,
    /// Every attempt fails.
    Doomed,
    /// Any run may pass or fail for good.
    Fickle,
}

impl Fate {
    pub fn draw(rng: &mut fastrand::Rng) -> Self {
        let rare = [Self::FailsTwice, Self::TrapsOnce, Self::AsksToWait, Self::Delays, Self::Doomed, Self::Fickle];
        rare.get(rng.usize(..200)).copied().unwrap_or(Self::Passes)
    }

    pub fn may_fail_for_good(self) -> bool {
        matches!(self, Self::Doomed | Self::Fickle)
    }

    /// An event that fails for good gives up its place in its key's order, and a delay is meant to.
    pub fn keeps_its_place(self) -> bool {
        !matches!(self, Self::Delays | Self::Doomed | Self::Fickle)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SentEvent {
    /// Its index among all that were sent.
    pub number: usize,
    pub fate: Fate,
    /// Only on the ordered route.
    pub key: Option<u32>,
    /// Where the server stored it, which is what "in order" refers to.
    pub sequence: u64,
}

impl SentEvent {
    pub fn message(&self) -> Message {
        let subject = if self.key.is_some() { "in.keyed" } else { "in.plain" };
        Message::json(subject, json!({"number": self.number, "fate": format!("{:?}", self.fate), "key": self.key}))
    }
}

/// The number of the event that an input, an output or a failed entry belongs to.
pub fn number(message: &Message) -> usize {
    message.data()["number"].as_u64().unwrap() as usize
}
