//! Brings a durable route's consumer into line with the route: keeps it, creates it, or begins a migration.
//!
//! A consumer's filter is never edited. In a migration a successor, `<consumer>~next`, keeps the new subject's events
//! while the old consumer is drained; then the old consumer is replaced. Each step can be repeated after a crash.

use std::rc::Rc;

use sandpost_core::{
    names::SUCCESSOR,
    route::{Start, Subscription},
    subject::Pattern,
};

use super::{Admin, EnsureMode, ProvisionError, RouteConsumer, checks, filter};
use crate::adapters::nats::client::{
    ApiError, Client,
    info::{ConsumerInfo, StreamInfo},
    read::{Size, Which},
};

/// Returns the consumer that the route should read now, or none in a dry run that would have to change something.
/// `captured_after` is the stream's last sequence before it began to capture the subject, if it has only just begun.
pub async fn reconcile(
    admin: &Admin,
    stream: Rc<StreamInfo>,
    subscription: &Subscription,
    mode: EnsureMode<'_>,
    captured_after: Option<u64>,
) -> Result<Option<RouteConsumer>, ProvisionError> {
    let client = &admin.client;
    filter::check_can_match(client, &stream, subscription).await?;
    let consumer = client.api.consumer(&stream.config.name, &subscription.consumer).await?;
    let successor = admin.successors().find(&stream, &subscription.consumer).await?;
    let successor = match (successor, mode) {
        (Some(successor), _) if successor.filter() == subscription.route.subject => Some(successor),
        (Some(successor), EnsureMode::Resume(_)) => return Err(changed_by_another(&successor)),
        (Some(abandoned), EnsureMode::Apply) if consumer.is_some() => {
            client.api.delete_consumer(&abandoned.stream_name, &abandoned.name).await?;
            None
        }
        (Some(successor), _) if consumer.is_none() => {
            let why = format!(
                "a change of subject to `{}` is half done; let a host with that subject finish it first",
                successor.filter()
            );
            return Err(ProvisionError::Refused(why));
        }
        _ => None,
    };
    let reconciler = Reconciler { admin, client, subscription, stream, successor, mode, captured_after };
    let mut ensured = match consumer {
        Some(consumer) if reads(&consumer, &reconciler.stream, &subscription.route.subject) => {
            reconciler.keep(consumer).await?
        }
        Some(consumer) => reconciler.migrate_within_stream(consumer).await?,
        None => reconciler.create().await?,
    };
    if let (Some(now), EnsureMode::Resume(Some(before))) = (&mut ensured, mode)
        && now.is_same(before)
    {
        now.first_owed = now.first_owed.max(before.first_owed);
    }
    Ok(ensured)
}

/// One route, and what the server has for it.
struct Reconciler<'a> {
    admin: &'a Admin,
    client: &'a Client,
    subscription: &'a Subscription,
    stream: Rc<StreamInfo>,
    /// The consumer that keeps the new subject's events, if a migration to that subject is under way.
    successor: Option<ConsumerInfo>,
    mode: EnsureMode<'a>,
    /// If the stream has only just begun to capture the subject, its last sequence before that.
    captured_after: Option<u64>,
}

