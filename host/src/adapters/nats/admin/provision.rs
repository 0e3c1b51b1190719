//! Creates all that a manifest needs on the server.

use std::{collections::BTreeSet, rc::Rc};

use sandpost_core::{
    grants::Access,
    manifest::Manifest,
    route::{DeliveryMode, Subscription},
};

use super::{Admin, EnsureMode, ProvisionError, RETRIES, checks, reconcile::reconcile};
use crate::adapters::nats::client::{
    api::{ApiError, Refused},
    connection::ConnectionError,
    info::StreamInfo,
};

/// Creates all that `manifest` needs, before any route publishes to a stream that would not yet keep the event.
///
/// Only the routes that `may_migrate` accepts are looked at. `before_migrating` is called before a route that already
/// exists on the server is touched. Returns what is blocked, and why.
pub async fn provision(
    admin: &Admin,
    manifest: &Manifest,
    may_migrate: impl Fn(&Subscription) -> bool,
    before_migrating: impl Fn(),
) -> Result<Vec<(String, String)>, ProvisionError> {
    let client = &admin.client;
    let routes: Vec<_> = manifest.subscriptions.iter().filter(|route| may_migrate(route)).collect();
    let durable: Vec<_> = routes.iter().copied().filter(|route| route.delivery == DeliveryMode::Durable).collect();
    match client.refresh().await {
        Err(ApiError::NoJetStream | ApiError::Connection(ConnectionError::Denied(_))) if durable.is_empty() => {
            return Ok(Vec::new());
        }
        listed => listed?,
    }
    admin.twins().look().await;
    let mut pass = Provision { admin, blocked: Vec::new(), successors: Vec::new() };
    // A twin deployment does not keep core routes from serving.
    if let Err(twin) = admin.twins().refuse()
        && durable.is_empty()
    {
        return Ok(vec![("delayed messages".to_owned(), twin.to_string())]);
    }
    // What can be foreseen is refused before anything is changed.
    for route in &durable {
        if let Err(ProvisionError::Refused(why)) = admin.consumers().ensure_for_route(route, EnsureMode::DryRun).await {
            return Err(ProvisionError::Refused(format!("{}: {why}", describe(route))));
        }
    }
    pass.note("delayed messages", admin.consumers().ensure_delays().await.map(drop))?;
    let buckets = manifest.plugins.iter().flat_map(|plugin| &plugin.grants.state);
    for (bucket, _) in buckets.filter(|(_, access)| **access == Access::Write) {
        pass.note(&format!("bucket `{bucket}`"), admin.streams().ensure_bucket(bucket).await)?;
    }
    for route in &durable {
        match admin.successors().upgrade_legacy(route, manifest).await {
            // Ensuring the route's consumer, below, reports the same reason.
            Err(ProvisionError::Blocked(_)) => {}
            upgraded => pass.note(&describe(route), upgraded)?,
        }
    }
    // The server can still refuse a new route, so new routes come before any serving route is migrated.
    let known = client.api.consumers(&client.names.work_stream()).await.unwrap_or_default();
    let known: BTreeSet<_> = known.iter().filter_map(|consumer| consumer.name.strip_prefix(RETRIES)).collect();
    let (old, new): (Vec<_>, Vec<_>) = routes.into_iter().partition(|route| known.contains(route.consumer.as_str()));
    let mut provisioned = pass.routes(new).await;
    if provisioned.is_ok() && !old.is_empty() {
        before_migrating();
        provisioned = pass.routes(old).await;
    }
    if provisioned.is_err() {
        // The old manifest goes on serving, and its routes would stop if they saw these successors.
        for (stream, successor) in &pass.successors {
            client.api.delete_consumer(stream, successor).await?;
        }
    }
    provisioned.map(|()| pass.blocked)
}

/// One pass over a manifest, and what has come of it so far.
struct Provision<'a> {
    admin: &'a Admin,
    /// What cannot be provisioned until someone acts, and why.
    blocked: Vec<(String, String)>,
    /// The stream and name of each consumer that this pass has created to begin a migration.
    successors: Vec<(String, String)>,
}

impl Provision<'_> {
    async fn routes(&mut self, routes: Vec<&Subscription>) -> Result<(), ProvisionError> {
        let admin = self.admin;
        let is_uncaptured = |route: &&Subscription| {
            route.delivery == DeliveryMode::Durable && matches!(admin.inputs().find_stream(route), Ok(None))
        };
        let (uncaptured, others): (Vec<_>, Vec<_>) = routes.into_iter().partition(is_uncaptured);
        for route in others {
            let provisioned = self.route(route, None).await;
            self.note(&describe(route), provisioned)?;
        }
        if uncaptured.is_empty() {
            return Ok(());
        }
        // All at once, since the cost of a stream update grows with the number of its subjects.
        let make_consumers = async |own: Rc<StreamInfo>, captured_after| {
            for route in &uncaptured {
                let provisioned = self.route(route, Some((own.clone(), captured_after))).await;
                self.note(&describe(route), provisioned)?;
            }
            Ok(())
        };
        match admin.events_stream().capture(&uncaptured, make_consumers).await {
            Err(ProvisionError::Blocked(why)) => {
                self.blocked.extend(uncaptured.iter().map(|route| (describe(route), why.clone())));
                Ok(())
            }
            captured => captured,
        }
    }

    /// `capturing` is given while the deployment's events stream takes on the route's subject.
    async fn route(
        &mut self,
        route: &Subscription,
        capturing: Option<(Rc<StreamInfo>, Option<u64>)>,
    ) -> Result<(), ProvisionError> {
        let admin = self.admin;
        if route.delivery == DeliveryMode::Durable {
            // Behind a leaf node, a cluster's version shows only in its streams, which may have just been created.
            checks::refuse_old_cluster(&admin.client, "durable routes")?;
        }
        if route.order_by.is_some() {
            admin.streams().ensure_leases().await?;
        }
        let consumer = match capturing {
            Some((own, captured_after)) => reconcile(admin, own, route, EnsureMode::Apply, captured_after).await?,
            None if route.delivery == DeliveryMode::Durable => {
                admin.consumers().ensure_for_route(route, EnsureMode::Apply).await?
            }
            None => None,
        };
        self.successors.extend(consumer.and_then(|consumer| consumer.new_successor));
        admin.consumers().ensure_retries(&route.consumer).await.map(drop)
    }

    /// Records `what` if it is blocked, so that the pass can go on, and names it in a refusal.
    fn note(&mut self, what: &str, result: Result<(), ProvisionError>) -> Result<(), ProvisionError> {
        match result {
            Err(ProvisionError::Blocked(why) | ProvisionError::Superseded(why)) => {
                self.blocked.push((what.to_owned(), why));
                Ok(())
            }
            Err(ProvisionError::Refused(why)) => Err(ProvisionError::Refused(format!("{what}: {why}"))),
            Err(ProvisionError::Transient(ApiError::Refused(refused))) => {
                let description = format!("{refused}, for {what}");
                Err(ProvisionError::Transient(ApiError::Refused(Refused { description, ..refused })))
            }
            other => other,
        }
    }
}

pub(super) fn describe(route: &Subscription) -> String {
    format!("route `{}`", route.route.path)
}
