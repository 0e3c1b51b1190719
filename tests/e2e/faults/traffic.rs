//! The test's side of a run: sending events through the faults, and watching the streams.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use sandpost_tests::{Bus, Message, PATIENCE, Rig, eventually, until};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::breach::Breach;
use super::call_log::CallLog;
use super::calls;
use super::outputs::{self, Repeats};
use super::sent::{Fate, SentEvent};
use super::world::KEYED_STREAM;
use crate::stage::WORK;

const KEYS: u32 = 64;
const WINDOW: usize = 200;
/// A request that meets a restart or an election gets no answer, so it is soon sent again.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Traffic {
    observer: Observer,
    rng: fastrand::Rng,
    sent: Vec<SentEvent>,
    repeats: Repeats,
}

#[derive(Clone)]
pub struct Observer(Bus);

impl Traffic {
    pub fn new(bus: Bus, rng: fastrand::Rng, repeats: Repeats) -> Self {
        Self { observer: Observer(bus), rng, sent: Vec::new(), repeats }
    }

    pub fn observer(&self) -> Observer {
        self.observer.clone()
    }

    /// Returns once the server has stored all of them, half for each route.
    pub async fn send(&mut self, count: usize) {
        let (first, rng) = (self.sent.len(), &mut self.rng);
        let draw =
            |number| SentEvent { number, fate: Fate::draw(rng), key: rng.bool().then(|| rng.u32(..KEYS)), sequence: 0 };
        let storing =
            stream::iter(first..first + count).map(draw).map(|event| self.observer.store(event, self.repeats));
        self.sent.extend(storing.buffered(WINDOW).collect::<Vec<_>>().await);
    }

    /// Sends one event to the ordered route.
    pub async fn send_keyed(&mut self, key: u32, fate: Fate) {
        let event = SentEvent { number: self.sent.len(), fate, key: Some(key), sequence: 0 };
        self.sent.push(self.observer.store(event, self.repeats).await);
    }

    /// Waits until the hosts owe nothing, however long they keep making progress, and then checks what they did.
    pub async fn account(&self, log: &mut CallLog) -> Vec<Breach> {
        let observer = &self.observer;
        observer.drain(self.repeats).await;
        let (outputs, failed) = (observer.0.read(Rig::OUTPUTS).await, observer.0.read(Rig::FAILED).await);
        let history = log.history();
        println!("{} events, {} outputs, {} failed entries", self.sent.len(), outputs.len(), failed.len());
        println!("{} calls on the ordered route", history.calls.len());
        let mut breaches = outputs::check(&self.sent, &outputs, &failed, self.repeats);
        breaches.extend(calls::check(&self.sent, history));
        for breach in breaches.iter().take(20) {
            let event = &self.sent[breach.number()];
            println!("{breach:?}: {event:?}");
            if event.key.is_some() {
                println!("  its key's calls, as SEQUENCE@HOST: {}", calls::describe_around(event, &self.sent, history));
            }
        }
        if !breaches.is_empty() {
            println!("{}", observer.describe_backlog().await);
        }
        breaches
    }
}

impl Observer {
    /// Its sequence in the output stream, or 0.
    pub async fn latest_ordered_output(&self) -> u64 {
        self.last_sequence(Rig::OUTPUTS, "out.keyed").await
    }

    /// The ordered route is the slower to recover, so a fault that waits for it finds both routes at work.
    pub async fn ordered_output_passes(&self, sequence: u64) {
        until("the ordered route to go on", async || self.latest_ordered_output().await >= sequence).await;
    }

