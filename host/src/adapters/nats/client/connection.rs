//! One connection, with what async-nats lacks: cheap replies to requests, and knowing when a publish was denied or may
//! have been lost.

use std::{
    future::ready,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use async_nats::{
    Event, Message, ServerError, Statistics, Subject, Subscriber, client::traits::Publisher, connection::State,
    message::OutboundMessage,
};
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use sandpost_core::{event::Post, ids, text::quoted};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{
    acks::LONG_FORM_PROBE,
    answers::{Answers, Awaited, SubjectHashes, Token, Wants},
    settings::{Settings, SettingsError},
    wire,
};
use crate::observe::{hindrances::Hindrance, repeats};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// async-nats queues this many connection events and drops the rest.
const EVENT_QUEUE: u64 = 128;
const REMEMBERED_DENIALS: usize = 10_000;
const LATELY: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConnectionError {
    #[error("nothing is listening")]
    NoResponders,
    #[error("no answer came in time")]
    Timeout,
    #[error("the connection was lost")]
    Interrupted,
    #[error("the server's permissions do not allow this user to use {0}")]
    Denied(String),
    #[error("{0}")]
    Unsendable(String),
    #[error("the stream did not take a whole batch as new")]
    Unconfirmed,
}

pub struct Connection {
    /// The async-nats client, for what needs no confirmation.
    pub raw: async_nats::Client,
    inbox: String,
    statistics: Arc<Statistics>,
    state: Arc<SharedState>,
    _reader: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct SharedState {
    answers: Arc<Answers>,
    denials: Mutex<Denials>,
    /// Rises whenever the connection is lost or made.
    changes: watch::Sender<u64>,
    /// Why the server last refused a subscription, or ended one.
    subscription_refusals: watch::Sender<String>,
    /// Why reconnecting fails, during an outage.
    outage: Mutex<Hindrance>,
}

#[derive(Default)]
struct Denials {
    count: u64,
    /// The count at each subject's latest denial.
    latest: foldhash::HashMap<String, u64>,
    /// When an output, a record or an ack was last denied.
    last_of_event: Option<Instant>,
}

/// A connection's counts at one moment, from which [`Connection::verify`] tells what has gone wrong since.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Checkpoint {
    connects: u64,
    denials: u64,
}

impl Connection {
    pub async fn connect(settings: &Settings, name: &str, is_main: bool) -> Arc<Self> {
        let mut hindrance = Hindrance::default();
        loop {
            match Self::try_connect(settings, name, is_main).await {
                Ok(connection) => return connection,
                Err(error) => hindrance.set(None, format_args!("waiting for the server: {error}")),
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// Only the connection that `is_main` logs outages, since all of a host's connections share them.
    pub async fn try_connect(settings: &Settings, name: &str, is_main: bool) -> Result<Arc<Self>, SettingsError> {
        let state = Arc::new(SharedState::default());
        let for_events = state.clone();
        let name = format!("sandpost {name}");
        let options = settings.options().name(&name).event_callback(move |event| {
            for_events.note(event, &name, is_main);
            ready(())
        });
        let client = options.connect(&settings.servers[..]).await.map_err(|error| settings.explain(error))?;
        let inbox = client.new_inbox() + ".";
        let answers = subscribe(&client, format!("{inbox}*"), None).await;
        let _reader =
            AbortOnDropHandle::new(tokio::spawn(tokio::task::unconstrained(state.clone().read(answers, inbox.len()))));
        Ok(Arc::new(Self { statistics: client.statistics(), raw: client, inbox, state, _reader }))
    }

    pub fn is_connected(&self) -> bool {
        self.raw.connection_state() == State::Connected
    }

    pub fn changes(&self) -> watch::Receiver<u64> {
        self.state.changes.subscribe()
    }

    /// A subscription that the server refuses is merely silent, and the server does not always say which it was.
    pub fn subscription_refusals(&self) -> watch::Receiver<String> {
        self.state.subscription_refusals.subscribe()
    }

    /// Waits out an outage, through which async-nats would queue a publish and each retry behind it.
    pub async fn connected(&self) {
        while !self.is_connected() {
            // async-nats can drop the event that ends this wait, so the wait is short.
            let _ = Box::pin(tokio::time::timeout(Duration::from_millis(250), self.changes().changed())).await;
        }
    }

    pub fn connects(&self) -> u64 {
        self.statistics.connects.load(Relaxed)
    }

    pub fn bytes_read(&self) -> u64 {
        self.statistics.in_bytes.load(Relaxed)
    }

    pub fn was_denied_lately(&self) -> bool {
        self.state.denials.lock().last_of_event.is_some_and(|at| at.elapsed() < LATELY)
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { connects: self.connects(), denials: self.state.denials.lock().count }
    }

    /// After a round trip, says whether the server took what was sent on `subject` since `checkpoint`.
    pub fn verify(&self, subject: &str, checkpoint: Checkpoint) -> Result<(), ConnectionError> {
        let denials = self.state.denials.lock();
        if denials.count > checkpoint.denials
            && denials.latest.get(subject).is_some_and(|count| *count > checkpoint.denials)
        {
            return Err(ConnectionError::Denied(quoted(subject)));
        }
        let sure = self.connects() == checkpoint.connects && denials.count - checkpoint.denials < EVENT_QUEUE;
        if sure { Ok(()) } else { Err(ConnectionError::Interrupted) }
    }

    /// The future is large, so a caller that goes on to wait for the server boxes it to keep its own future small.
    pub async fn publish(&self, post: Post, reply: Option<Subject>) -> Result<(), ConnectionError> {
        let Post { subject, headers, payload } = post;
        let headers = Some(wire::to_header_map(headers).ok_or_else(bad_header)?);
        let message = OutboundMessage { subject: subject.into(), reply, headers, payload };
        self.raw.publish_message(message).await.map_err(unsendable)
    }

    /// Sends a request, and returns the means to wait for its answer.
    pub async fn send(&self, post: Post, wants: Wants) -> Result<Awaited, ConnectionError> {
        let (awaited, reply) = self.expect(SubjectHashes::of(&post.subject), wants);
        Box::pin(self.publish(post, Some(reply))).await?;
        Ok(awaited)
    }

    /// Times out overdue publish acks, for as long as it is polled. One sweep is far cheaper than a timer for each.
    pub async fn time_out_streams(&self) {
        loop {
            tokio::time::sleep(REQUEST_TIMEOUT).await;
            self.state.answers.time_out_streams();
        }
    }

    /// `timeout` includes any wait for the connection to come back.
    pub async fn request(&self, post: Post, timeout: Duration) -> Result<Message, ConnectionError> {
        let asked = async {
            self.connected().await;
            self.send(post, Wants::AnyAnswer).await?.await.map(|answer| *answer)
        };
        tokio::time::timeout(timeout, asked).await.unwrap_or(Err(ConnectionError::Timeout))
    }

    /// Publishes to this connection's own inbox. Once that arrives, the server has processed all earlier publishes.
    pub async fn round_trip(&self) -> Result<(), ConnectionError> {
        let (awaited, subject) = self.expect(SubjectHashes::of(&self.inbox), Wants::AnyAnswer);
        let echoed = async {
            self.raw.publish(subject, Default::default()).await.map_err(unsendable)?;
            awaited.await.map(drop)
        };
        tokio::time::timeout(REQUEST_TIMEOUT, echoed).await.unwrap_or(Err(ConnectionError::Timeout))
    }

    /// Whether it is up, and has not been dropped since [`Self::connects`] gave `connects`.
    pub async fn has_lasted_since(&self, connects: u64) -> bool {
        self.round_trip().await.is_ok() && self.connects() == connects
    }

    /// Runs `publish`, and fails if the server denied, or may not have received, what it published to `subject`.
    pub async fn confirming<T>(&self, subject: &str, publish: impl Future<Output = T>) -> Result<T, ConnectionError> {
        let checkpoint = self.checkpoint();
        let published = publish.await;
        self.round_trip().await?;
        self.verify(subject, checkpoint).map(|()| published)
    }

    /// Ends a subscription, and returns the messages that the server sent before it learnt of that.
    pub async fn unsubscribe(&self, subscriber: &mut Subscriber) -> Vec<Message> {
        // Either fails only if the connection is lost, and then nothing more can arrive.
        let _ = subscriber.drain().await;
        let _ = self.round_trip().await;
        arrived(subscriber).collect()
    }

    /// Adds a message on `subject` to the tally that `token` names, unless it is too late for that.
    pub fn join_tally(&self, token: Token, subject: &str) -> bool {
        self.state.answers.join_tally(token, subject)
    }

    /// Returns the means to wait for an answer, and the subject on which it must come.
    pub fn expect(&self, subjects: SubjectHashes, wants: Wants) -> (Awaited, Subject) {
        let awaited = self.state.answers.expect(subjects, wants);
        let reply = ids::numbered(&self.inbox, awaited.token());
        (awaited, reply.into())
    }
}

pub async fn subscribe(client: &async_nats::Client, subject: String, group: Option<String>) -> Subscriber {
    let subscribed = match group {
        Some(group) => client.queue_subscribe(subject, group).await,
        None => client.subscribe(subject).await,
    };
    subscribed.expect("subjects are checked at load, and the client never stops reconnecting")
}

/// The messages that have already arrived.
pub fn arrived(subscriber: &mut Subscriber) -> impl Iterator<Item = Message> {
    // Tokio's cooperative budget would otherwise end the iterator early.
    std::iter::from_fn(|| tokio::task::unconstrained(subscriber.next()).now_or_never().flatten())
}

fn bad_header() -> ConnectionError {
    ConnectionError::Unsendable("a header is malformed".into())
}

fn unsendable(error: async_nats::PublishError) -> ConnectionError {
    ConnectionError::Unsendable(error.to_string())
}

impl SharedState {
    async fn read(self: Arc<Self>, mut answers: Subscriber, token_at: usize) {
        while let Some(message) = answers.next().await {
            if let Some(token) = message.subject.as_bytes().get(token_at..).and_then(atoi::atoi) {
                self.answers.hear(token, message);
            }
        }
    }

    fn note(&self, event: Event, name: &str, is_main: bool) {
        match event {
            Event::Connected => {
                if is_main && *self.changes.borrow() > 0 {
                    tracing::info!("connected to the server again");
                }
                self.outage.lock().clear();
                self.changes.send_modify(|count| *count += 1);
            }
            Event::Disconnected => {
                if is_main {
                    tracing::warn!("lost the connection to the server");
                } else {
                    repeats::warn(
                        "a connection was dropped, by the server or over a header that cannot be parsed",
                        name,
                    );
                }
                self.answers.interrupt();
                self.changes.send_modify(|count| *count += 1);
            }
            Event::ServerError(ServerError::Other(text)) if text.starts_with("Permissions Violation") => {
                self.note_denial(&text);
                if text.contains("for Subscription") {
                    self.subscription_refusals.send_replace(text);
                }
            }
            Event::ServerError(ServerError::Other(text)) if text.to_lowercase().contains("maximum subscriptions") => {
                repeats::warn("the server reports", &text);
                self.subscription_refusals.send_replace(text);
            }
            Event::ServerError(error) => repeats::warn("the server reports", error),
            Event::ClientError(error) if is_main => {
                self.outage.lock().set(None, format_args!("waiting for the server: {error}"));
            }
            _ => {}
        }
    }

    fn note_denial(&self, text: &str) {
        repeats::warn_of_each("the server refuses this user", text);
        // The subject is the first string in the text, in Go's quoting, which for a subject is JSON's.
        let quoted_at = text.find('"').unwrap_or(0);
        let subject = serde_json::Deserializer::from_str(&text[quoted_at..]).into_iter::<String>().next();
        let mut denials = self.denials.lock();
        let Some(Ok(subject)) = subject.filter(|_| denials.latest.len() < REMEMBERED_DENIALS) else {
            // The denial cannot be matched to a publish, so every publish in flight must fail `verify`.
            *denials = Denials { count: denials.count + EVENT_QUEUE, ..Denials::default() };
            return;
        };
        self.answers.deny(&subject);
        let is_ack = subject.starts_with("$JS.ACK.") && !subject.starts_with(LONG_FORM_PROBE);
        if text.contains("for Publish") && (is_ack || !subject.starts_with('$')) {
            denials.last_of_event = Some(Instant::now());
        }
        denials.count += 1;
        let count = denials.count;
        denials.latest.insert(subject, count);
    }
}
