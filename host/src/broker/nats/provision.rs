//! Makes all that a manifest needs on the server.

use std::{collections::BTreeSet, rc::Rc};

use sandpost_core::{
    grants::Access,
    manifest::Manifest,
    route::{Delivery, Subscription},
};

use super::{ApiError, Intent, Nats, PlaceError, api::Refused, info::StreamInfo, link::LinkError, placement::RETRIES};

/// One pass over a manifest, and what has come of it so far.
struct Provision<'a> {
    nats: &'a Nats,
    /// What must wait, and why.
    waiting: Vec<(String, String)>,
    /// The stream and name of each consumer that it has made to begin a move.
    successors: Vec<(String, String)>,
}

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
        let durable: Vec<_> = routes.iter().copied().filter(|it| it.delivery == Delivery::Durable).collect();
        match self.refresh().await {
            Err(ApiError::NoJetStream | ApiError::Link(LinkError::Denied(_))) if durable.is_empty() => {
                return Ok(Vec::new());
            }
            listed => listed?,
        }
        self.look_for_twin().await;
        let mut provision = Provision { nats: self, waiting: Vec::new(), successors: Vec::new() };
        // Core routes can serve all the same.
        if let (Err(twin), true) = (self.refuse_twin(), durable.is_empty()) {
            return Ok(vec![("delayed messages".to_owned(), twin.to_string())]);
        }
        // What can be foreseen is refused before anything is changed.
        for route in &durable {
            if let Err(PlaceError::Refused(why)) = self.place(route, Intent::Check).await {
                return Err(PlaceError::Refused(format!("{}: {why}", describe(route))));
            }
        }
        provision.note("delayed messages", self.place_delays().await.map(drop))?;
        let buckets = manifest.plugins.iter().flat_map(|plugin| &plugin.grants.state);
        for (bucket, _) in buckets.filter(|(_, access)| **access == Access::Write) {
            provision.note(&format!("bucket `{bucket}`"), self.provide_bucket(bucket).await)?;
        }
        for route in &durable {
            match self.migrate_successor(route, manifest).await {
                // The route comes to the same reason in a moment.
                Err(PlaceError::Waits(_)) => {}
                migrated => provision.note(&describe(route), migrated)?,
            }
        }
        // The server can still refuse a new route, so those come before any that is serving is moved.
        let known = self.api.consumers(&self.names.work_stream()).await.unwrap_or_default();
        let known: BTreeSet<_> = known.iter().filter_map(|consumer| consumer.name.strip_prefix(RETRIES)).collect();
        let (old, new): (Vec<_>, Vec<_>) =
            routes.into_iter().partition(|route| known.contains(route.consumer.as_str()));
        let mut provided = provision.routes(new).await;
        if provided.is_ok() && !old.is_empty() {
            before_moving();
            provided = provision.routes(old).await;
        }
        if provided.is_err() {
            // The old manifest serves on, and its routes would stand down for these.
            for (stream, successor) in &provision.successors {
                self.api.delete_consumer(stream, successor).await?;
            }
        }
        provided.map(|()| provision.waiting)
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
                    waiting.push((describe(route), why));
                }
                None => {}
            }
        }
        Ok(waiting)
    }
}

impl Provision<'_> {
    async fn routes(&mut self, routes: Vec<&Subscription>) -> Result<(), PlaceError> {
        let nats = self.nats;
        let is_uncaptured =
            |route: &&Subscription| route.delivery == Delivery::Durable && matches!(nats.find_stream(route), Ok(None));
        let (uncaptured, others): (Vec<_>, Vec<_>) = routes.into_iter().partition(is_uncaptured);
        for route in others {
            let provided = self.route(route, None).await;
            self.note(&describe(route), provided)?;
        }
        if uncaptured.is_empty() {
            return Ok(());
        }
        // All at once, since each edit of the stream costs as much as it has subjects.
        let make_consumers = async |own: Rc<StreamInfo>, captured_after| {
            for route in &uncaptured {
                let provided = self.route(route, Some((own.clone(), captured_after))).await;
                self.note(&describe(route), provided)?;
            }
            Ok(())
        };
        match nats.capture(&uncaptured, make_consumers).await {
            Err(PlaceError::Waits(why)) => {
                self.waiting.extend(uncaptured.iter().map(|route| (describe(route), why.clone())));
                Ok(())
            }
            captured => captured,
        }
    }

    /// `capturing` is given while the host's own stream takes on the route's subject.
    async fn route(
        &mut self,
        route: &Subscription,
        capturing: Option<(Rc<StreamInfo>, Option<u64>)>,
    ) -> Result<(), PlaceError> {
        let nats = self.nats;
        if route.delivery == Delivery::Durable {
            // Behind a leaf node, it shows only in the streams that have just been made.
            nats.refuse_old_cluster("durable routes")?;
        }
        if route.order_by.is_some() {
            nats.provide_leases().await?;
        }
        let placement = match capturing {
            Some((own, captured_after)) => nats.place_on(own, route, Intent::Take, captured_after).await?,
            None if route.delivery == Delivery::Durable => nats.place(route, Intent::Take).await?,
            None => None,
        };
        self.successors.extend(placement.and_then(|placement| placement.new_successor));
        nats.place_retries(&route.consumer).await.map(drop)
    }

    /// Keeps a reason to wait, and adds to a refusal what it is about.
    fn note(&mut self, what: &str, result: Result<(), PlaceError>) -> Result<(), PlaceError> {
        match result {
            Err(PlaceError::Waits(why) | PlaceError::StandsDown(why)) => {
                self.waiting.push((what.to_owned(), why));
                Ok(())
            }
            Err(PlaceError::Refused(why)) => Err(PlaceError::Refused(format!("{what}: {why}"))),
            Err(PlaceError::Trouble(ApiError::Refused(refused))) => {
                let description = format!("{refused}, for {what}");
                Err(PlaceError::Trouble(ApiError::Refused(Refused { description, ..refused })))
            }
            other => other,
        }
    }
}

fn describe(route: &Subscription) -> String {
    format!("route `{}`", route.route.path)
}
