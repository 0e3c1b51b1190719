//! Keeps a route's place: finds or creates its consumer, and moves it when the route's subject changes.
//!
//! A consumer's filter is never edited. To move, a second consumer, `<consumer>~next`, keeps the new place while the
//! old one is drained up to that point; then the old one is replaced. Each step can be repeated after a crash.

use std::{rc::Rc, time::Duration};

use sandpost_core::{
    names::{Queue, SUCCESSOR},
    route::{Start, Subscription},
    subject::Pattern,
};
use serde_json::json;

use super::{
    Nats, PlaceError,
    api::ApiError,
    flaws,
    info::{ConsumerConfig, ConsumerInfo, StreamInfo},
    read::{Size, Which},
};

/// The name of the consumer of delayed messages.
pub const DELAYS: &str = "delay";
/// Before a route's consumer, this names the consumer of its retries.
pub const RETRIES: &str = "retry-";

/// How long a dead host's events wait. A live host keeps its own alive for as long as it needs.
const ACK_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum Intent<'a> {
    /// Find what would be refused, and change nothing.
    Check,
    /// The route is new or has changed, so its place may have to move.
    Take,
    /// Carry on from where it was last seen, if it was.
    Keep(Option<&'a Placement>),
}

/// A consumer to read.
#[derive(Clone, Debug)]
pub struct Placement {
    pub(super) consumer: ConsumerInfo,
    pub(super) stream_created: String,
    pub(super) is_before_2_10: bool,
    /// No event below this sequence is owed.
    pub(super) first_owed: u64,
    /// Set if it is being left: it is read up to this sequence, and then [`Nats::finish_move`] replaces it.
    pub until: Option<u64>,
    pub(super) drained: bool,
    /// The stream and name of the consumer that holds the next place, if finding this one has just made it.
    pub(super) new_successor: Option<(String, String)>,
}

impl Placement {
    pub(super) fn new(stream: &StreamInfo, consumer: ConsumerInfo) -> Self {
        Self {
            stream_created: stream.created.clone(),
            is_before_2_10: stream.is_before_2_10(),
            first_owed: consumer.first_owed(),
            consumer,
            until: None,
            drained: false,
            new_successor: None,
        }
    }

    pub fn stream(&self) -> &str {
        &self.consumer.stream_name
    }

    /// Whether a feed that was opened on `self` can go on reading `other`.
    pub fn is_same(&self, other: &Self) -> bool {
        let outline = |it: &Self| (it.stream().to_owned(), it.stream_created.clone(), it.until);
        // One that was deleted and made again differs only in where it began.
        let config = |it: &Self| ConsumerConfig { opt_start_seq: 0, ..it.consumer.config.clone() };
        outline(self) == outline(other) && config(self) == config(other)
    }

    pub fn is_drained(&self) -> bool {
        self.drained
    }

    /// Whether someone has paused the consumer on the server.
    pub fn is_paused(&self) -> bool {
        self.consumer.paused
    }

    /// Whether some host is waiting for its events.
    pub fn is_being_read(&self) -> bool {
        self.consumer.num_waiting > 0
    }

    pub fn has_advanced_from(&self, earlier: &Self) -> bool {
        self.consumer.delivered.consumer_seq != earlier.consumer.delivered.consumer_seq
    }

    /// The events that the consumer has yet to see acknowledged.
    pub fn owed(&self) -> u64 {
        self.consumer.owed()
    }
}

impl Nats {
    /// Finds what a durable route should read now. Only [`Intent::Check`] returns none.
    pub async fn place(
        &self,
        subscription: &Subscription,
        intent: Intent<'_>,
    ) -> Result<Option<Placement>, PlaceError> {
        self.refuse_old_cluster("durable routes")?;
        self.refuse_twin()?;
        match (self.find_stream(subscription)?, intent) {
            (Some(stream), _) => self.place_on(stream, subscription, intent, None).await,
            (None, Intent::Check) => Ok(None),
            (None, _) => {
                let place = async |own, captured_after| self.place_on(own, subscription, intent, captured_after).await;
                self.capture(&[subscription], place).await
            }
        }
    }

