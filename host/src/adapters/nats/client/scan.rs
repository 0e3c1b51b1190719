//! Reads through a stream with an ephemeral consumer, and acks nothing.

use std::time::Duration;

use futures_util::StreamExt;
use sandpost_core::event::Post;
use serde_json::json;

use super::{
    api::{Api, ApiError, code},
    connection::{self, ConnectionError, REQUEST_TIMEOUT},
    info::ConsumerInfo,
    pull::{End, Pull},
    wire::{self, Stamp},
};

/// Headers can take 64 KiB, and the server disconnects a client that has 64 MiB pending.
const HEADS_IN_PULL: usize = 500;
const PULL_LASTS: Duration = Duration::from_secs(2);
/// How long the consumer outlives a scan that could not delete it.
const IDLE_CONSUMER_LASTS: Duration = Duration::from_secs(10);
/// A cluster may put the consumer on a node that is down, and then gives no answer.
const MOST_TRIES: u32 = 6;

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
    /// Passes `take` each message that the stream holds now, until `take` returns false.
    pub async fn scan(&self, scan: Scan<'_>, take: impl FnMut(Post, Stamp) -> bool) -> Result<(), ApiError> {
        let consumer = self.create_scanner(scan).await?;
        let read = self.read_all(&consumer, if scan.with_payloads { 1 } else { HEADS_IN_PULL }, take).await;
        // If this fails, the server removes the consumer at its `inactive_threshold`.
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
        let mut tries = 1..MOST_TRIES;
        loop {
            let error = match self.create_consumer(scan.stream, config.clone()).await {
                Ok(consumer) => return Ok(consumer),
                Err(error) => error,
            };
            let needs_acks = error.is(&[code::PULL_NEEDS_ACKS, code::WORK_QUEUE_NEEDS_ACKS]);
            if tries.next().is_none() {
                return Err(error);
            } else if error.is(&[code::INACTIVE_THRESHOLD_TOO_LONG]) {
                // With 0, the consumer inherits the stream's limit.
                config["inactive_threshold"] = 0.into();
            } else if error.is(&[code::REPLICAS_MUST_MATCH]) {
                config["num_replicas"] = 0.into();
            } else if needs_acks && matches!(scan.start, Start::At(0 | 1) | Start::Last) {
                // A work queue keeps what is never acked, and is only read from its beginning.
                config["ack_policy"] = "explicit".into();
                config["max_ack_pending"] = (-1).into();
                config["deliver_policy"] = "all".into();
            } else if !matches!(error, ApiError::Connection(ConnectionError::Timeout)) {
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
        let client = &self.connection.raw;
        let inbox = client.new_inbox();
        let next = self.subject(&format!("CONSUMER.MSG.NEXT.{}.{}", consumer.stream_name, consumer.name));
        let mut messages = connection::subscribe(client, inbox.clone(), None).await;
        let checkpoint = self.connection.checkpoint();
        let mut connection = self.connection.changes();
        let mut left = consumer.num_pending;
        let mut asked = 0;
        while left > 0 {
            if asked == 0 {
                let pull = Pull::new(&consumer.config, batch.min(left as usize), 0, PULL_LASTS);
                asked = pull.batch;
                let sent = client.publish_with_reply(next.clone(), inbox.clone(), pull.to_json().into()).await;
                sent.map_err(|_| ConnectionError::Interrupted)?;
            }
            let message = tokio::select! {
                biased;
                Some(message) = messages.next() => message,
                _ = connection.changed() => return Err(ConnectionError::Interrupted.into()),
                () = tokio::time::sleep(REQUEST_TIMEOUT) => {
                    self.connection.verify(&next, checkpoint)?;
                    return Err(ConnectionError::Timeout.into());
                }
            };
            let Some(stamp) = message.reply.as_deref().and_then(Stamp::parse) else {
                return match End::of(&message) {
                    // The remaining messages were deleted in the meantime.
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
