//! Refuses settings under which a change is not allowed, or a durable route could not keep its promises.

use std::{fmt, time::Duration};

use sandpost_core::route::Subscription;

use super::{Admin, ProvisionError, SIGNATURE};
use crate::adapters::nats::client::{
    Client,
    info::{ConsumerInfo, StreamInfo},
};

/// Fails if the host may not change the server. `what` says why a change is needed.
pub fn require_provisioning(client: &Client, what: fmt::Arguments<'_>) -> Result<(), ProvisionError> {
    if client.settings.provision {
        return Ok(());
    }
    Err(ProvisionError::Blocked(format!("{what}, and `provision = false`; run `sandpost provision` as a user who may")))
}

/// Before 2.10 a cluster can lose messages when a node is killed, and pass two racing compare-and-sets.
pub fn refuse_old_cluster(client: &Client, what: &str) -> Result<(), ProvisionError> {
    if client.directory.is_old_cluster.get() {
        return Err(ProvisionError::Refused(format!(
            "a cluster older than nats-server 2.10 can lose messages and writes, so it cannot have {what}; upgrade it"
        )));
    }
    Ok(())
}

/// Fails if an existing consumer would lose the route's events, or keep them from a host.
pub fn check_consumer(
    admin: &Admin,
    consumer: &ConsumerInfo,
    stream: &StreamInfo,
    route: &Subscription,
) -> Result<(), ProvisionError> {
    let ConsumerInfo { name, config, .. } = consumer;
    // Deployment `a-b` with route `c`, and deployment `a` with route `b-c`, get the same consumer name.
    let is_anothers = *name == admin.client.names.default_consumer(&route.route.path)
        && config.description.starts_with(SIGNATURE)
        && config.description != admin.signature();
    let problems = [
        (is_anothers, "belongs to a deployment with another `name`, whose events this route would take"),
        (!config.deliver_subject.is_empty(), "is a push consumer, and a route needs a pull consumer"),
        (config.ack_policy != "explicit", "does not use explicit acknowledgements"),
        (config.max_deliver > 0, "has a `max_deliver`, past which the server would abandon events"),
        (config.headers_only, "delivers no payloads"),
        (
            loses_position_when_idle(stream, config.inactive_threshold),
            "has an `inactive_threshold`, so the server would forget the route's place while no host runs",
        ),
        (
            config.mem_storage && stream.config.storage != "memory" && !stream.is_work_queue(),
            "has `mem_storage`, so the server would forget the route's place when it restarts",
        ),
    ];
    if let Some((_, problem)) = problems.into_iter().find(|(applies, _)| *applies) {
        let why = format!("consumer `{name}` {problem}; change it, or name another in `consumer`");
        return Err(ProvisionError::Refused(why));
    }
    if config.priority_policy == "pinned_client" {
        return Err(ProvisionError::Blocked(format!(
            "consumer `{name}` has the priority policy `pinned_client`, which would leave all hosts but one deaf; \
             name another in `consumer`, and use `order_by` to have one host at a time"
        )));
    }
    Ok(())
}

/// Fails if the stream would force a setting on a new consumer that [`check_consumer`] refuses.
pub fn check_consumer_limits(stream: &StreamInfo) -> Result<(), ProvisionError> {
    if loses_position_when_idle(stream, stream.config.consumer_limits.inactive_threshold) {
        return Err(ProvisionError::Refused(format!(
            "stream `{}` has an `inactive_threshold` in its `consumer_limits`, so the server would forget the route's \
             place while no host runs; remove that limit",
            stream.config.name
        )));
    }
    Ok(())
}

/// A work queue holds only unacked messages, so its consumer has no position to lose.
fn loses_position_when_idle(stream: &StreamInfo, inactive_threshold: Duration) -> bool {
    !inactive_threshold.is_zero() && !stream.is_work_queue()
}
