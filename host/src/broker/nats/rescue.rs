//! Gets back deliveries that the client cannot parse, and those that were lost behind them.

use std::time::{Duration, Instant};

use super::{
    Delivery, Reading,
    api::ApiError,
    info::ConsumerInfo,
    puller::Puller,
    read::{Size, Which},
    scan::{Scan, Start},
    wire::Stamp,
};

/// A second disconnect within this time is probably caused by a message that is being delivered again.
const REPEAT_WITHIN: Duration = Duration::from_secs(30);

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
        let api = &self.nats.api;
        // Over a leaf link each read takes a consumer, so one scan first shows whether any is needed.
        let scan =
            Scan { stream: &info.stream_name, filter: filter.as_str(), start: Start::At(from), with_payloads: false };
        let is_needless = from > last.stream_seq
            || (api.may_cross_leaf() && api.scan_apart(scan, |_, stamp| stamp.sequence < last.stream_seq).await?);
        while !is_needless
            && from <= last.stream_seq
            && let Some(stored) = api.message(&info.stream_name, Which::Next(filter.as_str(), from), Size::Any).await?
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

    pub fn floor(&self, info: &ConsumerInfo) -> u64 {
        info.first_owed().max(self.placement.first_owed)
    }

    pub async fn info(&self) -> Result<Option<ConsumerInfo>, ApiError> {
        self.nats.api.consumer(&self.placement.consumer.stream_name, &self.placement.consumer.name).await
    }
}
