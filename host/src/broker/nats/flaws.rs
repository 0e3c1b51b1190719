//! Settings of a stream or a consumer under which a durable route could not keep its promises.

use std::time::Duration;

use sandpost_core::route::Subscription;

use super::{
    Nats, PlaceError,
    info::{ConsumerInfo, StreamInfo},
};

impl Nats {
    /// Before 2.10 a cluster can lose messages when a node is killed, and pass two racing compare-and-sets.
    pub(super) fn refuse_old_cluster(&self, what: &str) -> Result<(), PlaceError> {
        if self.directory.is_old_cluster.get() {
            return Err(PlaceError::Refused(format!(
                "a cluster older than nats-server 2.10 can lose messages and writes, so it cannot have {what}; upgrade it"
            )));
        }
        Ok(())
    }

    pub(super) fn check_consumer(
        &self,
        consumer: &ConsumerInfo,
        stream: &StreamInfo,
        route: &Subscription,
    ) -> Result<(), PlaceError> {
        let ConsumerInfo { name, config, .. } = consumer;
        // `a-b` with a route `c`, and `a` with a route `b-c`, come to the same name.
        let is_anothers = *name == self.names.default_consumer(&route.route.path)
            && config.description.starts_with(super::streams::SIGNATURE)
            && config.description != self.signature();
        let flaws = [
            (is_anothers, "belongs to a deployment with another `name`, whose events this route would take"),
            (!config.deliver_subject.is_empty(), "is a push consumer, and a route needs a pull consumer"),
            (config.ack_policy != "explicit", "does not use explicit acknowledgements"),
            (config.max_deliver > 0, "has a `max_deliver`, past which the server would abandon events"),
            (config.headers_only, "delivers no payloads"),
            (
                loses_place_when_idle(stream, config.inactive_threshold),
                "has an `inactive_threshold`, so the server would forget the route's place while no host runs",
            ),
            (
                config.mem_storage && stream.config.storage != "memory" && !stream.is_work_queue(),
                "has `mem_storage`, so the server would forget the route's place when it restarts",
            ),
        ];
        if let Some((_, flaw)) = flaws.into_iter().find(|(found, _)| *found) {
            let why = format!("consumer `{name}` {flaw}; change it, or name another in `consumer`");
            return Err(PlaceError::Refused(why));
        }
        if config.priority_policy == "pinned_client" {
            return Err(PlaceError::Waits(format!(
                "consumer `{name}` has the priority policy `pinned_client`, which would leave all hosts but one deaf; \
                 name another in `consumer`, and use `order_by` to have one host at a time"
            )));
        }
        Ok(())
    }
}

/// Fails if the stream would force a setting on a new consumer that [`Nats::check_consumer`] refuses.
pub fn check_consumer_limits(stream: &StreamInfo) -> Result<(), PlaceError> {
    if loses_place_when_idle(stream, stream.config.consumer_limits.inactive_threshold) {
        return Err(PlaceError::Refused(format!(
            "stream `{}` has an `inactive_threshold` in its `consumer_limits`, so the server would forget the route's \
             place while no host runs; remove that limit",
            stream.config.name
        )));
    }
    Ok(())
}

/// A work queue holds exactly what is owed, so there a consumer has no place to lose.
fn loses_place_when_idle(stream: &StreamInfo, inactive_threshold: Duration) -> bool {
    !inactive_threshold.is_zero() && !stream.is_work_queue()
}
