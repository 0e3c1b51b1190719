//! One connection, with what the client leaves to us: cheap answers to requests, and knowing when a publish was
//! refused or may have been lost.

use std::{
    future::ready,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use async_nats::{Client, Event, Message, ServerError, Statistics, Subject, Subscriber, connection::State};
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use sandpost_core::{event::Post, ids, text::quoted};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Settings, SettingsError,
    acks::LONG_FORM_PROBE,
    answers::{Answers, Awaited, SubjectHashes, Wants},
    wire,
};
use crate::observe::{hindrances::Hindrance, repeats};

pub const PATIENCE: Duration = Duration::from_secs(5);

/// The client queues this many events and drops the rest.
const EVENT_QUEUE: u64 = 128;
const REMEMBERED_DENIALS: usize = 10_000;
const LATELY: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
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
    InDoubt,
}

pub struct Link {
    pub client: Client,
    inbox: String,
    statistics: Arc<Statistics>,
    state: Arc<LinkState>,
    _reader: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct LinkState {
    answers: Answers,
    denials: Mutex<Denials>,
    /// Rises whenever the connection is lost or made.
    changes: watch::Sender<u64>,
    /// Why the server last refused a subscription, or ended one.
    subscription_refusals: watch::Sender<String>,
    /// Why it cannot connect again.
    outage: Mutex<Hindrance>,
}

#[derive(Default)]
struct Denials {
    count: u64,
    /// The count at each subject's latest denial.
    latest: foldhash::HashMap<String, u64>,
    /// When an output, a record or an acknowledgement was last denied.
    of_work: Option<Instant>,
}

/// A moment in a link's life, to ask later what has happened since.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Mark {
    connects: u64,
    denials: u64,
}

