//! Finds out whether acknowledgements get through. The server answers none of them, and denies one in silence.

use std::time::Duration;

use sandpost_core::event::Post;

use super::{
    ApiError, Nats, PlaceError, Placement,
    info::ConsumerInfo,
    link::{LinkError, PATIENCE},
};
use crate::observe::repeats;

/// The longer form of the subject, which newer servers can be set to use, with a domain and an account of our making.
pub const LONG_FORM_PROBE: &str = "$JS.ACK._.PROBE.";
/// A sequence that no message has. The server would not answer for 0.
const NO_MESSAGE: u64 = 1 << 62;
const ANSWER_WITHIN: Duration = Duration::from_secs(2);

/// A keep-alive for no message, which the consumer answers.
pub fn probe(stream: &str, consumer: &str) -> Post {
    keep_alive(format!("$JS.ACK.{stream}.{consumer}.1.{NO_MESSAGE}.0.0.0"))
}

fn keep_alive(subject: String) -> Post {
    Post { subject, headers: Vec::new(), payload: "+WPI".into() }
}

impl Nats {
    /// Waits until the consumer has worked through the acknowledgements sent so far: it answers this one after them.
    pub(super) async fn confirm_acknowledgements(&self, consumer: &ConsumerInfo) -> Result<(), LinkError> {
        self.link.ask(probe(&consumer.stream_name, &consumer.name), ANSWER_WITHIN).await.map(drop)
    }

    /// Fails if this user may not answer a delivery that came with this reply subject.
    pub(super) async fn check_ack_subject(&self, subject: &str) -> Result<(), LinkError> {
        self.confirming(subject, self.link.publish(keep_alive(subject.to_owned()), None)).await?
    }

    /// Fails if this user may not pull from the consumer or acknowledge to it.
    pub async fn check_permissions(&self, placement: &Placement) -> Result<(), PlaceError> {
        let ConsumerInfo { stream_name, name, .. } = &placement.consumer;
        // The server answers that this pull is malformed, and delivers nothing.
        let pull = Post {
            subject: self.api.subject(&format!("CONSUMER.MSG.NEXT.{stream_name}.{name}")),
            headers: Vec::new(),
            payload: "{".into(),
        };
        self.link.ask(pull, PATIENCE).await.map_err(ApiError::from)?;
        self.confirm_acknowledgements(&placement.consumer).await.map_err(ApiError::from)?;
        self.warn_if_long_form_is_denied(stream_name, name).await;
        Ok(())
    }

    /// Only a delivery shows which form the server uses, so until one comes in the longer form this is no fault.
    async fn warn_if_long_form_is_denied(&self, stream: &str, consumer: &str) {
        let subject = format!("{LONG_FORM_PROBE}{stream}.{consumer}.1.{NO_MESSAGE}.0.0.0");
        if self.link.client.is_server_compatible(2, 14, 0)
            && let Err(LinkError::Denied(_)) = self.check_ack_subject(&subject).await
        {
            repeats::warn(
                &format!("this user may not publish to `$JS.ACK.*.*.{stream}.>`"),
                "its routes will wait if the server uses that form of acknowledgement; see docs/security.md",
            );
        }
    }
}