    pub(super) async fn place_on(
        &self,
        stream: Rc<StreamInfo>,
        subscription: &Subscription,
        intent: Intent<'_>,
        captured_after: Option<u64>,
    ) -> Result<Option<Placement>, PlaceError> {
        self.check_audible(&stream, subscription).await?;
        let consumer = self.api.consumer(&stream.config.name, &subscription.consumer).await?;
        let successor = self.successor(&stream, &subscription.consumer).await?;
        let successor = match (successor, intent) {
            (Some(successor), _) if successor.filter() == subscription.route.subject => Some(successor),
            (Some(successor), Intent::Keep(_)) => return Err(changed_by_another(&successor)),
            (Some(abandoned), Intent::Take) if consumer.is_some() => {
                self.api.delete_consumer(&abandoned.stream_name, &abandoned.name).await?;
                None
            }
            (Some(successor), _) if consumer.is_none() => {
                let why = format!(
                    "a change of subject to `{}` is half done; let a host with that subject finish it first",
                    successor.filter()
                );
                return Err(PlaceError::Refused(why));
            }
            _ => None,
        };
        let found = Found { nats: self, subscription, stream, successor, intent, captured_after };
        let mut placement = match consumer {
            Some(consumer) if reads(&consumer, &found.stream, &subscription.route.subject) => {
                found.keep(consumer).await?
            }
            Some(consumer) => found.move_within_stream(consumer).await?,
            None => found.create().await?,
        };
        if let (Some(now), Intent::Keep(Some(before))) = (&mut placement, intent)
            && now.is_same(before)
        {
            now.first_owed = now.first_owed.max(before.first_owed);
        }
        Ok(placement)
    }

    pub async fn place_retries(&self, consumer: &str) -> Result<Placement, PlaceError> {
        self.place_work(&format!("{RETRIES}{consumer}"), self.names.queue_subject(Queue::Retry { consumer })).await
    }

    pub async fn place_delays(&self) -> Result<Placement, PlaceError> {
        self.place_work(DELAYS, self.names.queue_subject(Queue::Delay)).await
    }

    /// Finds or creates a consumer on the work stream.
    async fn place_work(&self, name: &str, subject: String) -> Result<Placement, PlaceError> {
        let work = self.names.work_stream();
        self.refuse_twin()?;
        let stream = self.provide_stores().await?;
        let consumer = match self.api.consumer(&work, name).await? {
            Some(consumer) => consumer,
            None => self.create_consumer(&work, name, &Pattern::trusted(subject), None, self.signature()).await?,
        };
        Ok(Placement::new(&stream, consumer))
    }

    pub(super) async fn own_consumer(
        &self,
        stream: &StreamInfo,
        name: &str,
    ) -> Result<Option<ConsumerInfo>, PlaceError> {
        Ok(self.api.consumer(&stream.config.name, name).await?.filter(|it| it.config.description == self.signature()))
    }

    pub(super) async fn last_sequence(&self, stream: &StreamInfo) -> Result<u64, PlaceError> {
        Ok(self.api.stream(&stream.config.name).await?.map_or(0, |stream| stream.state.last_seq))
    }

    pub(super) async fn create_consumer(
        &self,
        stream: &str,
        name: &str,
        filter: &Pattern,
        from: Option<u64>,
        description: String,
    ) -> Result<ConsumerInfo, PlaceError> {
        self.require_provisioning(format_args!("stream `{stream}` has no consumer `{name}` for `{filter}`"))?;
        // With a limit on deliveries the server would abandon events, and with one on those pending, stall behind retries.
        let mut config = json!({
            "durable_name": name, "description": description, "filter_subject": filter.as_str(), "deliver_policy": "all",
            "ack_policy": "explicit", "ack_wait": ACK_WAIT.as_nanos() as u64, "max_deliver": -1, "max_ack_pending": -1,
        });
        if let Some(sequence) = from {
            (config["deliver_policy"], config["opt_start_seq"]) = ("by_start_sequence".into(), sequence.into());
        }
        Ok(self.api.create_consumer(stream, config).await?)
    }
}