impl Link {
    pub async fn connect(settings: &Settings, name: &str, speaks: bool) -> Arc<Self> {
        let mut hindrance = Hindrance::default();
        loop {
            match Self::try_connect(settings, name, speaks).await {
                Ok(link) => return link,
                Err(error) => hindrance.set(None, format_args!("waiting for the server: {error}")),
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// Only a link that `speaks` logs its comings and goings, since all of a host's links share them.
    pub async fn try_connect(settings: &Settings, name: &str, speaks: bool) -> Result<Arc<Self>, SettingsError> {
        let state = Arc::new(LinkState::default());
        let (for_events, name) = (state.clone(), format!("sandpost {name}"));
        let options = settings.options().name(&name).event_callback(move |event| {
            for_events.note(event, &name, speaks);
            ready(())
        });
        let client = options.connect(&settings.servers[..]).await.map_err(|error| settings.explain(error))?;
        let inbox = client.new_inbox() + ".";
        let answers = subscribe(&client, format!("{inbox}*"), None).await;
        let _reader =
            AbortOnDropHandle::new(tokio::spawn(tokio::task::unconstrained(state.clone().read(answers, inbox.len()))));
        Ok(Arc::new(Self { statistics: client.statistics(), client, inbox, state, _reader }))
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    pub fn changes(&self) -> watch::Receiver<u64> {
        self.state.changes.subscribe()
    }

    /// A subscription that the server refuses is merely silent, and the server does not always say which it was.
    pub fn subscription_refusals(&self) -> watch::Receiver<String> {
        self.state.subscription_refusals.subscribe()
    }

    /// The client would queue a publish through an outage, and each retry behind it.
    pub async fn connected(&self) {
        while !self.is_connected() {
            // The event that wakes us can be dropped, so the wait is short.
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
        self.state.denials.lock().of_work.is_some_and(|at| at.elapsed() < LATELY)
    }

    pub fn mark(&self) -> Mark {
        Mark { connects: self.connects(), denials: self.state.denials.lock().count }
    }

    /// After a round trip, says whether the server took what was sent on `subject` since `mark`.
    pub fn verify(&self, subject: &str, mark: Mark) -> Result<(), LinkError> {
        let denials = self.state.denials.lock();
        if denials.count > mark.denials && denials.latest.get(subject).is_some_and(|count| *count > mark.denials) {
            return Err(LinkError::Denied(quoted(subject)));
        }
        let sure = self.connects() == mark.connects && denials.count - mark.denials < EVENT_QUEUE;
        if sure { Ok(()) } else { Err(LinkError::Interrupted) }
    }

    /// Its future is large. A caller that then waits for the server boxes it, so that its own stays small.
    pub async fn publish(&self, post: Post, reply: Option<Subject>) -> Result<(), LinkError> {
        let (client, headers) = (&self.client, wire::to_header_map(post.headers).ok_or_else(bad_header)?);
        match reply {
            Some(reply) => client.publish_with_reply_and_headers(post.subject, reply, headers, post.payload).await,
            None => client.publish_with_headers(post.subject, headers, post.payload).await,
        }
        .map_err(unsendable)
    }

    /// Sends a request, and returns the means to wait for its answer.
    pub async fn send(&self, post: Post, wants: Wants) -> Result<Awaited<'_>, LinkError> {
        let (awaited, reply) = self.expect(SubjectHashes::of(&post.subject), wants);
        Box::pin(self.publish(post, Some(reply))).await?;
        Ok(awaited)
    }

    /// Ends the wait for streams' answers that are overdue, for as long as it is polled. One sweep for all is far
    /// cheaper than a timer for each.
    pub async fn time_out_streams(&self) {
        loop {
            tokio::time::sleep(PATIENCE).await;
            self.state.answers.time_out_streams();
        }
    }

    pub async fn ask(&self, post: Post, patience: Duration) -> Result<Message, LinkError> {
        let asked = async {
            self.connected().await;
            self.send(post, Wants::AnyAnswer).await?.await.map(|answer| *answer)
        };
        tokio::time::timeout(patience, asked).await.unwrap_or(Err(LinkError::Timeout))
    }

    /// Sends a message to ourselves. When it is back, the server has dealt with all that was sent before it.
    pub async fn round_trip(&self) -> Result<(), LinkError> {
        let (awaited, subject) = self.expect(SubjectHashes::of(&self.inbox), Wants::AnyAnswer);
        let echoed = async {
            self.client.publish(subject, Default::default()).await.map_err(unsendable)?;
            awaited.await.map(drop)
        };
        tokio::time::timeout(PATIENCE, echoed).await.unwrap_or(Err(LinkError::Timeout))
    }

    /// Ends a subscription, and returns what had arrived by the time that the server knew.
    pub async fn unsubscribe(&self, subscriber: &mut Subscriber) -> Vec<Message> {
        // Either fails only if the connection is lost, and then nothing more can arrive.
        let _ = subscriber.drain().await;
        let _ = self.round_trip().await;
        arrived(subscriber).collect()
    }

    /// Returns the means to wait for an answer, and the subject on which it must come.
    pub fn expect(&self, subjects: SubjectHashes, wants: Wants) -> (Awaited<'_>, Subject) {
        let awaited = self.state.answers.expect(subjects, wants);
        let reply = ids::numbered(&self.inbox, awaited.token());
        (awaited, reply.into())
    }
}

pub async fn subscribe(client: &Client, subject: String, group: Option<String>) -> Subscriber {
    let subscribed = match group {
        Some(group) => client.queue_subscribe(subject, group).await,
        None => client.subscribe(subject).await,
    };
    subscribed.expect("subjects are checked at load, and the client never stops reconnecting")
}

/// The messages that need no waiting for.
pub fn arrived(subscriber: &mut Subscriber) -> impl Iterator<Item = Message> {
    // The runtime's budget would otherwise end it early.
    std::iter::from_fn(|| tokio::task::unconstrained(subscriber.next()).now_or_never().flatten())
}

fn bad_header() -> LinkError {
    LinkError::Unsendable("a header is malformed".into())
}

fn unsendable(error: async_nats::PublishError) -> LinkError {
    LinkError::Unsendable(error.to_string())
}

impl LinkState {
    async fn read(self: Arc<Self>, mut answers: Subscriber, token_at: usize) {
        while let Some(message) = answers.next().await {
            if let Some(token) = message.subject.as_bytes().get(token_at..).and_then(atoi::atoi) {
                self.answers.hear(token, message);
            }
        }
    }

    fn note(&self, event: Event, name: &str, speaks: bool) {
        match event {
            Event::Connected => {
                if speaks && *self.changes.borrow() > 0 {
                    tracing::info!("connected to the server again");
                }
                self.outage.lock().clear();
                self.changes.send_modify(|count| *count += 1);
            }
            Event::Disconnected => {
                if speaks {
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
            Event::ClientError(error) if speaks => {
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
            // Nobody can be told that it was theirs, so all must doubt.
            *denials = Denials { count: denials.count + EVENT_QUEUE, ..Denials::default() };
            return;
        };
        self.answers.deny(&subject);
        let is_ack = subject.starts_with("$JS.ACK.") && !subject.starts_with(LONG_FORM_PROBE);
        if text.contains("for Publish") && (is_ack || !subject.starts_with('$')) {
            denials.of_work = Some(Instant::now());
        }
        denials.count += 1;
        let count = denials.count;
        denials.latest.insert(subject, count);
    }
}
