//! Finds or creates the durable consumers that the host reads.

use std::time::Duration;

use sandpost_core::{names::Queue, route::Subscription, subject::Pattern};
use serde_json::json;

use super::{Admin, ProvisionError, RouteConsumer, checks, reconcile::reconcile};
use crate::adapters::nats::client::{
    Client,
    info::{ConsumerInfo, StreamInfo},
};

/// The name of the consumer of delayed messages.
pub const DELAYS: &str = "delay";
/// This prefix and the name of a route's consumer make the name of the consumer of the route's retries.
pub const RETRIES: &str = "retry-";

/// How long a dead host's events wait to be redelivered. A live host extends the wait with in-progress acks.
const ACK_WAIT: Duration = Duration::from_secs(10);

/// What may be changed on the server to give a route its consumer.
#[derive(Clone, Copy)]
pub enum EnsureMode<'a> {
    /// Find what would be refused, and change nothing.
    DryRun,
    /// The route is new or has changed, so a migration may begin.
    Apply,
    /// The route has not changed: carry on from its consumer as last seen, if this host has seen it.
    Resume(Option<&'a RouteConsumer>),
}

pub struct Consumers<'a> {
    pub(super) admin: &'a Admin,
    pub(super) client: &'a Client,
}

impl Consumers<'_> {
    /// The consumer that a durable route should read now. Only [`EnsureMode::DryRun`] returns none.
    pub async fn ensure_for_route(
        &self,
        subscription: &Subscription,
        mode: EnsureMode<'_>,
    ) -> Result<Option<RouteConsumer>, ProvisionError> {
        checks::refuse_old_cluster(self.client, "durable routes")?;
        self.admin.twins().refuse()?;
        match (self.admin.inputs().find_stream(subscription)?, mode) {
            (Some(stream), _) => reconcile(self.admin, stream, subscription, mode, None).await,
            (None, EnsureMode::DryRun) => Ok(None),
            (None, _) => {
                let ensure =
                    async |own, captured_after| reconcile(self.admin, own, subscription, mode, captured_after).await;
                self.admin.events_stream().capture(&[subscription], ensure).await
            }
        }
    }

    pub async fn ensure_retries(&self, consumer: &str) -> Result<RouteConsumer, ProvisionError> {
        let subject = self.client.names.queue_subject(Queue::Retry { consumer });
        self.ensure_on_work_stream(&format!("{RETRIES}{consumer}"), subject).await
    }

    pub async fn ensure_delays(&self) -> Result<RouteConsumer, ProvisionError> {
        self.ensure_on_work_stream(DELAYS, self.client.names.queue_subject(Queue::Delay)).await
    }

    async fn ensure_on_work_stream(&self, name: &str, subject: String) -> Result<RouteConsumer, ProvisionError> {
        let work = self.client.names.work_stream();
        self.admin.twins().refuse()?;
        let stream = self.admin.streams().ensure_stores().await?;
        let consumer = match self.client.api.consumer(&work, name).await? {
            Some(consumer) => consumer,
            None => self.create(&work, name, &Pattern::trusted(subject), None, self.admin.signature()).await?,
        };
        Ok(RouteConsumer::new(&stream, consumer))
    }

    /// None also if the consumer of that name was not created by this deployment.
    pub(super) async fn find_own(
        &self,
        stream: &StreamInfo,
        name: &str,
    ) -> Result<Option<ConsumerInfo>, ProvisionError> {
        let found = self.client.api.consumer(&stream.config.name, name).await?;
        Ok(found.filter(|consumer| consumer.config.description == self.admin.signature()))
    }

    /// `from` is the first sequence to deliver, or none for the whole stream.
    pub(super) async fn create(
        &self,
        stream: &str,
        name: &str,
        filter: &Pattern,
        from: Option<u64>,
        description: String,
    ) -> Result<ConsumerInfo, ProvisionError> {
        checks::require_provisioning(
            self.client,
            format_args!("stream `{stream}` has no consumer `{name}` for `{filter}`"),
        )?;
        // With `max_deliver` the server would abandon events, and with `max_ack_pending` it would stall behind retries.
        let mut config = json!({
            "durable_name": name, "description": description,
            "filter_subject": filter.as_str(), "deliver_policy": "all",
            "ack_policy": "explicit", "ack_wait": ACK_WAIT.as_nanos() as u64, "max_deliver": -1, "max_ack_pending": -1,
        });
        if let Some(sequence) = from {
            config["deliver_policy"] = "by_start_sequence".into();
            config["opt_start_seq"] = sequence.into();
        }
        Ok(self.client.api.create_consumer(stream, config).await?)
    }
}
