//! Gets back deliveries that were lost on their way: those that the client cannot parse, and those that would
//! otherwise come out of order.

use std::time::{Duration, Instant};

use super::{
    Delivery, Reading,
    api::{ApiError, ConsumerInfo},
    outbox::Backoff,
    puller::{Order, Puller},
    wire::Stamp,
};

/// A second disconnect within this time is probably caused by a message that is being delivered again.
const REPEAT_WITHIN: Duration = Duration::from_secs(30);
/// Older deliveries than this many sequences back are left to the ack wait.
const MOST_NAKS: u64 = 100_000;

impl Puller {
    /// After a disconnect, looks among the deliveries that never arrived for any that may have caused it.
    pub async fn rescue(&mut self) {
        let repeated = self.last_disconnect.replace(Instant::now()).is_some_and(|last| last.elapsed() < REPEAT_WITHIN);
        if self.reading == Reading::Records {
            return;
        }
        self.nats.link.connected().await;
        let Ok(Some(info)) = self.info().await else { return };
        let (floor, unseen) = (self.floor(&info), self.highest + 1);
        // If a search fails, the message drops the connection again and is looked for again.
        let mut found = self.search(floor.max(unseen), &info).await.unwrap_or(false);
        if !found && repeated && floor < unseen {
            found = self.search(floor, &info).await.unwrap_or(false);
        }
        if found {
            self.isolate().await;
        }
    }

    /// Passes on each unparseable message from `from` on, and hands back the others that were lost behind the first.
    async fn search(&mut self, mut from: u64, info: &ConsumerInfo) -> Result<bool, ApiError> {
        let (last, filter, mut found) = (info.delivered, info.filter(), false);
        while from <= last.stream_seq
            && let Some(stored) = self.nats.api.next_message(&info.stream_name, filter.as_str(), from).await?
            && stored.sequence <= last.stream_seq
        {
            from = stored.sequence + 1;
            if stored.fault.is_some() {
                found = true;
                let stamp = Stamp {
                    sequence: stored.sequence,
                    consumer_sequence: last.consumer_seq,
                    timestamp_ns: stored.timestamp_ns,
                    pending: 0,
                };
                let reply = info.acknowledgement_subject(stamp.sequence, stamp.consumer_sequence).into();
                if let Some(receipt) = self.ledger.enter(stamp, reply, stored.post.size()) {
                    self.pass_on(Delivery { message: stored.post, fault: stored.fault, receipt });
                }
            } else if found {
                self.hand_back_unseen(stored.sequence, last.consumer_seq).await;
            }
        }
        if self.reading == Reading::Events {
            self.highest = self.highest.max(last.stream_seq);
        }
        Ok(found)
    }

    /// If the order is broken, returns how many deliveries are still missing, once they have been handed back to be
    /// pulled. It is whole again when every unacknowledged event of the consumer is held here.
    pub async fn restore_order(&mut self) -> Option<usize> {
        let mut backoff = Backoff::default();
        while let Order::Broken(kept) = &self.order {
            let kept = kept.len();
            // Only with nothing running and nobody else pulling does the server's count stand still.
            if self.ledger.len() > kept {
                self.ledger.changed.notified().await;
                continue;
            }
            self.ledger.hand_back().await;
            let confirmed = self.nats.confirm_acknowledgements(&self.placement.consumer).await;
            let info = if confirmed.is_ok() { self.info().await.ok().flatten() } else { None };
            let Some(info) = info.filter(|info| info.num_waiting == 0) else {
                backoff.pause().await;
                continue;
            };
            if info.num_ack_pending as usize > kept {
                let last = info.delivered;
                for sequence in self.floor(&info).max(last.stream_seq.saturating_sub(MOST_NAKS))..=last.stream_seq {
                    self.hand_back_unseen(sequence, last.consumer_seq).await;
                }
                // If the pull overtakes them it brings newer events, which are then kept back too.
                let _ = self.nats.confirm_acknowledgements(&info).await;
                return Some(info.num_ack_pending as usize - kept);
            }
            self.highest = info.delivered.stream_seq;
            if let Order::Broken(mut kept) =
                std::mem::replace(&mut self.order, Order::Unbroken(info.delivered.consumer_seq))
            {
                kept.sort_by_key(|delivery| delivery.receipt.stamp.sequence);
                kept.into_iter().for_each(|delivery| self.pass_on(delivery));
            }
        }
        None
    }

    fn floor(&self, info: &ConsumerInfo) -> u64 {
        info.first_owed().max(self.placement.first_owed)
    }

    pub async fn info(&self) -> Result<Option<ConsumerInfo>, ApiError> {
        self.nats.api.consumer(&self.placement.consumer.stream_name, &self.placement.consumer.name).await
    }
}
