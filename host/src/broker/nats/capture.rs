//! Adds subjects to the host's own stream of events, and gives them back.

use std::{rc::Rc, time::Duration};

use sandpost_core::{
    manifest::Manifest,
    route::{Delivery, Subscription},
    subject::{self, Pattern},
};
use serde_json::{Value, json};

use super::{
    Nats, PlaceError,
    api::code,
    info::{ConsumerInfo, StreamInfo},
};

const CATCH_ALL_LASTS: Duration = Duration::from_secs(600);

impl Nats {
    /// Adds the routes' subjects to the host's own stream in one edit, and has `make_consumers` give each a consumer.
    ///
    /// The stream drops an event that no consumer is owed, so the consumers come first. 2.9 allows them only afterwards.
    /// There a consumer of everything stands in meanwhile, and `make_consumers` is told the last sequence before it.
    pub(super) async fn capture<T>(
        &self,
        routes: &[&Subscription],
        make_consumers: impl AsyncFnOnce(Rc<StreamInfo>, Option<u64>) -> Result<T, PlaceError>,
    ) -> Result<T, PlaceError> {
        self.require_provisioning(format_args!("no stream covers its subject"))?;
        let own = self.provide_events_stream().await?;
        if !own.is_before_2_10() {
            let made = make_consumers(own, None).await?;
            return self.add_subjects(routes).await.map(|()| made);
        }
        let config = json!({
            "durable_name": format!("capturing-{:x}", fastrand::u64(..)), "description": self.catch_all_signature(),
            "deliver_policy": "new", "ack_policy": "explicit", "inactive_threshold": CATCH_ALL_LASTS.as_nanos() as u64,
        });
        let catch_all = self.api.create_consumer(&own.config.name, config).await?;
        self.add_subjects(routes).await?;
        // If this fails, the stand-in keeps the events for the next try, until the server removes it.
        let made = make_consumers(own, Some(catch_all.delivered.stream_seq)).await?;
        self.api.delete_consumer(&catch_all.stream_name, &catch_all.name).await?;
        Ok(made)
    }

    pub(super) fn is_catch_all(&self, consumer: &ConsumerInfo) -> bool {
        consumer.config.description == self.catch_all_signature()
    }

    fn catch_all_signature(&self) -> String {
        format!("Keeps events for a new route of `{}`", self.names.0)
    }

    /// A stream cannot have no subject: it would get its own name as one.
    pub(super) fn placeholder(&self) -> String {
        self.names.subject("events")
    }

    async fn add_subjects(&self, routes: &[&Subscription]) -> Result<(), PlaceError> {
        let wanted = || routes.iter().map(|route| route.route.subject.clone());
        let added = self.edit_subjects(|subjects| subjects.into_iter().chain(wanted()).collect()).await;
        if let Err(PlaceError::Trouble(error)) = &added
            && error.is(&[code::SUBJECTS_OVERLAP])
            && let Some(unseen) = self.directory.destinations().unseen()
        {
            return Err(PlaceError::Waits(format!("{unseen}, and may be the one that covers its subject")));
        }
        added?;
        for subject in wanted() {
            tracing::info!("no stream covered `{subject}`, so it is now kept in `{}`", self.names.events_stream());
        }
        Ok(())
    }

    /// Gives back the subjects of the host's own stream that neither `manifest` nor a consumer that `counts` needs.
    pub(super) async fn release_subjects(
        &self,
        manifest: &Manifest,
        counts: impl Fn(&ConsumerInfo) -> bool,
    ) -> Result<(), PlaceError> {
        if !self.settings.provision || self.own_events_stream().is_none() {
            return Ok(());
        }
        let consumers = self.api.consumers(&self.names.events_stream()).await?;
        let mut needed: Vec<_> = consumers.iter().filter(|it| counts(it)).map(ConsumerInfo::filter).collect();
        let routes = manifest.subscriptions.iter().filter(|route| self.may_read_own_stream(route));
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

    pub(super) fn may_read_own_stream(&self, route: &Subscription) -> bool {
        route.delivery == Delivery::Durable
            && route.stream.as_ref().is_none_or(|stream| *stream == self.names.events_stream())
    }

    pub(super) fn own_events_stream(&self) -> Option<Rc<StreamInfo>> {
        self.directory.named(&self.names.events_stream()).filter(|stream| self.is_own_events_stream(stream))
    }

    async fn edit_subjects(&self, edit: impl FnOnce(Vec<Pattern>) -> Vec<Pattern>) -> Result<(), PlaceError> {
        let name = self.names.events_stream();
        let _alone = self.changing.lock().await;
        // An update replaces the whole config, so it starts from all that the server has, known to us or not.
        let mut config = self.api.call::<Value>(&format!("STREAM.INFO.{name}"), Value::Null).await?["config"].take();
        let placeholder = self.placeholder();
        let before = config["subjects"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let mut before: Vec<_> = before.filter(|subject| *subject != placeholder).map(Pattern::trusted).collect();
        before.sort();
        let after = subject::without_overlaps(edit(before.clone()));
        if after != before {
            config["subjects"] =
                if after.is_empty() { json!([placeholder]) } else { after.iter().map(Pattern::as_str).collect() };
            self.api.call::<Value>(&format!("STREAM.UPDATE.{name}"), config).await?;
            for subject in before.iter().filter(|subject| !after.iter().any(|kept| kept.covers(subject))) {
                tracing::info!("gave `{subject}` back: `{name}` no longer captures it");
            }
        }
        Ok(self.refresh().await?)
    }
}
