//! What a manifest needs on the server, and what is there that it no longer needs.

use std::collections::{BTreeSet, HashMap};

use futures_util::{StreamExt, TryStreamExt, stream};
use sandpost_core::{
    event::Post,
    grants::Access,
    manifest::Manifest,
    names::Queue,
    route::{Delivery, Subscription},
};
use serde::Serialize;

use super::{ApiError, Intent, Nats, PlaceError, Placement, api::ConsumerInfo, link::PATIENCE};

const DELAYS: &str = "delay";
const RETRIES: &str = "retry-";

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

/// How much is waiting on the server. Routes are named by their consumers.
#[derive(Default)]
pub struct Depths {
    pub backlog: HashMap<String, u64>,
    pub retries: HashMap<String, u64>,
    pub delayed: Option<u64>,
    pub work: Option<u64>,
    pub failed: Option<u64>,
}

impl Nats {
    pub async fn depths(&self, manifest: &Manifest) -> Result<Depths, ApiError> {
        let mut depths = Depths::default();
        if !self.has_jetstream() {
            return Ok(depths);
        }
        let durable = manifest.subscriptions.iter().filter(|route| route.delivery == Delivery::Durable);
        let read: BTreeSet<_> = durable
            .filter_map(|route| Some((self.find_stream(route).ok()??.config.name.clone(), &route.consumer)))
            .collect();
        for stream in read.iter().map(|(stream, _)| stream).collect::<BTreeSet<_>>() {
            let ours =
                self.api.consumers(stream).await?.into_iter().filter(|it| read.contains(&(stream.clone(), &it.name)));
            depths.backlog.extend(ours.map(|consumer| (consumer.name.clone(), consumer.owed())));
        }
        for consumer in self.api.consumers(&self.names.work_stream()).await? {
            match consumer.name.strip_prefix(RETRIES) {
                Some(route) => drop(depths.retries.insert(route.to_owned(), consumer.owed())),
                None if consumer.name == DELAYS => depths.delayed = Some(consumer.owed()),
                None => {}
            }
        }
        // A user who may not ask about the streams still gets the rest.
        let messages = async |stream: String| Some(self.api.stream(&stream).await.ok()??.state.messages);
        depths.work = messages(self.names.work_stream()).await;
        let parts = self.api.subjects(&self.names.failed_stream(), &self.names.subject("failed-parts.>")).await;
        depths.failed = messages(self.names.failed_stream())
            .await
            .zip(parts.ok())
            .map(|(all, parts)| all.saturating_sub(parts.len() as u64));
        Ok(depths)
    }

    /// Fails if this user may not pull from the consumer or acknowledge to it, of which pulling would give no sign.
    pub async fn check_permissions(&self, placement: &Placement) -> Result<(), PlaceError> {
        let ConsumerInfo { stream_name, name, .. } = &placement.consumer;
        // The server answers that this pull is malformed, and delivers nothing.
        let pull = Post {
            subject: self.api.subject(&format!("CONSUMER.MSG.NEXT.{stream_name}.{name}")),
            headers: Vec::new(),
            payload: "{".into(),
        };
        self.link.ask(pull, PATIENCE).await.map_err(ApiError::from)?;
        Ok(self.confirm_acknowledgements(&placement.consumer).await.map_err(ApiError::from)?)
    }

    pub async fn place_retries(&self, consumer: &str) -> Result<Placement, PlaceError> {
        self.place_work(&format!("{RETRIES}{consumer}"), self.names.queue_subject(Queue::Retry { consumer })).await
    }

    pub async fn place_delays(&self) -> Result<Placement, PlaceError> {
        self.place_work(DELAYS, self.names.queue_subject(Queue::Delay)).await
    }

