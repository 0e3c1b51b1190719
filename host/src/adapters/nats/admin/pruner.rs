//! Finds and removes what a deployment made and its manifest no longer needs.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use sandpost_core::{manifest::Manifest, route::Subscription};
use serde::Serialize;

use super::{
    Admin, ProvisionError,
    consumers::{DELAYS, RETRIES},
};
use crate::adapters::nats::client::{ApiError, Client, info::ConsumerInfo, requests};

/// A consumer that the deployment made and no route of this manifest uses.
#[derive(Debug, Serialize)]
pub struct Unused {
    pub stream: String,
    pub consumer: String,
    pub subject: String,
    pub owed: u64,
    /// Whether a running host has the consumer in its manifest, or is pulling from it.
    pub in_use: bool,
    /// For a consumer of retry records, the consumer of the route that they belong to.
    #[serde(skip)]
    pub retries_of: Option<String>,
    /// The main consumer of the route that this consumer belongs to.
    #[serde(skip)]
    route_consumer: String,
}

pub struct Pruner<'a> {
    pub(super) admin: &'a Admin,
    pub(super) client: &'a Client,
}

impl Pruner<'_> {
    pub async fn find_unused(&self, manifest: &Manifest) -> Result<Vec<Unused>, ApiError> {
        self.client.refresh().await?;
        let streams = self.client.directory.streams().into_iter().filter(|stream| stream.state.consumer_count > 0);
        let listed = stream::iter(streams)
            .map(|stream| async move { self.client.api.consumers(&stream.config.name).await })
            .buffered(8);
        let consumers: Vec<_> = listed.try_concat().await?;
        let is_ours = |consumer: &ConsumerInfo| {
            consumer.config.description == self.admin.signature()
                || self.admin.successors().predecessor_name(consumer).is_some()
        };
        let ours = consumers.into_iter().filter(is_ours);
        let mut unused: Vec<_> = ours.filter_map(|consumer| self.if_unused(consumer, manifest)).collect();
        if !unused.is_empty() {
            let claimed = self.claimed_consumers().await?;
            for consumer in &mut unused {
                consumer.in_use |= claimed.contains(&consumer.route_consumer);
            }
        }
        Ok(unused)
    }

    /// The consumers in all running hosts' manifests. Pull requests alone would miss a host that is busy or loading.
    async fn claimed_consumers(&self) -> Result<BTreeSet<String>, ApiError> {
        let answers = requests::ask_hosts(self.client, "INFO").await?;
        let hosts = answers.iter().filter_map(|answer| serde_json::from_slice::<serde_json::Value>(answer).ok());
        let routes = hosts.flat_map(|host| host["endpoints"].as_array().cloned().unwrap_or_default());
        Ok(routes.filter_map(|route| Some(route["queue_group"].as_str()?.to_owned())).collect())
    }

    /// Releases the events stream's subjects that only `unused` consumers read, unless events on them are unacked.
    pub async fn release_unused_subjects(&self, manifest: &Manifest, unused: &[Unused]) -> Result<(), ProvisionError> {
        let is_unused = |consumer: &ConsumerInfo| unused.iter().any(|it| it.consumer == consumer.name && !it.in_use);
        self.admin
            .events_stream()
            .release_subjects(manifest, |consumer| consumer.owed() > 0 || !is_unused(consumer))
            .await
    }

    /// The routes that now name another stream, while the deployment's events stream still captures their subjects.
    pub fn routes_moved_to_other_streams<'m>(&self, manifest: &'m Manifest) -> Vec<&'m Subscription> {
        let Some(own) = self.admin.events_stream().get() else { return Vec::new() };
        let staying = || manifest.subscriptions.iter().filter(|route| self.admin.events_stream().may_be_read_by(route));
        let has_moved = |route: &&Subscription| {
            let subject = &route.route.subject;
            route.stream.is_some()
                && own.config.subjects.iter().any(|ours| ours.overlaps(subject))
                && !staying().any(|other| other.route.subject.covers(subject))
        };
        manifest.subscriptions.iter().filter(has_moved).collect()
    }

    /// Releases the subjects of the `moved` routes, so that their new streams can be created. Unacked events stay.
    pub async fn release_subjects_of(
        &self,
        manifest: &Manifest,
        moved: &[&Subscription],
    ) -> Result<(), ProvisionError> {
        self.admin
            .events_stream()
            .release_subjects(manifest, |consumer| !moved.iter().any(|route| route.consumer == consumer.name))
            .await
    }

    pub async fn remove(&self, unused: &Unused) -> Result<(), ApiError> {
        self.client.api.delete_consumer(&unused.stream, &unused.consumer).await
    }

    fn if_unused(&self, consumer: ConsumerInfo, manifest: &Manifest) -> Option<Unused> {
        let is_work = consumer.stream_name == self.client.names.work_stream();
        let retries_of = consumer.name.strip_prefix(RETRIES).filter(|_| is_work);
        let name = retries_of.or(self.admin.successors().predecessor_name(&consumer)).unwrap_or(&consumer.name);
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
