//! Checks that this user may pull from a consumer and ack to it.

use async_nats::Subject;
use sandpost_core::event::Post;

use super::in_flight::describe_denial;
use crate::{
    adapters::nats::{
        admin::RouteConsumer,
        client::{
            ApiError, Client,
            acks::{LONG_FORM_PROBE, NO_MESSAGE},
            connection::{Connection, ConnectionError, REQUEST_TIMEOUT},
            info::ConsumerInfo,
        },
    },
    observe::repeats,
};

/// Whether this user may ack in the form that the server's deliveries really have.
#[derive(Default)]
pub(super) struct AckPermission {
    is_known: bool,
    /// If that is not known, a delivery's ack subject to try it with.
    sample: Option<Subject>,
}

impl AckPermission {
    pub fn note(&mut self, ack_subject: &Subject) {
        if !self.is_known {
            self.sample = Some(ack_subject.clone());
        }
    }

    pub async fn check(&mut self, client: &Client) -> Result<(), String> {
        if let Some(subject) = &self.sample {
            if let Err(ConnectionError::Denied(_)) = client.connection.check_ack_subject(subject).await {
                return Err(describe_denial(subject));
            }
            self.sample = None;
            self.is_known = true;
        }
        self.is_known &= !client.was_denied_lately();
        Ok(())
    }
}

pub async fn check_permissions(client: &Client, consumer: &RouteConsumer) -> Result<(), ApiError> {
    let ConsumerInfo { stream_name, name, .. } = &consumer.info;
    // The server answers that this pull is malformed, and delivers nothing.
    let pull = Post {
        subject: client.api.subject(&format!("CONSUMER.MSG.NEXT.{stream_name}.{name}")),
        headers: Vec::new(),
        payload: "{".into(),
    };
    client.connection.request(pull, REQUEST_TIMEOUT).await?;
    client.connection.confirm_acks(&consumer.info).await?;
    warn_if_long_form_is_denied(&client.connection, stream_name, name).await;
    Ok(())
}

/// Only a delivery shows which form of ack subject the server uses, so until one has the longer form this is no fault.
async fn warn_if_long_form_is_denied(connection: &Connection, stream: &str, consumer: &str) {
    let subject = format!("{LONG_FORM_PROBE}{stream}.{consumer}.1.{NO_MESSAGE}.0.0.0");
    if connection.raw.is_server_compatible(2, 14, 0)
        && let Err(ConnectionError::Denied(_)) = connection.check_ack_subject(&subject).await
    {
        repeats::warn(
            &format!("this user may not publish to `$JS.ACK.*.*.{stream}.>`"),
            "its routes will wait if the server uses that form of acknowledgement; see docs/security.md",
        );
    }
}
