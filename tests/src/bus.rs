//! A test's own connection: publishing, requests, subscriptions and streams.

use std::collections::VecDeque;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::context::PublishAckFuture;
use async_nats::jetstream::stream::{Config, RetentionPolicy, Stream};
use async_nats::jetstream::{self, Context};
use async_nats::{Client, Request, Subscriber};
use futures_util::stream::{self, SelectAll, StreamExt};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{Message, PATIENCE, eventually, in_time, until};

/// How many requests a bulk operation keeps in flight.
const WINDOW: usize = 500;

#[derive(Clone)]
pub struct Bus {
    pub client: Client,
    pub jetstream: Context,
}

impl Bus {
    pub fn new(client: Client) -> Self {
        let jetstream = jetstream::ContextBuilder::new().timeout(PATIENCE).build(client.clone());
        Self { client, jetstream }
    }

    /// Publishes by core NATS, without waiting for the server.
    pub async fn send(&self, message: Message) {
        let headers = message.header_map();
        self.client.publish_with_headers(message.subject, headers, message.payload.into()).await.unwrap();
    }

    /// Returns once the server has seen everything sent so far. A flush alone does not hear from it.
    pub async fn round_trip(&self) {
        let inbox = self.client.new_inbox();
        let mut echo = self.client.subscribe(inbox.clone()).await.unwrap();
        self.client.publish(inbox, "".into()).await.unwrap();
        in_time("a round trip", echo.next()).await.unwrap();
    }

    pub async fn request(&self, message: Message) -> Message {
        let subject = message.subject.clone();
        self.try_request(message).await.unwrap_or_else(|error| panic!("request to {subject}: {error}"))
    }

    pub async fn try_request(&self, message: Message) -> Result<Message, async_nats::RequestError> {
        let request = Request::new().timeout(Some(PATIENCE)).headers(message.header_map());
        self.client.send_request(message.subject, request.payload(message.payload.into())).await.map(Message::from)
    }

    /// Calls the JetStream API, for settings that the client has no field for, and asserts that it succeeds.
    pub async fn api(&self, call: &str, body: Value) -> Value {
        let payload = if body.is_null() { String::new() } else { body.to_string() };
        let answer = self.request(Message::new(format!("$JS.API.{call}"), payload)).await.data();
        assert!(answer["error"].is_null(), "{call}: {answer}");
        answer
    }

    /// Creates a stream from its JSON configuration.
    pub async fn add_stream(&self, config: Value) {
        self.api(&format!("STREAM.CREATE.{}", config["name"].as_str().unwrap()), config).await;
    }

    /// Replaces these fields of a stream's configuration.
    pub async fn edit_stream(&self, name: &str, changes: Value) {
        let mut config = self.api(&format!("STREAM.INFO.{name}"), Value::Null).await["config"].take();
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.api(&format!("STREAM.UPDATE.{name}"), config).await;
    }

    /// Creates a durable consumer with explicit acknowledgements, and these fields.
    pub async fn add_consumer(&self, stream: &str, name: &str, mut config: Value) {
        config["durable_name"] = name.into();
        config["ack_policy"] = "explicit".into();
        let request = json!({"stream_name": stream, "config": config});
        self.api(&format!("CONSUMER.DURABLE.CREATE.{stream}.{name}"), request).await;
    }

    /// A core subscription that the server has confirmed.
    pub async fn subscribe(&self, pattern: &str) -> Subscription {
        self.subscribe_all(&[pattern]).await
    }

    /// One subscription to several patterns.
    pub async fn subscribe_all(&self, patterns: &[&str]) -> Subscription {
        let mut subscribers = SelectAll::new();
        for &pattern in patterns {
            subscribers.push(self.client.subscribe(pattern.to_owned()).await.unwrap());
        }
        self.round_trip().await;
        Subscription(subscribers)
    }

    /// Publishes to a stream, and returns the sequence that it was stored at.
    pub async fn publish(&self, message: Message) -> u64 {
        self.enqueue(message).await.await.unwrap().sequence
    }

    /// Publishes to streams, pipelined and in order, and returns once all are stored.
    pub async fn publish_all(&self, messages: impl IntoIterator<Item = Message>) {
        let mut unconfirmed = VecDeque::new();
        for message in messages {
            unconfirmed.push_back(self.enqueue(message).await);
            if unconfirmed.len() > WINDOW {
                unconfirmed.pop_front().unwrap().await.unwrap();
            }
        }
        for confirmation in unconfirmed {
            confirmation.await.unwrap();
        }
    }

    async fn enqueue(&self, message: Message) -> PublishAckFuture {
        let headers = message.header_map();
        self.jetstream.publish_with_headers(message.subject, headers, message.payload.into()).await.unwrap()
    }

    /// A stream on file with the server's default limits.
    pub async fn create_stream(&self, name: &str, subjects: &[&str]) -> Stream {
        self.create_stream_with(name, subjects, Config::default()).await
    }

