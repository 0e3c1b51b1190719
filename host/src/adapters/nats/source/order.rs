//! Notices when an ordered route's messages have a gap, and gets back the missing ones before any later is passed on.

use super::{consumer::Pulled, puller::Puller};
use crate::{
    adapters::nats::client::{info::ConsumerInfo, wire::Stamp},
    backoff::Backoff,
};

/// Messages further back than this many sequences are left to the ack wait.
const MOST_NAKS: u64 = 100_000;

/// Whether messages can be passed on as they come.
pub enum Continuity {
    Irrelevant,
    /// Nothing is missing up to this consumer sequence.
    Unbroken(u64),
    /// Some may be missing. What has come since is withheld until they have come too.
    Broken(Withheld),
}

pub struct Withheld {
    pub messages: Vec<Pulled>,
    /// The consumer sequence by which the server had dealt with all of this host's acks.
    quiet_since: u64,
}

impl Continuity {
    pub fn broken() -> Self {
        Self::Broken(Withheld { messages: Vec::new(), quiet_since: u64::MAX })
    }

    pub fn is_broken(&self) -> bool {
        matches!(self, Self::Broken(_))
    }

    /// Notes a message. `highest` is the highest stream sequence before it.
    pub fn follow(&mut self, stamp: Stamp, highest: u64) {
        match self {
            Self::Unbroken(last) if stamp.consumer_sequence == *last + 1 && stamp.sequence > highest => *last += 1,
            Self::Unbroken(_) => *self = Self::broken(),
            _ => {}
        }
    }
}

impl Withheld {
    /// Forgets the messages that the server may not count as pending, since each would hide one that is missing. An
    /// early one may repeat an event that has been acked since, and a server that crashes forgets its latest.
    fn keep_only_pending(&mut self, info: &ConsumerInfo) {
        self.quiet_since = self.quiet_since.min(info.delivered.consumer_seq);
        let is_doubtful = |pulled: &mut Pulled| {
            let stamp = pulled.ack.stamp;
            stamp.consumer_sequence <= self.quiet_since || stamp.sequence > info.delivered.stream_seq
        };
        for doubtful in self.messages.extract_if(.., is_doubtful) {
            doubtful.ack.forget();
        }
    }
}

impl Puller {
    /// If there is a gap, naks the missing messages and returns how many they are. The gap is closed when every
    /// pending message of the consumer is here.
    pub(super) async fn restore_order(&mut self) -> Option<usize> {
        let Continuity::Broken(withheld) = &self.continuity else { return None };
        let info = self.standstill(withheld.messages.len()).await;
        let Continuity::Broken(withheld) = &mut self.continuity else { return None };
        withheld.keep_only_pending(&info);
        let missing = (info.num_ack_pending as usize).saturating_sub(withheld.messages.len());
        if missing > 0 {
            self.nak_missing(&info).await;
            return Some(missing);
        }
        let mut messages = std::mem::take(&mut withheld.messages);
        self.highest = info.delivered.stream_seq;
        self.continuity = Continuity::Unbroken(info.delivered.consumer_seq);
        messages.sort_by_key(|pulled| pulled.ack.stamp.sequence);
        for pulled in messages {
            self.pass_on(pulled);
        }
        None
    }

    /// Only with nothing running and nobody else pulling does the server's count of pending messages stand still.
    async fn standstill(&self, withheld: usize) -> ConsumerInfo {
        self.window.drained_to(withheld).await;
        let mut backoff = Backoff::default();
        loop {
            self.in_flight.send_naks().await;
            if self.client.connection.confirm_acks(&self.consumer.info).await.is_ok()
                && let Ok(Some(info)) = self.info().await
                && info.num_waiting == 0
            {
                return info;
            }
            backoff.pause().await;
        }
    }

    async fn nak_missing(&self, info: &ConsumerInfo) {
        let last = info.delivered;
        for sequence in self.floor(info).max(last.stream_seq.saturating_sub(MOST_NAKS))..=last.stream_seq {
            self.nak_unseen(sequence, last.consumer_seq).await;
        }
        // If the pull overtakes the naks it brings newer events, which are then withheld too.
        let _ = self.client.connection.confirm_acks(info).await;
    }
}