impl Reconciler<'_> {
    async fn keep(self, consumer: ConsumerInfo) -> Result<Option<RouteConsumer>, ProvisionError> {
        checks::check_consumer(self.admin, &consumer, &self.stream, self.subscription)?;
        if let (Some(successor), EnsureMode::Apply | EnsureMode::Resume(_)) = (&self.successor, self.mode) {
            self.client.api.delete_consumer(&successor.stream_name, &successor.name).await?;
        }
        Ok(Some(RouteConsumer::new(&self.stream, consumer)))
    }

    async fn migrate_within_stream(self, old: ConsumerInfo) -> Result<Option<RouteConsumer>, ProvisionError> {
        let subject = &self.subscription.route.subject;
        let filter = old.filter();
        let name = &old.name;
        if self.successor.is_none() && matches!(self.mode, EnsureMode::Resume(_)) {
            return Err(changed_by_another(&old));
        }
        if old.config.description != self.admin.signature() {
            let why = format!(
                "consumer `{name}` reads `{filter}`, not `{subject}`, and is not this host's to change; name another in `consumer`"
            );
            return Err(ProvisionError::Refused(why));
        }
        checks::check_consumer_limits(&self.stream)?;
        if self.stream.is_work_queue() && old.owed() > 0 && !subject.covers(&filter) {
            let why = format!(
                "{} events on `{filter}` are still owed, and a work queue would strand them; let them drain before changing `subject`",
                old.owed()
            );
            return Err(ProvisionError::Refused(why));
        }
        if matches!(self.mode, EnsureMode::DryRun) {
            return Ok(None);
        }
        if self.stream.is_work_queue() {
            // A work queue holds only unacked events, and allows no second consumer of the same events.
            checks::require_provisioning(self.client, format_args!("consumer `{name}` reads `{filter}`"))?;
            self.admin.migration().delete_unless_replaced(&old).await?;
            return self.create_from(None).await;
        }
        let from = match (&self.successor, self.captured_after) {
            (Some(successor), _) => successor.config.opt_start_seq,
            (None, Some(last)) => self.begin_migration(Some(last + 1)).await?.config.opt_start_seq,
            (None, None) => {
                let last = self.admin.migration().last_sequence(&self.stream).await?;
                self.begin_migration(Some(last + 1)).await?.config.opt_start_seq
            }
        };
        let old = self.admin.migration().draining(&self.stream, old, from.saturating_sub(1)).await?;
        Ok(Some(self.noting_successor(old)))
    }

    async fn create(self) -> Result<Option<RouteConsumer>, ProvisionError> {
        checks::check_consumer_limits(&self.stream)?;
        if matches!(self.mode, EnsureMode::DryRun) {
            return Ok(None);
        }
        let mut elsewhere = self.client.directory.streams();
        elsewhere.retain(|other| other.config.name != self.stream.config.name && other.state.consumer_count > 0);
        let last = if let EnsureMode::Resume(last) = self.mode { last } else { None };
        let predecessor = self.admin.migration().predecessor(self.subscription, elsewhere, last).await?;
        match (predecessor, &self.successor, self.mode) {
            (Some(old), Some(_), _) => Ok(Some(old)),
            (Some(other), None, EnsureMode::Resume(Some(_))) => Err(changed_by_another(&other.info)),
            (Some(old), None, _) => {
                self.begin_migration(self.starting_point().await?).await.map(|_| Some(self.noting_successor(old)))
            }
            (None, Some(successor), _) => {
                // A work queue allows one consumer for a subject, and loses nothing while it has none.
                if self.stream.is_work_queue() {
                    self.client.api.delete_consumer(&successor.stream_name, &successor.name).await?;
                }
                let ensured = self.create_from(Some(successor.config.opt_start_seq).filter(|from| *from > 0)).await?;
                self.client.api.delete_consumer(&successor.stream_name, &successor.name).await?;
                Ok(ensured)
            }
            (None, None, _) => self.create_from(self.starting_point().await?).await,
        }
    }

    /// The sequence that a new consumer begins at, or none for the beginning.
    async fn starting_point(&self) -> Result<Option<u64>, ProvisionError> {
        let stream = &self.stream.config.name;
        let subject = &self.subscription.route.subject;
        if self.stream.is_work_queue() {
            return Ok(None);
        }
        // Asked afresh: the stream may have been replaced since it was listed.
        let created_and_last = async || {
            let now = self.client.api.stream(stream).await?;
            Ok::<_, ApiError>(now.map(|now| (now.created, now.state.last_seq)).unwrap_or_default())
        };
        if let EnsureMode::Resume(Some(before)) = self.mode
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
            None if self.admin.events_stream().is(&self.stream) => Ok(None),
            None if self.client.api.message(stream, first, Size::Any).await?.is_none() => Ok(None),
            None => Err(ProvisionError::Blocked(format!(
                "stream `{stream}` holds earlier events on `{subject}`; set `start = \"all\"` to handle them or `start = \"new\"` to skip them"
            ))),
        }
    }

    /// Records a successor that has just been created, so that a refused manifest can delete it again.
    fn noting_successor(&self, old: RouteConsumer) -> RouteConsumer {
        let name = format!("{}{SUCCESSOR}", self.subscription.consumer);
        let new_successor = self.successor.is_none().then(|| (self.stream.config.name.clone(), name));
        RouteConsumer { new_successor, ..old }
    }

    async fn begin_migration(&self, from: Option<u64>) -> Result<ConsumerInfo, ProvisionError> {
        let route = &self.subscription.route;
        tracing::info!(route = %route.path, "its subject is now `{}`; events on the old one are finished first", route.subject);
        self.admin.successors().create(&self.stream.config.name, self.subscription, from).await
    }

    async fn create_from(&self, from: Option<u64>) -> Result<Option<RouteConsumer>, ProvisionError> {
        let Subscription { consumer, route, .. } = self.subscription;
        let stream = &self.stream.config.name;
        let consumer =
            self.admin.consumers().create(stream, consumer, &route.subject, from, self.admin.signature()).await?;
        Ok(Some(RouteConsumer::new(&self.stream, consumer)))
    }
}

/// Whether the consumer delivers exactly the stream's messages on `subject`.
fn reads(consumer: &ConsumerInfo, stream: &StreamInfo, subject: &Pattern) -> bool {
    let subjects = &stream.config.subjects;
    let unfiltered_is_the_same = !subjects.is_empty() && subjects.iter().all(|theirs| subject.covers(theirs));
    consumer.filter() == *subject
        || (consumer.config.filter_subject.is_empty() && consumer.filter().as_str() == ">" && unfiltered_is_the_same)
}

fn changed_by_another(consumer: &ConsumerInfo) -> ProvisionError {
    ProvisionError::Superseded(format!(
        "another host has moved its consumer to `{}` on `{}`",
        consumer.filter(),
        consumer.stream_name
    ))
}
