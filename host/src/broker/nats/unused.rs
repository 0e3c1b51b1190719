//! Finds and removes what a deployment made and its manifest no longer needs.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use sandpost_core::{manifest::Manifest, route::Subscription};
use serde::Serialize;

use super::{
    ApiError, Nats, PlaceError,
    api::ConsumerInfo,
    link::PATIENCE,
    placement::{DELAYS, HOLDER, RETRIES},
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
}

impl Nats {
    pub async fn unused(&self, manifest: &Manifest) -> Result<Vec<Unused>, ApiError> {
        self.refresh().await?;
        let streams = self.directory.streams().into_iter().filter(|stream| stream.state.consumer_count > 0);
        let listed = stream::iter(streams)
            .map(|stream| async move { self.api.consumers(&stream.config.name).await })
            .buffered(8);
        let consumers: Vec<_> = listed.try_concat().await?;
        let ours = consumers.into_iter().filter(|consumer| consumer.config.description == self.signature());
        let mut unused: Vec<_> = ours.filter_map(|consumer| self.if_unused(consumer, manifest)).collect();
        if !unused.is_empty() {
            let claimed = self.claimed_consumers().await?;
            let is_claimed = |it: &Unused| {
                let name = it.retries_of.as_ref().unwrap_or(&it.consumer);
                claimed.contains(name.as_str()) || name.strip_suffix(HOLDER).is_some_and(|name| claimed.contains(name))
            };
            unused.iter_mut().for_each(|it| it.in_use |= is_claimed(it));
        }
        Ok(unused)
    }

    /// The consumers in the manifests of all running hosts. A host that is busy, or waiting for a plugin, is not pulling.
    async fn claimed_consumers(&self) -> Result<BTreeSet<String>, ApiError> {
        let answers = self.survey(format!("$SRV.INFO.{}", self.names.0), PATIENCE).await?;
        let hosts = answers.iter().filter_map(|answer| serde_json::from_slice::<serde_json::Value>(answer).ok());
        let routes = hosts.flat_map(|host| host["endpoints"].as_array().cloned().unwrap_or_default());
        Ok(routes.filter_map(|route| Some(route["queue_group"].as_str()?.to_owned())).collect())
    }

    /// Gives back the subjects of the host's own stream that only the `unused` read, and on which nothing is owed.
    pub async fn release_unused_subjects(&self, manifest: &Manifest, unused: &[Unused]) -> Result<(), PlaceError> {
        let is_unused = |consumer: &ConsumerInfo| unused.iter().any(|it| it.consumer == consumer.name && !it.in_use);
        self.release_subjects(manifest, |consumer| consumer.owed() > 0 || !is_unused(consumer)).await
    }

    pub async fn remove_unused(&self, unused: &Unused) -> Result<(), ApiError> {
        self.api.delete_consumer(&unused.stream, &unused.consumer).await
    }

    fn if_unused(&self, consumer: ConsumerInfo, manifest: &Manifest) -> Option<Unused> {
        let is_work = consumer.stream_name == self.names.work_stream();
        let retries_of = consumer.name.strip_prefix(RETRIES).filter(|_| is_work);
        let name = retries_of.unwrap_or(&consumer.name);
        let uses = |route: &Subscription| route.consumer == name || name.strip_suffix(HOLDER) == Some(&route.consumer);
        if (is_work && consumer.name == DELAYS) || manifest.subscriptions.iter().any(uses) {
            return None;
        }
        Some(Unused {
            subject: consumer.filter().to_string(),
            owed: consumer.owed(),
            in_use: consumer.num_waiting > 0,
            retries_of: retries_of.map(str::to_owned),
            stream: consumer.stream_name,
            consumer: consumer.name,
        })
    }
}
