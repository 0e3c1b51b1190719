//! Lets one host at a time do something. A lease is a message that the server expires unless it is renewed.

use std::{rc::Rc, time::Duration};

use sandpost_core::{event::Post, header::Header};
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout_at};

use crate::adapters::nats::client::{
    Client,
    answers::Wants,
    api::{self, Api, ApiError, absent_if, code},
    connection::{ConnectionError, REQUEST_TIMEOUT},
    read::{Size, Which},
};
use crate::engine::ports;

/// How long the server keeps a lease.
pub const TERM: Duration = Duration::from_secs(5);
/// How long its holder acts on it, counted from before it was asked for.
const TRUSTED: Duration = Duration::from_millis(3_500);
const RENEW_EVERY: Duration = Duration::from_millis(750);

pub struct Lease {
    client: Rc<Client>,
    subject: String,
    revision: u64,
    trusted_until: Instant,
}

impl Lease {
    /// None if another host holds the lease. The leases' stream must exist.
    pub async fn try_acquire(client: Rc<Client>, name: &str) -> Result<Option<Self>, ApiError> {
        let subject = client.names.subject(&format!("lease.{name}"));
        let mut lease = Self { client, subject, revision: 0, trusted_until: Instant::now() };
        Ok(lease.renew().await?.then_some(lease))
    }

    async fn renew(&mut self) -> Result<bool, ApiError> {
        let asked = Instant::now();
        let post = Post { subject: self.subject.clone(), ..Post::default() };
        let Some(revision) = write_if(&self.client.api, post, Some(self.revision)).await? else { return Ok(false) };
        self.revision = revision;
        self.trusted_until = asked + TRUSTED;
        Ok(true)
    }
}

impl ports::Lease for Lease {
    async fn hold(&mut self) {
        loop {
            let trusted_until = self.trusted_until;
            let renewed = async {
                sleep(RENEW_EVERY).await;
                self.renew().await
            };
            if Instant::now() >= trusted_until
                || matches!(timeout_at(trusted_until, renewed).await, Err(_) | Ok(Ok(false)))
            {
                return;
            }
        }
    }

    /// If this fails, the lease runs out.
    async fn release(mut self) {
        // A renewal may have been cut short, and only this host can have written while the lease is trusted.
        let stream = self.client.names.leases_stream();
        if let Ok(Ok(Some(latest))) =
            timeout_at(self.trusted_until, self.client.api.message(&stream, Which::Last(&self.subject), Size::Small))
                .await
        {
            self.revision = latest.sequence;
        }
        let _ = timeout_at(Instant::now() + RENEW_EVERY, self.client.api.delete_message(&stream, self.revision)).await;
    }
}

/// Stores `post`, if its subject's latest message is `expected`, and returns its sequence.
pub async fn write_if(api: &Api, mut post: Post, expected: Option<u64>) -> Result<Option<u64>, ApiError> {
    #[derive(Deserialize)]
    struct Accepted {
        seq: u64,
    }
    post.headers
        .extend(expected.map(|sequence| Header::new("Nats-Expected-Last-Subject-Sequence", sequence.to_string())));
    let written = async {
        api.connection.connected().await;
        api.connection.send(post, Wants::StreamAnswer).await?.await
    };
    let answer = tokio::time::timeout(REQUEST_TIMEOUT, written).await.unwrap_or(Err(ConnectionError::Timeout))?;
    let conflicts = [code::WRONG_LAST_SEQUENCE, code::WRONG_LAST_SEQUENCE_IN_FLIGHT];
    Ok(absent_if(&conflicts, api::read_answer::<Accepted>(&answer.payload))?.map(|accepted| accepted.seq))
}