    /// Makes all that `manifest` needs, before any route posts to a stream that would not yet keep the event.
    /// Only the routes that `may_move` are looked at. Returns those that must wait, with the reason.
    pub async fn provide_all(
        &self,
        manifest: &Manifest,
        may_move: impl Fn(&Subscription) -> bool,
        before_moving: impl Fn(),
    ) -> Result<Vec<(String, String)>, PlaceError> {
        let routes: Vec<_> = manifest.subscriptions.iter().filter(|it| may_move(it)).collect();
        let durable = || routes.iter().filter(|it| it.delivery == Delivery::Durable);
        match self.refresh().await {
            Err(ApiError::NoJetStream | ApiError::Link(super::link::LinkError::Denied(_)))
                if durable().next().is_none() =>
            {
                return Ok(Vec::new());
            }
            listed => listed?,
        }
        let mut waiting = Vec::new();
        let mut note = |what: &str, result: Result<(), PlaceError>| match result {
            Err(PlaceError::Waits(why) | PlaceError::StandsDown(why)) => {
                waiting.push((what.to_owned(), why));
                Ok(())
            }
            Err(PlaceError::Refused(why)) => Err(PlaceError::Refused(format!("{what}: {why}"))),
            other => other,
        };
        // What can be foreseen is refused before anything is changed.
        for route in durable() {
            if let Err(PlaceError::Refused(why)) = self.place(route, Intent::Check).await {
                return Err(PlaceError::Refused(format!("route `{}`: {why}", route.route.path)));
            }
        }
        note("delayed messages", self.place_delays().await.map(drop))?;
        let buckets = manifest.plugins.iter().flat_map(|plugin| &plugin.grants.state);
        for (bucket, _) in buckets.filter(|(_, access)| **access == Access::Write) {
            note(&format!("bucket `{bucket}`"), self.provide_bucket(bucket).await)?;
        }
        // The server can still refuse a new route, so those come before any that is serving is moved.
        let known = self.api.consumers(&self.names.work_stream()).await.unwrap_or_default();
        let known: BTreeSet<_> = known.iter().filter_map(|consumer| consumer.name.strip_prefix(RETRIES)).collect();
        let (old, new): (Vec<_>, Vec<_>) =
            routes.into_iter().partition(|route| known.contains(route.consumer.as_str()));
        let mut holders = Vec::new();
        for (index, route) in new.iter().chain(&old).enumerate() {
            if index == new.len() {
                before_moving();
            }
            if let Err(error) =
                note(&format!("route `{}`", route.route.path), self.provide_route(route, &mut holders).await)
            {
                // The old manifest serves on, and its routes would stand down for these.
                for (stream, holder) in holders {
                    self.api.delete_consumer(&stream, &holder).await?;
                }
                return Err(error);
            }
        }
        Ok(waiting)
    }

    /// Adds to `holders` the stream and name of the consumer that it makes to begin a move, if it does.
    async fn provide_route(&self, route: &Subscription, holders: &mut Vec<(String, String)>) -> Result<(), PlaceError> {
        if route.order_by.is_some() {
            self.provide_leases().await?;
        }
        if route.delivery == Delivery::Durable {
            holders.extend(self.place(route, Intent::Take).await?.and_then(|placement| placement.new_holder));
        }
        self.place_retries(&route.consumer).await.map(drop)
    }

    /// Completes each change of subject whose old consumer is drained. Returns those that a host must drain first.
    pub async fn finish_moves(&self, manifest: &Manifest) -> Result<Vec<(String, String)>, PlaceError> {
        let mut waiting = Vec::new();
        for route in &manifest.subscriptions {
            let place = async || match route.delivery {
                Delivery::Durable => self.place(route, Intent::Keep(None)).await.or(Ok(None)),
                Delivery::Core => {
                    self.uncapture(&route.route.subject, manifest).await.and(self.durable_past(route, None).await)
                }
            };
            match place().await?.filter(|placement| placement.until.is_some()) {
                Some(old) if old.is_drained() => self.finish_move(&old, manifest).await.and(place().await.map(drop))?,
                Some(old) => {
                    let why = format!(
                        "{} events are owed from before its change; let a host handle them, then provision again",
                        old.owed()
                    );
                    waiting.push((format!("route `{}`", route.route.path), why));
                }
                None => {}
            }
        }
        Ok(waiting)
    }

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
                claimed.contains(name.as_str()) || name.strip_suffix("-next").is_some_and(|name| claimed.contains(name))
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
        let uses = |route: &Subscription| route.consumer == name || name.strip_suffix("-next") == Some(&route.consumer);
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

    /// Returns when the connection or the server's streams have changed.
    pub fn changes(&self) -> impl AsyncFnMut() + use<> {
        let (mut streams, mut connection) = (self.directory.changes.subscribe(), self.link.changes());
        async move || {
            tokio::select! {
                _ = streams.changed() => {}
                _ = connection.changed() => {}
            }
        }
    }
}