    async fn drain(&self, repeats: Repeats) {
        let (mut least, mut since) = (u64::MAX, Instant::now());
        while least > 0 {
            let backlog = self.backlog(repeats).await;
            if backlog < least {
                (least, since) = (backlog, Instant::now());
            }
            if since.elapsed() > PATIENCE {
                panic!("stuck with {backlog} to go:\n{}", self.describe_backlog().await);
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// Looks at the queues in the order that work moves through them, so that none slips between two looks.
    async fn backlog(&self, repeats: Repeats) -> u64 {
        let mut backlog = self.owed(Rig::EVENTS, "shop-plain").await + self.owed(KEYED_STREAM, "shop-keyed").await;
        if repeats == Repeats::Forbidden {
            return backlog + self.records("sandpost.shop.work.>").await.values().sum::<u64>();
        }
        // A server that was killed can keep records that have been acknowledged, so ask their consumers.
        backlog += self.owed(WORK, "retry-shop-plain").await + self.owed(WORK, "retry-shop-keyed").await;
        // 2.9 can also count a finished one on a subject whose last message has been deleted, and never return it.
        for (subject, count) in self.records("sandpost.shop.work.held.>").await {
            backlog += if self.last_sequence(WORK, &subject).await > 0 { count } else { 0 };
        }
        backlog + self.owed(WORK, "delay").await
    }

    async fn owed(&self, stream: &str, consumer: &str) -> u64 {
        let info = self.api(&format!("CONSUMER.INFO.{stream}.{consumer}"), json!(null)).await;
        let [pending, unacknowledged, delivered] =
            [&info["num_pending"], &info["num_ack_pending"], &info["delivered"]["stream_seq"]]
                .map(|it| it.as_u64().unwrap());
        // The count of pending messages lags behind the stream.
        let behind = delivered < self.last_sequence(stream, info["config"]["filter_subject"].as_str().unwrap()).await;
        pending.max(behind.into()) + unacknowledged
    }

    /// How many each subject has.
    async fn records(&self, pattern: &str) -> HashMap<String, u64> {
        let mut info = self.api(&format!("STREAM.INFO.{WORK}"), json!({"subjects_filter": pattern})).await;
        serde_json::from_value::<Option<_>>(info["state"]["subjects"].take()).unwrap().unwrap_or_default()
    }

    async fn last_sequence(&self, stream: &str, subject: &str) -> u64 {
        let answer = self.api(&format!("STREAM.MSG.GET.{stream}"), json!({"last_by_subj": subject})).await;
        answer["message"]["seq"].as_u64().unwrap_or(0)
    }

    async fn describe_backlog(&self) -> String {
        let mut lines = Vec::new();
        for stream in [Rig::EVENTS, KEYED_STREAM, WORK] {
            let mut listed = self.api(&format!("CONSUMER.LIST.{stream}"), json!(null)).await;
            for consumer in listed["consumers"].as_array_mut().unwrap() {
                consumer["config"].take();
                lines.push(consumer.to_string());
            }
        }
        lines.extend(self.0.read(WORK).await.iter().take(10).map(|record| format!("{record:?}")));
        lines.join("\n")
    }

    async fn store(&self, event: SentEvent, repeats: Repeats) -> SentEvent {
        // If it has to be sent again, the id keeps a keyed event's place, and keeps any event from being stored twice.
        let mut message = event.message();
        if event.key.is_some() || repeats == Repeats::Forbidden {
            message = message.with_header("Nats-Msg-Id", &event.number.to_string());
        }
        let stored = self.insist(message).await;
        SentEvent { sequence: stored["seq"].as_u64().unwrap(), ..event }
    }

    async fn api(&self, call: &str, body: Value) -> Value {
        let payload = if body.is_null() { String::new() } else { body.to_string() };
        self.insist(Message::new(format!("$JS.API.{call}"), payload)).await
    }

    /// Repeats a request until it is answered with anything but a passing error.
    async fn insist(&self, request: Message) -> Value {
        const NO_MESSAGE_FOUND: u64 = 10037;
        eventually(&format!("an answer from {}", request.subject), async || {
            let answer = timeout(ANSWER_TIMEOUT, self.0.try_request(request.clone())).await.ok()?.ok()?;
            let answer: Value = serde_json::from_slice(&answer.payload).ok()?;
            (answer["error"].is_null() || answer["error"]["err_code"] == NO_MESSAGE_FOUND).then_some(answer)
        })
        .await
    }
}
