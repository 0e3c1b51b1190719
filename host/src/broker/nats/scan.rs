//! Reads through a stream without consuming anything.

use std::time::Duration;

use futures_util::StreamExt;
use sandpost_core::event::Post;
use serde_json::json;

use super::{
    api::{Api, ApiError, ConsumerInfo},
    link::{self, LinkError, PATIENCE},
    wire::{self, Stamp},
};

const BATCH: u64 = 1_000;
/// A cluster may put the consumer on a node that is down, and then gives no answer.
const MOST_PLACINGS: u32 = 6;

impl Api {
    /// Shows `take` the subject and headers of each message on `filter` that is there now, until it returns false.
    /// `policy` is the server's name for which of them to deliver.
    pub async fn scan_heads(
        &self,
        stream: &str,
        filter: &str,
        policy: &str,
        take: impl FnMut(Post, Stamp) -> bool,
    ) -> Result<(), ApiError> {
        let config = json!({
            "filter_subject": filter, "deliver_policy": policy, "ack_policy": "none", "headers_only": true,
            "inactive_threshold": Duration::from_secs(10).as_nanos() as u64, "num_replicas": 1, "mem_storage": true,
        });
        let mut placings = 1..MOST_PLACINGS;
        let consumer = loop {
            match self.create_consumer(stream, config.clone()).await {
                Err(ApiError::Link(LinkError::Timeout)) if placings.next().is_some() => {}
                created => break created?,
            }
        };
        let read = self.read_all(&consumer, take).await;
        // If this fails, the server removes it when it has been idle for a while.
        let _ = self.delete_consumer(stream, &consumer.name).await;
        Ok(read?)
    }

    async fn read_all(
        &self,
        consumer: &ConsumerInfo,
        mut take: impl FnMut(Post, Stamp) -> bool,
    ) -> Result<(), LinkError> {
        let (client, mut left, mut asked) = (&self.link.client, consumer.num_pending, 0);
        let (inbox, next) = (
            client.new_inbox(),
            self.subject(&format!("CONSUMER.MSG.NEXT.{}.{}", consumer.stream_name, consumer.name)),
        );
        let mut messages = link::subscribe(client, inbox.clone(), None).await;
        while left > 0 {
            if asked == 0 {
                asked = left.min(BATCH);
                let body = json!({ "batch": asked, "expires": 2_000_000_000u64 }).to_string();
                client
                    .publish_with_reply(next.clone(), inbox.clone(), body.into())
                    .await
                    .map_err(|_| LinkError::Interrupted)?;
            }
            let message =
                tokio::time::timeout(PATIENCE, messages.next()).await.ok().flatten().ok_or(LinkError::Timeout)?;
            let Some(stamp) = message.reply.as_deref().and_then(Stamp::parse) else {
                // The pull has expired, so the rest were deleted in the meantime.
                return if message.status == Some(async_nats::StatusCode::TIMEOUT) {
                    Ok(())
                } else {
                    Err(LinkError::Interrupted)
                };
            };
            (left, asked) = ((left - 1).min(stamp.pending), asked - 1);
            if !take(wire::to_post(message), stamp) {
                break;
            }
        }
        Ok(())
    }
}