/// What the server has for a route.
struct Found<'a> {
    nats: &'a Nats,
    subscription: &'a Subscription,
    stream: Rc<StreamInfo>,
    /// It keeps the events of the route's present subject.
    successor: Option<ConsumerInfo>,
    intent: Intent<'a>,
    /// If the stream has only just begun to capture the subject, its last sequence before that.
    captured_after: Option<u64>,
}

impl Found<'_> {
    async fn keep(self, consumer: ConsumerInfo) -> Result<Option<Placement>, PlaceError> {
        self.nats.check_consumer(&consumer, &self.stream, self.subscription)?;
        if let (Some(successor), Intent::Take | Intent::Keep(_)) = (&self.successor, self.intent) {
            self.nats.api.delete_consumer(&successor.stream_name, &successor.name).await?;
        }
        Ok(Some(Placement::new(&self.stream, consumer)))
    }

    async fn move_within_stream(self, old: ConsumerInfo) -> Result<Option<Placement>, PlaceError> {
        let (subject, filter, name) = (&self.subscription.route.subject, old.filter(), &old.name);
        if self.successor.is_none() && matches!(self.intent, Intent::Keep(_)) {
            return Err(changed_by_another(&old));
        }
        if old.config.description != self.nats.signature() {
            let why = format!(
                "consumer `{name}` reads `{filter}`, not `{subject}`, and is not this host's to change; name another in `consumer`"
            );
            return Err(PlaceError::Refused(why));
        }
        flaws::check_consumer_limits(&self.stream)?;
        if self.stream.is_work_queue() && old.owed() > 0 && !subject.covers(&filter) {
            let why = format!(
                "{} events on `{filter}` are still owed, and a work queue would strand them; let them drain before changing `subject`",
                old.owed()
            );
            return Err(PlaceError::Refused(why));
        }
        if matches!(self.intent, Intent::Check) {
            return Ok(None);
        }
        if self.stream.is_work_queue() {
            // It holds exactly what is owed, and allows no second consumer of the same events.
            self.nats.require_provisioning(format_args!("consumer `{name}` reads `{filter}`"))?;
            self.nats.delete_unless_replaced(&old).await?;
            return self.create_from(None).await;
        }
        let from = match (&self.successor, self.captured_after) {
            (Some(successor), _) => successor.config.opt_start_seq,
            (None, Some(last)) => self.begin_move(Some(last + 1)).await?.config.opt_start_seq,
            (None, None) => {
                self.begin_move(Some(self.nats.last_sequence(&self.stream).await? + 1)).await?.config.opt_start_seq
            }
        };
        Ok(Some(self.noting_successor(self.nats.leaving(&self.stream, old, from.saturating_sub(1)).await?)))
    }

    async fn create(self) -> Result<Option<Placement>, PlaceError> {
        flaws::check_consumer_limits(&self.stream)?;
        if matches!(self.intent, Intent::Check) {
            return Ok(None);
        }
        let mut elsewhere = self.nats.directory.streams();
        elsewhere.retain(|other| other.config.name != self.stream.config.name && other.state.consumer_count > 0);
        let last = if let Intent::Keep(last) = self.intent { last } else { None };
        match (self.nats.predecessor(self.subscription, elsewhere, last).await?, &self.successor, self.intent) {
            (Some(old), Some(_), _) => Ok(Some(old)),
            (Some(other), None, Intent::Keep(Some(_))) => Err(changed_by_another(&other.consumer)),
            (Some(old), None, _) => {
                self.begin_move(self.starting_point().await?).await.map(|_| Some(self.noting_successor(old)))
            }
            (None, Some(successor), _) => {
                // A work queue allows only one of them, and loses nothing in between.
                if self.stream.is_work_queue() {
                    self.nats.api.delete_consumer(&successor.stream_name, &successor.name).await?;
                }
                let placement = self.create_from(Some(successor.config.opt_start_seq).filter(|from| *from > 0)).await?;
                self.nats.api.delete_consumer(&successor.stream_name, &successor.name).await?;
                Ok(placement)
            }
            (None, None, _) => self.create_from(self.starting_point().await?).await,
        }
    }

    /// The sequence that a new consumer begins at, or none for the beginning.
    async fn starting_point(&self) -> Result<Option<u64>, PlaceError> {
        let (stream, subject) = (&self.stream.config.name, &self.subscription.route.subject);
        if self.stream.is_work_queue() {
            return Ok(None);
        }
        // Asked afresh: the stream may have been replaced since it was listed.
        let created_and_last = async || {
            let now = self.nats.api.stream(stream).await?;
            Ok::<_, ApiError>(now.map(|now| (now.created, now.state.last_seq)).unwrap_or_default())
        };
        if let Intent::Keep(Some(before)) = self.intent
            && before.until.is_none()
        {
            let (created, last) = created_and_last().await?;
            let same_stream =
                before.stream() == stream && before.stream_created == created && before.first_owed <= last + 1;
            tracing::warn!(route = %self.subscription.route.path, "its consumer is gone, so it is being made again");
            return Ok(same_stream.then_some(before.first_owed));
        }
        let first = Which::Next(subject.as_str(), 1);
        match self.subscription.start {
            Some(Start::All) => Ok(None),
            Some(Start::New) => Ok(Some(created_and_last().await?.1 + 1)),
            None if self.nats.is_own_events_stream(&self.stream) => Ok(None),
            None if self.nats.api.message(stream, first, Size::Any).await?.is_none() => Ok(None),
            None => Err(PlaceError::Waits(format!(
                "stream `{stream}` holds earlier events on `{subject}`; set `start = \"all\"` to handle them or `start = \"new\"` to skip them"
            ))),
        }
    }

    fn noting_successor(&self, old: Placement) -> Placement {
        let name = format!("{}{SUCCESSOR}", self.subscription.consumer);
        let new_successor = self.successor.is_none().then(|| (self.stream.config.name.clone(), name));
        Placement { new_successor, ..old }
    }

    async fn begin_move(&self, from: Option<u64>) -> Result<ConsumerInfo, PlaceError> {
        let route = &self.subscription.route;
        tracing::info!(route = %route.path, "its subject is now `{}`; events on the old one are finished first", route.subject);
        self.nats.create_successor(&self.stream.config.name, self.subscription, from).await
    }

    async fn create_from(&self, from: Option<u64>) -> Result<Option<Placement>, PlaceError> {
        let Subscription { consumer, route, .. } = self.subscription;
        let stream = &self.stream.config.name;
        let consumer = self.nats.create_consumer(stream, consumer, &route.subject, from, self.nats.signature()).await?;
        Ok(Some(Placement::new(&self.stream, consumer)))
    }
}

fn reads(consumer: &ConsumerInfo, stream: &StreamInfo, subject: &Pattern) -> bool {
    let subjects = &stream.config.subjects;
    let unfiltered_is_the_same = !subjects.is_empty() && subjects.iter().all(|theirs| subject.covers(theirs));
    consumer.filter() == *subject
        || (consumer.config.filter_subject.is_empty() && consumer.filter().as_str() == ">" && unfiltered_is_the_same)
}

fn changed_by_another(consumer: &ConsumerInfo) -> PlaceError {
    PlaceError::StandsDown(format!(
        "another host has moved its consumer to `{}` on `{}`",
        consumer.filter(),
        consumer.stream_name
    ))
}