    pub async fn create_stream_with(&self, name: &str, subjects: &[&str], rest: Config) -> Stream {
        let subjects = subjects.iter().map(|&subject| subject.into()).collect();
        self.jetstream.create_stream(Config { name: name.into(), subjects, ..rest }).await.unwrap()
    }

    /// How many messages a stream holds. One that does not exist holds none.
    pub async fn count(&self, stream: &str) -> usize {
        self.jetstream.get_stream(stream).await.map_or(0, |stream| stream.cached_info().state.messages as usize)
    }

    /// Everything that a stream holds now, in order.
    pub async fn read(&self, stream: &str) -> Vec<Message> {
        let stream = self.jetstream.get_stream(stream).await.unwrap();
        match stream.cached_info().config.retention {
            RetentionPolicy::Limits => in_time("a stream to be read", consume(&stream)).await,
            // A consumer would change what these streams keep.
            RetentionPolicy::Interest | RetentionPolicy::WorkQueue => peek(&stream).await,
        }
    }

    /// Waits until a stream holds at least `count` messages, and returns all that it holds.
    pub async fn wait_for(&self, stream: &str, count: usize) -> Vec<Message> {
        until(&format!("{count} messages in {stream}"), async || self.count(stream).await >= count).await;
        self.read(stream).await
    }

    /// Waits until a consumer has had all of its messages acknowledged.
    pub async fn wait_until_settled(&self, stream: &str, consumer: &str) {
        let stream = self.jetstream.get_stream_no_info(stream).await.unwrap();
        let is_settled = async || {
            let Ok(info) = stream.consumer_info(consumer).await else { return false };
            // The count of pending messages lags behind a publisher's confirmation, so ask the stream too.
            let filter = if info.config.filter_subject.is_empty() { ">" } else { &info.config.filter_subject };
            let last = stream.get_last_raw_message_by_subject(filter).await.map_or(0, |last| last.sequence);
            info.num_pending == 0 && info.num_ack_pending == 0 && info.delivered.stream_sequence >= last
        };
        until(&format!("{consumer} to settle its events"), is_settled).await
    }

    /// 2.9 can report that the folder is not empty, if it was just writing there. The consumer is gone all the same.
    pub async fn delete_consumer(&self, stream: &str, consumer: &str) {
        if let Err(error) = self.jetstream.delete_consumer_from_stream(consumer, stream).await {
            assert!(error.to_string().contains("not empty"), "{error}");
        }
    }

    /// How many messages a consumer has yet to have acknowledged, if it exists.
    pub async fn owed(&self, stream: &str, consumer: &str) -> Option<usize> {
        let info = self.jetstream.get_stream_no_info(stream).await.ok()?.consumer_info(consumer).await.ok()?;
        Some(info.num_pending as usize + info.num_ack_pending)
    }
}

pub struct Subscription(SelectAll<Subscriber>);

impl Subscription {
    pub async fn next(&mut self) -> Message {
        in_time("a message", self.0.next()).await.unwrap().into()
    }

    pub async fn take(&mut self, count: usize) -> Vec<Message> {
        in_time(&format!("{count} messages"), self.0.by_ref().take(count).map(Message::from).collect()).await
    }

    /// Ends the subscription, and returns what the server had sent to it by then.
    pub async fn rest(mut self, bus: &Bus) -> Vec<Message> {
        bus.round_trip().await;
        for subscriber in &mut self.0 {
            subscriber.unsubscribe().await.unwrap();
        }
        self.0.map(Message::from).collect().await
    }
}

async fn consume(stream: &Stream) -> Vec<Message> {
    let count = stream.cached_info().state.messages as usize;
    let config = pull::Config {
        ack_policy: AckPolicy::None,
        memory_storage: true,
        inactive_threshold: PATIENCE,
        ..pull::Config::default()
    };
    // A cluster may put it on a node that is down, and then gives no answer.
    let create = async || timeout(Duration::from_secs(5), stream.create_consumer(config.clone())).await.ok();
    let (consumer, mut messages) = (eventually("a consumer", create).await.unwrap(), Vec::new());
    while messages.len() < count {
        // The server drops a client that has 64 MiB pending. Reaching the bound ends a batch with an error.
        let batch = consumer.fetch().max_messages((count - messages.len()).min(10_000)).max_bytes(16 << 20);
        let mut batch = batch.messages().await.unwrap();
        while let Some(Ok(message)) = batch.next().await {
            messages.push(message.message.into());
        }
    }
    stream.delete_consumer(&consumer.cached_info().name).await.unwrap();
    messages
}

async fn peek(source: &Stream) -> Vec<Message> {
    let state = &source.cached_info().state;
    let sequences = stream::iter(state.first_sequence..=state.last_sequence);
    let found = sequences.map(|sequence| source.get_raw_message(sequence)).buffered(WINDOW);
    let stored = found.filter_map(async |result| result.ok());
    stored.map(|message| Message::received(&message.subject, Some(&message.headers), &message.payload)).collect().await
}
