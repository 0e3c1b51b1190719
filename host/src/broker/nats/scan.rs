//! Reads through a stream without consuming anything.

use std::time::Duration;

use futures_util::StreamExt;
use sandpost_core::event::Post;
use serde_json::json;

use super::{
    api::{Api, ApiError, code},
    info::ConsumerInfo,
    link::{self, LinkError, PATIENCE},
    pull::{End, Pull},
    wire::{self, Stamp},
};

/// Headers can take 64 KiB, and the server disconnects a client that has 64 MiB pending.
const HEADS_IN_PULL: usize = 500;
const PULL_LASTS: Duration = Duration::from_secs(2);
/// How long the consumer outlives a scan that could not delete it.
const IDLE_CONSUMER_LASTS: Duration = Duration::from_secs(10);
/// A cluster may put the consumer on a node that is down, and then gives no answer.
const MOST_PLACINGS: u32 = 6;

#[derive(Clone, Copy)]
pub struct Scan<'a> {
    pub stream: &'a str,
    /// Empty for every subject.
    pub filter: &'a str,
    pub start: Start,
    pub with_payloads: bool,
}

#[derive(Clone, Copy)]
pub enum Start {
    At(u64),
    /// With the last message, or on a work queue with the first.
    Last,
    LastOfEachSubject,
}

impl Api {
    /// Shows `take` each message that is there now, until it returns false.
    pub async fn scan(&self, scan: Scan<'_>, take: impl FnMut(Post, Stamp) -> bool) -> Result<(), ApiError> {
        let consumer = self.create_scanner(scan).await?;
        let read = self.read_all(&consumer, if scan.with_payloads { 1 } else { HEADS_IN_PULL }, take).await;
        // If this fails, the server removes it when it has been idle for a while.
        let _ = self.delete_consumer(scan.stream, &consumer.name).await;
        read
    }

    async fn create_scanner(&self, scan: Scan<'_>) -> Result<ConsumerInfo, ApiError> {
        let mut config = json!({
            "filter_subject": scan.filter, "ack_policy": "none", "headers_only": !scan.with_payloads,
            "inactive_threshold": IDLE_CONSUMER_LASTS.as_nanos() as u64, "mem_storage": true, "num_replicas": 1,
        });
        config["deliver_policy"] = match scan.start {
            Start::At(0 | 1) => "all".into(),
            Start::At(sequence) => {
                config["opt_start_seq"] = sequence.into();
                "by_start_sequence".into()
            }
            Start::Last => "last".into(),
            Start::LastOfEachSubject => "last_per_subject".into(),
        };
        let mut placings = 1..MOST_PLACINGS;
        loop {
            let error = match self.create_consumer(scan.stream, config.clone()).await {
                Ok(consumer) => return Ok(consumer),
                Err(error) => error,
            };
            let needs_acks = error.is(&[code::PULL_NEEDS_ACKS, code::WORK_QUEUE_NEEDS_ACKS]);
            if placings.next().is_none() {
                return Err(error);
            } else if error.is(&[code::INACTIVE_THRESHOLD_TOO_LONG]) {
                // It then gets the stream's.
                config["inactive_threshold"] = 0.into();
            } else if error.is(&[code::REPLICAS_MUST_MATCH]) {
                config["num_replicas"] = 0.into();
            } else if needs_acks && matches!(scan.start, Start::At(0 | 1) | Start::Last) {
                // A work queue keeps what is never acknowledged, and is only read from its beginning.
                config["ack_policy"] = "explicit".into();
                config["max_ack_pending"] = (-1).into();
                config["deliver_policy"] = "all".into();
            } else if !matches!(error, ApiError::Link(LinkError::Timeout)) {
                return Err(error);
            }
        }
    }

    async fn read_all(
        &self,
        consumer: &ConsumerInfo,
        batch: usize,
        mut take: impl FnMut(Post, Stamp) -> bool,
    ) -> Result<(), ApiError> {
        let client = &self.link.client;
        let inbox = client.new_inbox();
        let next = self.subject(&format!("CONSUMER.MSG.NEXT.{}.{}", consumer.stream_name, consumer.name));
        let mut messages = link::subscribe(client, inbox.clone(), None).await;
        let mark = self.link.mark();
        let mut connection = self.link.changes();
        let mut left = consumer.num_pending;
        let mut asked = 0;
        while left > 0 {
            if asked == 0 {
                let pull = Pull::new(&consumer.config, batch.min(left as usize), 0, PULL_LASTS);
                asked = pull.batch;
                let sent = client.publish_with_reply(next.clone(), inbox.clone(), pull.to_json().into()).await;
                sent.map_err(|_| LinkError::Interrupted)?;
            }
            let message = tokio::select! {
                biased;
                Some(message) = messages.next() => message,
                _ = connection.changed() => return Err(LinkError::Interrupted.into()),
                () = tokio::time::sleep(PATIENCE) => {
                    return Err(self.link.verify(&next, mark).err().unwrap_or(LinkError::Timeout).into());
                }
            };
            let Some(stamp) = message.reply.as_deref().and_then(Stamp::parse) else {
                return match End::of(&message) {
                    // The rest were deleted in the meantime.
                    End::Done | End::TooLarge => Ok(()),
                    End::Refused(why) => Err(ApiError::Status(why)),
                };
            };
            left = (left - 1).min(stamp.pending);
            asked -= 1;
            if !take(wire::to_post(message), stamp) {
                break;
            }
        }
        Ok(())
    }
}
