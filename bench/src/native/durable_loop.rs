//! The native loops from stream to stream. Each acknowledges an event only once its output is stored.

use std::collections::{HashMap, VecDeque};

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::{self, consumer::pull};
use async_nats::{Client, HeaderMap, Message, Subject, header::NATS_MESSAGE_ID};
use bytes::Bytes;
use futures_util::StreamExt;

use super::core_loop::{OUTPUT, next_hop};
use super::price_order;
use crate::stage::{CONSUMER, INPUTS};

const BATCH: usize = 1_000;
const MOST_UNCONFIRMED: usize = 2_000;

/// The loop as it is usually written: publish, await, acknowledge.
pub async fn one_by_one(client: Client) -> Result<()> {
    let mut events = pull(&client).await?;
    let jetstream = jetstream::new(client);
    while let Some(event) = events.next().await {
        let event = event?;
        let (headers, payload) = output(&event)?;
        jetstream.publish_with_headers(OUTPUT, headers, payload).await?.await?;
        event.ack().await.map_err(anyhow::Error::from_boxed)?;
    }
    Ok(())
}

/// Confirmations come to one inbox, which is cheaper than a `PublishAckFuture` for each output.
pub async fn pipelined(client: Client) -> Result<()> {
    let inbox = client.new_inbox();
    let mut confirmations = client.subscribe(format!("{inbox}.*")).await?;
    let mut events = pull(&client).await?;
    let mut unconfirmed = HashMap::new();
    let mut last_token = 0_u64;
    loop {
        tokio::select! {
            biased;
            Some(confirmation) = confirmations.next() => {
                ensure_stored(&confirmation)?;
                let token: u64 = confirmation.subject[inbox.len() + 1..].parse()?;
                client.publish(unconfirmed.remove(&token).context("an unknown confirmation")?, Bytes::new()).await?;
            }
            event = events.next(), if unconfirmed.len() < MOST_UNCONFIRMED => {
                let event = event.context("the consumer has gone")??;
                let (headers, payload) = output(&event)?;
                last_token += 1;
                unconfirmed.insert(last_token, event.message.reply.context("an event has no ack subject")?);
                client.publish_with_reply_and_headers(OUTPUT, format!("{inbox}.{last_token}"), headers, payload).await?;
            }
        }
    }
}

/// As `pipelined`, but all outputs share a reply subject, as those of a batch do in the host. It takes the answers to
/// come in order with none missing, which is too trusting for real use.
pub async fn one_reply_subject(client: Client) -> Result<()> {
    let inbox = Subject::from(client.new_inbox());
    let mut confirmations = client.subscribe(inbox.clone()).await?;
    let mut events = pull(&client).await?;
    let mut unconfirmed = VecDeque::new();
    loop {
        tokio::select! {
            biased;
            Some(confirmation) = confirmations.next() => {
                ensure_stored(&confirmation)?;
                client.publish(unconfirmed.pop_front().context("an unknown confirmation")?, Bytes::new()).await?;
            }
            event = events.next(), if unconfirmed.len() < MOST_UNCONFIRMED => {
                let event = event.context("the consumer has gone")??;
                let (headers, payload) = output(&event)?;
                unconfirmed.push_back(event.message.reply.context("an event has no ack subject")?);
                client.publish_with_reply_and_headers(OUTPUT, inbox.clone(), headers, payload).await?;
            }
        }
    }
}

fn ensure_stored(confirmation: &Message) -> Result<()> {
    ensure!(confirmation.payload.starts_with(br#"{"stream""#), "an output was refused: {confirmation:?}");
    Ok(())
}

async fn pull(client: &Client) -> Result<pull::Stream> {
    let config = pull::Config { durable_name: Some(CONSUMER.into()), max_ack_pending: -1, ..Default::default() };
    let consumer = jetstream::new(client.clone()).create_consumer_on_stream(config, INPUTS).await?;
    println!("ready");
    Ok(consumer.stream().max_messages_per_batch(BATCH).messages().await?)
}

fn output(event: &jetstream::Message) -> Result<(HeaderMap, Bytes)> {
    let info = event.info().map_err(anyhow::Error::from_boxed)?;
    let id = format!("{}-{}-{}", info.stream, info.stream_sequence, info.published.unix_timestamp_nanos());
    let mut headers = next_hop(event);
    headers.insert(NATS_MESSAGE_ID, id);
    Ok((headers, price_order(&event.payload)?))
}
