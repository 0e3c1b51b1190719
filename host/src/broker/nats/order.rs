//! Notices when an ordered route's deliveries have a gap, and gets back the missing ones before any later is passed on.

use super::{Delivery, info::ConsumerInfo, outbox::Backoff, puller::Puller, wire::Stamp};

/// Older deliveries than this many sequences back are left to the ack wait.
const MOST_NAKS: u64 = 100_000;

/// Whether deliveries can be passed on as they come.
pub enum Order {
    Irrelevant,
    /// Nothing is missing up to this consumer sequence.
    Unbroken(u64),
    /// Some may be missing. What has come since is kept back until they have too.
    Broken(KeptBack),
}

pub struct KeptBack {
    pub deliveries: Vec<Delivery>,
    /// The consumer sequence by which the server had dealt with all of this host's acknowledgements.
    quiet_since: u64,
}

impl Order {
    pub fn broken() -> Self {
        Self::Broken(KeptBack { deliveries: Vec::new(), quiet_since: u64::MAX })
    }

    /// Notes a delivery. `highest` is the highest sequence before it.
    pub fn follow(&mut self, stamp: Stamp, highest: u64) {
        match self {
            Self::Unbroken(last) if stamp.consumer_sequence == *last + 1 && stamp.sequence > highest => *last += 1,
            Self::Unbroken(_) => *self = Self::broken(),
            _ => {}
        }
    }
}

impl KeptBack {
    /// Lets go of those that the server may not count as pending, since each would hide one that is missing. An early
    /// one may repeat an event that has been settled since, and a server that crashes forgets its latest.
    fn keep_only_pending(&mut self, info: &ConsumerInfo) {
        self.quiet_since = self.quiet_since.min(info.delivered.consumer_seq);
        let is_doubtful = |delivery: &mut Delivery| {
            let stamp = delivery.receipt.stamp;
            stamp.consumer_sequence <= self.quiet_since || stamp.sequence > info.delivered.stream_seq
        };
        self.deliveries.extract_if(.., is_doubtful).for_each(|delivery| delivery.receipt.forget());
    }
}

impl Puller {
    /// If the order is broken, returns how many deliveries are still missing, once they have been handed back to be
    /// pulled. It is whole again when every unacknowledged event of the consumer is held here.
    pub async fn restore_order(&mut self) -> Option<usize> {
        let Order::Broken(kept) = &self.order else { return None };
        let info = self.standstill(kept.deliveries.len()).await;
        let Order::Broken(kept) = &mut self.order else { return None };
        kept.keep_only_pending(&info);
        let missing = (info.num_ack_pending as usize).saturating_sub(kept.deliveries.len());
        if missing > 0 {
            self.hand_back_missing(&info).await;
            return Some(missing);
        }
        let mut deliveries = std::mem::take(&mut kept.deliveries);
        (self.highest, self.order) = (info.delivered.stream_seq, Order::Unbroken(info.delivered.consumer_seq));
        deliveries.sort_by_key(|delivery| delivery.receipt.stamp.sequence);
        deliveries.into_iter().for_each(|delivery| self.pass_on(delivery));
        None
    }

    /// Only with nothing running and nobody else pulling does the server's count stand still.
    async fn standstill(&self, kept_back: usize) -> ConsumerInfo {
        while self.ledger.len() > kept_back {
            self.ledger.changed.notified().await;
        }
        let mut backoff = Backoff::default();
        loop {
            self.ledger.hand_back().await;
            if self.nats.confirm_acknowledgements(&self.placement.consumer).await.is_ok()
                && let Ok(Some(info)) = self.info().await
                && info.num_waiting == 0
            {
                return info;
            }
            backoff.pause().await;
        }
    }

    async fn hand_back_missing(&self, info: &ConsumerInfo) {
        let last = info.delivered;
        for sequence in self.floor(info).max(last.stream_seq.saturating_sub(MOST_NAKS))..=last.stream_seq {
            self.hand_back_unseen(sequence, last.consumer_seq).await;
        }
        // If the pull overtakes them it brings newer events, which are then kept back too.
        let _ = self.nats.confirm_acknowledgements(info).await;
    }
}
