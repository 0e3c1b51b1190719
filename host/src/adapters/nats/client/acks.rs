//! Finds out whether acks get through, since the server neither replies to an ack nor fails one that it denies.

use std::time::Duration;

use sandpost_core::event::Post;

use super::{
    connection::{Connection, ConnectionError},
    info::ConsumerInfo,
};

/// Begins the longer form of ack subject, which newer servers can be set to use. Its domain and account are made up.
pub const LONG_FORM_PROBE: &str = "$JS.ACK._.PROBE.";
/// A sequence that no message has. The server would not reply for 0.
pub const NO_MESSAGE: u64 = 1 << 62;
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// An in-progress ack for no message: it changes nothing, and the consumer replies to it.
pub fn probe(stream: &str, consumer: &str) -> Post {
    in_progress(format!("$JS.ACK.{stream}.{consumer}.1.{NO_MESSAGE}.0.0.0"))
}

fn in_progress(subject: String) -> Post {
    Post { subject, headers: Vec::new(), payload: "+WPI".into() }
}

impl Connection {
    /// Waits until the consumer has processed the acks sent so far, which it does before it replies to a probe.
    pub async fn confirm_acks(&self, consumer: &ConsumerInfo) -> Result<(), ConnectionError> {
        self.request(probe(&consumer.stream_name, &consumer.name), PROBE_TIMEOUT).await.map(drop)
    }

    /// Fails if this user may not ack a delivery whose reply subject is `subject`.
    pub async fn check_ack_subject(&self, subject: &str) -> Result<(), ConnectionError> {
        self.confirming(subject, self.publish(in_progress(subject.to_owned()), None)).await?
    }
}
