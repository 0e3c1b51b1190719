//! Gets back the messages that the client cannot parse, and those that were lost behind them.
//!
//! Such a message drops the connection that it comes on. The JSON API can still read it.

use std::time::{Duration, Instant};

use super::{
    consumer::{Content, Pulled},
    puller::Puller,
};
use crate::adapters::nats::client::{
    ApiError,
    info::ConsumerInfo,
    read::{Size, Which},
    scan::{Scan, Start},
    wire::Stamp,
};

/// A second disconnect within this time may be caused by a message that is being delivered again.
const REPEAT_WITHIN: Duration = Duration::from_secs(30);
/// Past this many, one scan of the headers is cheaper than reading each message.
const MOST_READ_SINGLY: u64 = 100;

impl Puller {
    /// After a disconnect, looks among the messages that never arrived for any that may have caused it.
    /// `main_connects` is the main connection's count of connects from before that.
    pub(super) async fn recover_unparseable(&mut self, main_connects: u64) {
        let is_repeat = self.last_disconnect.replace(Instant::now()).is_some_and(|last| last.elapsed() < REPEAT_WITHIN);
        // If the main connection went too, the network or the server was the cause.
        if self.content == Content::Records || !self.client.connection.has_lasted_since(main_connects).await {
            return;
        }
        let Ok(Some(info)) = self.info().await else { return };
        let floor = self.floor(&info);
        let unseen = self.highest + 1;
        // If a search fails, the message drops the connection again and is looked for again.
        let mut is_found = self.search(floor.max(unseen), unseen, &info).await.unwrap_or(false);
        let is_any_missing = info.num_ack_pending as usize > self.in_flight.count();
        if !is_found && is_repeat && is_any_missing && floor < unseen {
            is_found = self.search(floor, unseen, &info).await.unwrap_or(false);
        }
        if is_found {
            self.isolate().await;
        }
    }

    /// Passes on each unparseable message from `from` on, and naks the others that were lost behind the first.
    /// Most messages below `unseen` are finished, so there it stops at the first that it finds.
    async fn search(&mut self, from: u64, unseen: u64, info: &ConsumerInfo) -> Result<bool, ApiError> {
        let last = info.delivered;
        let filter = info.filter();
        let mut from = self.skip_parseable(from, info).await?;
        let mut is_found = false;
        while from <= last.stream_seq
            && !(is_found && from < unseen)
            && let which = Which::Next(filter.as_str(), from)
            && let Some(stored) = self.client.api.message(&info.stream_name, which, Size::Any).await?
            && stored.sequence <= last.stream_seq
        {
            from = stored.sequence + 1;
            if stored.fault.is_some() {
                is_found = true;
                let stamp = Stamp {
                    sequence: stored.sequence,
                    consumer_sequence: last.consumer_seq,
                    timestamp_ns: stored.timestamp_ns,
                    pending: 0,
                };
                let ack_subject = info.ack_subject(stamp.sequence, stamp.consumer_sequence).into();
                if let Some(pulled) = self.admit(stored.post, stamp, ack_subject) {
                    self.pass_on(Pulled { fault: stored.fault, ..pulled });
                }
            } else if is_found {
                self.nak_unseen(stored.sequence, last.consumer_seq).await;
            }
        }
        if self.content == Content::Events {
            self.highest = self.highest.max(last.stream_seq);
        }
        Ok(is_found)
    }

    /// Returns a sequence before which no delivered message from `from` on is unparseable.
    async fn skip_parseable(&self, from: u64, info: &ConsumerInfo) -> Result<u64, ApiError> {
        let api = &self.client.api;
        let last = info.delivered.stream_seq;
        // Over a leaf link each single read takes a consumer of its own.
        if from > last || (last - from < MOST_READ_SINGLY && !api.may_cross_leaf()) {
            return Ok(from);
        }
        let filter = info.filter();
        let scan =
            Scan { stream: &info.stream_name, filter: filter.as_str(), start: Start::At(from), with_payloads: false };
        let mut next = from;
        let note = |_, stamp: Stamp| {
            next = stamp.sequence + 1;
            stamp.sequence < last
        };
        let is_complete = api.scan_isolated(scan, note).await?;
        Ok(if is_complete { last + 1 } else { next })
    }
}
