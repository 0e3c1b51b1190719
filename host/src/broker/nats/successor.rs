//! The consumer that keeps a route's events on its new subject while those on the old one are finished.

use sandpost_core::{manifest::Manifest, names::SUCCESSOR, route::Subscription};

use super::{
    Nats, PlaceError,
    info::{ConsumerInfo, StreamInfo},
    placement::RETRIES,
};

/// What the first release put after a route's consumer instead. Another route can have that name.
const FIRST_RELEASE_SUFFIX: &str = "-next";

impl Nats {
    /// It names the consumer that it will replace, so that nothing is taken for a successor by its name alone.
    fn successor_signature(&self, consumer: &str) -> String {
        format!("Keeps the next events of `{consumer}` for `{}`", self.names.0)
    }

    /// The consumer that this one is the successor of, if it is one.
    pub(super) fn succeeds<'c>(&self, consumer: &'c ConsumerInfo) -> Option<&'c str> {
        let replaced = consumer.name.strip_suffix(SUCCESSOR)?;
        (consumer.config.description == self.successor_signature(replaced)).then_some(replaced)
    }

    pub(super) async fn successor(&self, stream: &StreamInfo, of: &str) -> Result<Option<ConsumerInfo>, PlaceError> {
        let found = self.api.consumer(&stream.config.name, &format!("{of}{SUCCESSOR}")).await?;
        Ok(found.filter(|found| self.succeeds(found).is_some()))
    }

    /// `from` is the sequence that it begins at, or none for the beginning.
    pub(super) async fn create_successor(
        &self,
        stream: &str,
        route: &Subscription,
        from: Option<u64>,
    ) -> Result<ConsumerInfo, PlaceError> {
        let name = format!("{}{SUCCESSOR}", route.consumer);
        self.create_consumer(stream, &name, &route.route.subject, from, self.successor_signature(&route.consumer)).await
    }

    /// Carries over the position of a change of subject that the first release began and did not finish.
    pub(super) async fn migrate_successor(&self, route: &Subscription, manifest: &Manifest) -> Result<(), PlaceError> {
        let Some(stream) = self.find_stream(route)? else { return Ok(()) };
        let name = format!("{}{FIRST_RELEASE_SUFFIX}", route.consumer);
        let Some(old) = self.own_consumer(&stream, &name).await? else { return Ok(()) };
        // A route's consumer is read, has one for its retries beside it, or is about to.
        let is_a_routes = old.delivered.consumer_seq > 0
            || manifest.subscriptions.iter().any(|other| other.consumer == name)
            || self.api.consumer(&self.names.work_stream(), &format!("{RETRIES}{name}")).await?.is_some();
        let current = self.api.consumer(&stream.config.name, &route.consumer).await?;
        let is_moving = current.is_none_or(|current| current.filter() != route.route.subject);
        if is_a_routes || !is_moving || old.filter() != route.route.subject {
            return Ok(());
        }
        // A work queue allows only one of them, and loses nothing in between.
        if stream.is_work_queue() {
            self.require_provisioning(format_args!("consumer `{name}` must be replaced"))?;
        } else {
            let from = Some(old.config.opt_start_seq).filter(|from| *from > 0);
            self.create_successor(&stream.config.name, route, from).await?;
        }
        Ok(self.api.delete_consumer(&stream.config.name, &name).await?)
    }
}
