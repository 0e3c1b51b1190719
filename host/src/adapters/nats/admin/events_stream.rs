//! Adds subjects to the deployment's own events stream, and releases them.

use std::{rc::Rc, time::Duration};

use sandpost_core::{
    manifest::Manifest,
    route::{DeliveryMode, Subscription},
    subject::{self, Pattern},
};
use serde_json::{Value, json};

use super::{Admin, ProvisionError, checks};
use crate::adapters::nats::client::{
    Client,
    api::code,
    info::{ConsumerInfo, StreamInfo},
};

/// How long the server keeps a catch-all consumer that a failed capture left behind.
const CATCH_ALL_LASTS: Duration = Duration::from_secs(600);

pub struct EventsStream<'a> {
    pub(super) admin: &'a Admin,
    pub(super) client: &'a Client,
}

impl EventsStream<'_> {
    /// Adds the routes' subjects in one stream update, and has `make_consumers` give each route a consumer.
    ///
    /// An interest stream drops an event that no consumer wants, so the consumers come first. 2.9 allows them only
    /// afterwards, so there a catch-all consumer keeps the events meanwhile, and `make_consumers` is given the last
    /// sequence from before the catch-all.
    pub(super) async fn capture<T>(
        &self,
        routes: &[&Subscription],
        make_consumers: impl AsyncFnOnce(Rc<StreamInfo>, Option<u64>) -> Result<T, ProvisionError>,
    ) -> Result<T, ProvisionError> {
        checks::require_provisioning(self.client, format_args!("no stream covers its subject"))?;
        let own = self.admin.streams().ensure_events().await?;
        if !own.is_before_2_10() {
            let made = make_consumers(own, None).await?;
            return self.add_subjects(routes).await.map(|()| made);
        }
        let config = json!({
            "durable_name": format!("capturing-{:x}", fastrand::u64(..)), "description": self.catch_all_signature(),
            "deliver_policy": "new", "ack_policy": "explicit", "inactive_threshold": CATCH_ALL_LASTS.as_nanos() as u64,
        });
        let catch_all = self.client.api.create_consumer(&own.config.name, config).await?;
        self.add_subjects(routes).await?;
        // If this fails, the catch-all stays until it expires, and keeps the events for the next try.
        let made = make_consumers(own, Some(catch_all.delivered.stream_seq)).await?;
        self.client.api.delete_consumer(&catch_all.stream_name, &catch_all.name).await?;
        Ok(made)
    }

    pub(super) fn is_catch_all(&self, consumer: &ConsumerInfo) -> bool {
        consumer.config.description == self.catch_all_signature()
    }

    fn catch_all_signature(&self) -> String {
        format!("Keeps events for a new route of `{}`", self.client.names.0)
    }

    /// The subject that the stream has while it needs none. Without one, the server would use the stream's name.
    pub(super) fn placeholder(&self) -> String {
        self.client.names.subject("events")
    }

    async fn add_subjects(&self, routes: &[&Subscription]) -> Result<(), ProvisionError> {
        let wanted = || routes.iter().map(|route| route.route.subject.clone());
        let added = self.edit_subjects(|subjects| subjects.into_iter().chain(wanted()).collect()).await;
        if let Err(ProvisionError::Transient(error)) = &added
            && error.is(&[code::SUBJECTS_OVERLAP])
            && let Some(unseen) = self.client.directory.destinations().unseen()
        {
            return Err(ProvisionError::Blocked(format!("{unseen}, and may be the one that covers its subject")));
        }
        added?;
        for subject in wanted() {
            tracing::info!(
                "no stream covered `{subject}`, so it is now kept in `{}`",
                self.client.names.events_stream()
            );
        }
        Ok(())
    }

    /// Releases each subject that is read neither by a route of `manifest` nor by a consumer that `is_needed`.
    pub(super) async fn release_subjects(
        &self,
        manifest: &Manifest,
        is_needed: impl Fn(&ConsumerInfo) -> bool,
    ) -> Result<(), ProvisionError> {
        if !self.client.settings.provision || self.get().is_none() {
            return Ok(());
        }
        let consumers = self.client.api.consumers(&self.client.names.events_stream()).await?;
        let mut needed: Vec<_> =
            consumers.iter().filter(|consumer| is_needed(consumer)).map(ConsumerInfo::filter).collect();
        let routes = manifest.subscriptions.iter().filter(|route| self.may_be_read_by(route));
        needed.extend(routes.map(|route| route.route.subject.clone()));
        needed.sort();
        needed.dedup();
        self.edit_subjects(|subjects| {
            let narrower = |a: &Pattern, b: &Pattern| if a.covers(b) { b.clone() } else { a.clone() };
            let kept = |subject| {
                needed.iter().filter(move |need| need.overlaps(subject)).map(move |need| narrower(subject, need))
            };
            subjects.iter().flat_map(kept).collect()
        })
        .await
    }

    /// Releases a core route's subject, since the stream's ack would be taken for the reply to a request.
    pub async fn release_for_core_route(&self, subject: &Pattern, manifest: &Manifest) -> Result<(), ProvisionError> {
        if self
            .client
            .directory
            .named(&self.client.names.events_stream())
            .is_some_and(|own| own.config.overlaps(subject))
        {
            self.release_subjects(manifest, |consumer| {
                !consumer.filter().overlaps(subject) || self.is_catch_all(consumer)
            })
            .await?;
        }
        Ok(())
    }

    pub(super) fn may_be_read_by(&self, route: &Subscription) -> bool {
        route.delivery == DeliveryMode::Durable
            && route.stream.as_ref().is_none_or(|stream| *stream == self.client.names.events_stream())
    }

    /// None if there is no such stream, or the stream of that name is someone else's.
    pub(super) fn get(&self) -> Option<Rc<StreamInfo>> {
        self.client.directory.named(&self.client.names.events_stream()).filter(|stream| self.is(stream))
    }

    /// Whether `stream` is this deployment's events stream.
    pub(super) fn is(&self, stream: &StreamInfo) -> bool {
        stream.config.name == self.client.names.events_stream() && stream.config.description == self.admin.signature()
    }

    async fn edit_subjects(&self, edit: impl FnOnce(Vec<Pattern>) -> Vec<Pattern>) -> Result<(), ProvisionError> {
        let name = self.client.names.events_stream();
        let _guard = self.admin.changing.lock().await;
        // An update replaces the whole config, so start from the server's, with the fields that the host does not know.
        let mut config =
            self.client.api.call::<Value>(&format!("STREAM.INFO.{name}"), Value::Null).await?["config"].take();
        let placeholder = self.placeholder();
        let before = config["subjects"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let mut before: Vec<_> = before.filter(|subject| *subject != placeholder).map(Pattern::trusted).collect();
        before.sort();
        let after = subject::without_overlaps(edit(before.clone()));
        if after != before {
            config["subjects"] =
                if after.is_empty() { json!([placeholder]) } else { after.iter().map(Pattern::as_str).collect() };
            self.client.api.call::<Value>(&format!("STREAM.UPDATE.{name}"), config).await?;
            for subject in before.iter().filter(|subject| !after.iter().any(|kept| kept.covers(subject))) {
                tracing::info!("gave `{subject}` back: `{name}` no longer captures it");
            }
        }
        Ok(self.client.refresh().await?)
    }
}
