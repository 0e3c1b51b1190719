//! Makes all that a manifest needs on the server.

use std::collections::BTreeSet;

use sandpost_core::{
    grants::Access,
    manifest::Manifest,
    route::{Delivery, Subscription},
};

use super::{ApiError, Intent, Nats, PlaceError, api::Refused, link::LinkError, placement::RETRIES};

impl Nats {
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
            Err(ApiError::NoJetStream | ApiError::Link(LinkError::Denied(_))) if durable().next().is_none() => {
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
            Err(PlaceError::Trouble(ApiError::Refused(refused))) => {
                let description = format!("{refused}, for {what}");
                Err(PlaceError::Trouble(ApiError::Refused(Refused { description, ..refused })))
            }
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
        let mut provide = async |routes: Vec<&Subscription>| {
            for route in routes {
                note(&format!("route `{}`", route.route.path), self.provide_route(route, &mut holders).await)?;
            }
            Ok(())
        };
        let mut provided = provide(new).await;
        if provided.is_ok() && !old.is_empty() {
            before_moving();
            provided = provide(old).await;
        }
        if provided.is_err() {
            // The old manifest serves on, and its routes would stand down for these.
            for (stream, holder) in holders {
                self.api.delete_consumer(&stream, &holder).await?;
            }
        }
        provided.map(|()| waiting)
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
}
