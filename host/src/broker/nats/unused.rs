//! Finds and removes what a deployment made and its manifest no longer needs.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use sandpost_core::{manifest::Manifest, route::Subscription};
use serde::Serialize;

use super::{
    ApiError, Nats, PlaceError,
    info::ConsumerInfo,
    placement::{DELAYS, RETRIES},
};

/// A consumer that the deployment made and no route of this manifest uses.
#[derive(Debug, Serialize)]
pub struct Unused {
    pub stream: String,
    pub consumer: String,
    pub subject: String,
    pub owed: u64,
    /// A running host has it in its manifest, or is pulling from it.
    pub in_use: bool,
    /// For a consumer of retry records, the consumer of the route that they belong to.
    #[serde(skip)]
    pub retries_of: Option<String>,
    /// The consumer of the route that it serves.
    #[serde(skip)]
    route_consumer: String,
}

impl Nats {
    pub async fn unused(&self, manifest: &Manifest) -> Result<Vec<Unused>, ApiError> {
        self.refresh().await?;
        let streams = self.directory.streams().into_iter().filter(|stream| stream.state.consumer_count > 0);
        let listed = stream::iter(streams)
            .map(|stream| async move { self.api.consumers(&stream.config.name).await })
            .buffered(8);
        let consumers: Vec<_> = listed.try_concat().await?;
        let is_ours = |consumer: &ConsumerInfo| {
            consumer.config.description == self.signature() || self.succeeds(consumer).is_some()
        };
        let ours = consumers.into_iter().filter(is_ours);
        let mut unused: Vec<_> = ours.filter_map(|consumer| self.if_unused(consumer, manifest)).collect();
        if !unused.is_empty() {
            let claimed = self.claimed_consumers().await?;
            unused.iter_mut().for_each(|it| it.in_use |= claimed.contains(&it.route_consumer));
        }
        Ok(unused)
    }

    /// The consumers in the manifests of all running hosts. A host that is busy, or waiting for a plugin, is not pulling.
    async fn claimed_consumers(&self) -> Result<BTreeSet<String>, ApiError> {
        let answers = self.ask_hosts("INFO").await?;
        let hosts = answers.iter().filter_map(|answer| serde_json::from_slice::<serde_json::Value>(answer).ok());
        let routes = hosts.flat_map(|host| host["endpoints"].as_array().cloned().unwrap_or_default());
        Ok(routes.filter_map(|route| Some(route["queue_group"].as_str()?.to_owned())).collect())
    }

    /// Gives back the subjects of the host's own stream that only the `unused` read, and on which nothing is owed.
    pub async fn release_unused_subjects(&self, manifest: &Manifest, unused: &[Unused]) -> Result<(), PlaceError> {
        let is_unused = |consumer: &ConsumerInfo| unused.iter().any(|it| it.consumer == consumer.name && !it.in_use);
        self.release_subjects(manifest, |consumer| consumer.owed() > 0 || !is_unused(consumer)).await
    }

    /// The routes that now name another stream, while the host's own still captures their subjects.
    pub fn routes_leaving_own_stream<'m>(&self, manifest: &'m Manifest) -> Vec<&'m Subscription> {
        let Some(own) = self.own_events_stream() else { return Vec::new() };
        let staying = || manifest.subscriptions.iter().filter(|route| self.may_read_own_stream(route));
        let is_leaving = |route: &&Subscription| {
            let subject = &route.route.subject;
            route.stream.is_some()
                && own.config.subjects.iter().any(|ours| ours.overlaps(subject))
                && !staying().any(|other| other.route.subject.covers(subject))
        };
        manifest.subscriptions.iter().filter(is_leaving).collect()
    }

    /// Gives back their subjects, so that their streams can be made. The events that they are owed stay.
    pub async fn release_subjects_of(&self, manifest: &Manifest, leaving: &[&Subscription]) -> Result<(), PlaceError> {
        self.release_subjects(manifest, |consumer| !leaving.iter().any(|route| route.consumer == consumer.name)).await
    }

    pub async fn remove_unused(&self, unused: &Unused) -> Result<(), ApiError> {
        self.api.delete_consumer(&unused.stream, &unused.consumer).await
    }

    fn if_unused(&self, consumer: ConsumerInfo, manifest: &Manifest) -> Option<Unused> {
        let is_work = consumer.stream_name == self.names.work_stream();
        let retries_of = consumer.name.strip_prefix(RETRIES).filter(|_| is_work);
        let name = retries_of.or(self.succeeds(&consumer)).unwrap_or(&consumer.name);
        let uses = |route: &Subscription| route.consumer == name;
        if (is_work && consumer.name == DELAYS) || manifest.subscriptions.iter().any(uses) {
            return None;
        }
        Some(Unused {
            subject: consumer.filter().to_string(),
            owed: consumer.owed(),
            in_use: consumer.num_waiting > 0,
            retries_of: retries_of.map(str::to_owned),
            route_consumer: name.to_owned(),
            stream: consumer.stream_name,
            consumer: consumer.name,
        })
    }
}
