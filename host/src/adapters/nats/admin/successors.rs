//! The consumer that keeps a route's events on its new subject while the old subject's consumer is drained.

use sandpost_core::{manifest::Manifest, names::SUCCESSOR, route::Subscription};

use super::{Admin, ProvisionError, RETRIES, checks};
use crate::adapters::nats::client::{
    Client,
    info::{ConsumerInfo, StreamInfo},
};

/// The suffix that the first release gave a successor. Another route's consumer can have the same name.
const FIRST_RELEASE_SUFFIX: &str = "-next";

pub struct Successors<'a> {
    pub(super) admin: &'a Admin,
    pub(super) client: &'a Client,
}

impl Successors<'_> {
    /// A successor's description names its predecessor, so that no consumer is taken for a successor by name alone.
    fn description(&self, consumer: &str) -> String {
        format!("Keeps the next events of `{consumer}` for `{}`", self.client.names.0)
    }

    /// If `consumer` is a successor, the name of the consumer that it will replace.
    pub(super) fn predecessor_name<'c>(&self, consumer: &'c ConsumerInfo) -> Option<&'c str> {
        let replaced = consumer.name.strip_suffix(SUCCESSOR)?;
        (consumer.config.description == self.description(replaced)).then_some(replaced)
    }

    pub(super) async fn find(&self, stream: &StreamInfo, of: &str) -> Result<Option<ConsumerInfo>, ProvisionError> {
        let found = self.client.api.consumer(&stream.config.name, &format!("{of}{SUCCESSOR}")).await?;
        Ok(found.filter(|found| self.predecessor_name(found).is_some()))
    }

    /// `from` is the first sequence to deliver, or none for the whole stream.
    pub(super) async fn create(
        &self,
        stream: &str,
        route: &Subscription,
        from: Option<u64>,
    ) -> Result<ConsumerInfo, ProvisionError> {
        let name = format!("{}{SUCCESSOR}", route.consumer);
        self.admin
            .consumers()
            .create(stream, &name, &route.route.subject, from, self.description(&route.consumer))
            .await
    }

    /// Replaces a successor that the first release left in an unfinished migration, and keeps its position.
    pub(super) async fn upgrade_legacy(&self, route: &Subscription, manifest: &Manifest) -> Result<(), ProvisionError> {
        let Some(stream) = self.admin.inputs().find_stream(route)? else { return Ok(()) };
        let name = format!("{}{FIRST_RELEASE_SUFFIX}", route.consumer);
        let Some(old) = self.admin.consumers().find_own(&stream, &name).await? else { return Ok(()) };
        // The name is another route's if the consumer has delivered, is in the manifest, or has a retry consumer.
        let belongs_to_a_route = old.delivered.consumer_seq > 0
            || manifest.subscriptions.iter().any(|other| other.consumer == name)
            || self.client.api.consumer(&self.client.names.work_stream(), &format!("{RETRIES}{name}")).await?.is_some();
        let current = self.client.api.consumer(&stream.config.name, &route.consumer).await?;
        let is_migrating = current.is_none_or(|current| current.filter() != route.route.subject);
        if belongs_to_a_route || !is_migrating || old.filter() != route.route.subject {
            return Ok(());
        }
        // A work queue allows one consumer for a subject, and loses nothing while it has none.
        if stream.is_work_queue() {
            checks::require_provisioning(self.client, format_args!("consumer `{name}` must be replaced"))?;
        } else {
            let from = Some(old.config.opt_start_seq).filter(|from| *from > 0);
            self.create(&stream.config.name, route, from).await?;
        }
        Ok(self.client.api.delete_consumer(&stream.config.name, &name).await?)
    }
}
