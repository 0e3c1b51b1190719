//! Drains and deletes a route's old consumer, after the route's subject, stream or delivery has changed.

use std::rc::Rc;

use sandpost_core::{
    manifest::Manifest,
    route::{DeliveryMode, Subscription},
};

use super::{Admin, EnsureMode, ProvisionError, RouteConsumer, checks, provision::describe};
use crate::adapters::nats::client::{
    Client,
    info::{ConsumerInfo, StreamInfo},
    read::{Size, Which},
};
use crate::engine::ports::Lease as _;

pub struct Migration<'a> {
    pub(super) admin: &'a Admin,
    pub(super) client: &'a Client,
}

impl Migration<'_> {
    /// The consumer, if any, that a core route still has from when it was durable.
    pub async fn leftover_consumer(
        &self,
        subscription: &Subscription,
        last: Option<&RouteConsumer>,
    ) -> Result<Option<RouteConsumer>, ProvisionError> {
        let mut streams = self.client.directory.streams();
        streams.retain(|stream| {
            stream.config.name == self.client.names.events_stream()
                || stream.config.overlaps(&subscription.route.subject)
        });
        self.predecessor(subscription, streams, last).await
    }

    /// Deletes a drained consumer. Its replacement is created when the route's consumer is next ensured.
    pub async fn finish(&self, old: &RouteConsumer, manifest: &Manifest) -> Result<(), ProvisionError> {
        checks::require_provisioning(self.client, format_args!("its old consumer is drained and must be replaced"))?;
        self.delete_unless_replaced(&old.info).await?;
        self.admin.events_stream().release_subjects(manifest, |_| true).await
    }

    /// Finishes each migration whose old consumer is drained. Returns the routes that a host must drain first, and why.
    pub async fn finish_all(&self, manifest: &Manifest) -> Result<Vec<(String, String)>, ProvisionError> {
        let mut waiting = Vec::new();
        for route in &manifest.subscriptions {
            let current = async || match route.delivery {
                DeliveryMode::Durable => {
                    self.admin.consumers().ensure_for_route(route, EnsureMode::Resume(None)).await.or(Ok(None))
                }
                DeliveryMode::Core => {
                    let released =
                        self.admin.events_stream().release_for_core_route(&route.route.subject, manifest).await;
                    released.and(self.leftover_consumer(route, None).await)
                }
            };
            match current().await?.filter(|consumer| consumer.until.is_some()) {
                Some(old) if old.is_drained() => self.finish(&old, manifest).await.and(current().await.map(drop))?,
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

    pub(super) async fn last_sequence(&self, stream: &StreamInfo) -> Result<u64, ProvisionError> {
        Ok(self.client.api.stream(&stream.config.name).await?.map_or(0, |stream| stream.state.last_seq))
    }

    /// Another host may have finished the migration first, and the consumer of that name is then the replacement.
    pub(super) async fn delete_unless_replaced(&self, old: &ConsumerInfo) -> Result<(), ProvisionError> {
        let lease = self.admin.leases().acquire(&format!("move.{}", old.name)).await?;
        if self.client.api.consumer(&old.stream_name, &old.name).await?.is_some_and(|now| now.config == old.config) {
            self.client.api.delete_consumer(&old.stream_name, &old.name).await?;
        }
        lease.release().await;
        Ok(())
    }

    /// Finds the route's old consumer on one of `streams`. The consumer is drained up to where the stream ended when
    /// the consumer was first found, which `last` remembers.
    pub(super) async fn predecessor(
        &self,
        subscription: &Subscription,
        streams: Vec<Rc<StreamInfo>>,
        last: Option<&RouteConsumer>,
    ) -> Result<Option<RouteConsumer>, ProvisionError> {
        for stream in streams.iter().filter(|stream| stream.config.name != self.client.names.work_stream()) {
            let Some(old) = self.admin.consumers().find_own(stream, &subscription.consumer).await? else { continue };
            let known = last
                .filter(|last| last.stream() == stream.config.name && !last.is_drained())
                .and_then(|last| last.until);
            let until = match known {
                Some(until) => until,
                None => self.last_sequence(stream).await?,
            };
            return self.draining(stream, old, until).await.map(Some);
        }
        Ok(None)
    }

    /// Describes `old` as a consumer to be drained up to `until`, and finds out whether it is drained already.
    pub(super) async fn draining(
        &self,
        stream: &StreamInfo,
        old: ConsumerInfo,
        until: u64,
    ) -> Result<RouteConsumer, ProvisionError> {
        // The ack floor stops at the last event acked, which may be well short of `until` on a shared stream.
        let filter = old.filter();
        let next = async || {
            self.client.api.message(&old.stream_name, Which::Next(filter.as_str(), old.first_owed()), Size::Any).await
        };
        let drained = old.owed() == 0 || next().await?.is_none_or(|next| next.sequence > until);
        Ok(RouteConsumer { until: Some(until), drained, ..RouteConsumer::new(stream, old) })
    }
}
