//! Lets one host at a time do something. A lease is a message that the server expires unless it is renewed.

use std::time::Duration;

use sandpost_core::{event::Post, header::Header};
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    Nats, PlaceError,
    answers::Wants,
    api::{self, Api, ApiError, absent_if, code},
    link::{LinkError, PATIENCE},
    outbox::Backoff,
    read::{Size, Which},
};

/// How long the server keeps a lease.
pub const TERM: Duration = Duration::from_secs(5);
/// How long its holder acts on it, counted from before it was asked for.
const TRUSTED: Duration = Duration::from_millis(3_500);
const RENEW_EVERY: Duration = Duration::from_millis(750);

pub struct Lease {
    nats: Nats,
    subject: String,
    revision: u64,
    trusted_until: Instant,
}

impl Nats {
    pub async fn wait_for_lease(&self, name: &str) -> Result<Lease, PlaceError> {
        let mut backoff = Backoff::default();
        loop {
            match self.try_lease(name).await? {
                Some(lease) => return Ok(lease),
                None => backoff.pause().await,
            }
        }
    }

    /// None if another holds it.
    pub async fn try_lease(&self, name: &str) -> Result<Option<Lease>, PlaceError> {
        self.provide_leases().await?;
        let mut lease = Lease {
            nats: self.clone(),
            subject: self.names.subject(&format!("lease.{name}")),
            revision: 0,
            trusted_until: Instant::now(),
        };
        Ok(lease.renew().await?.then_some(lease))
    }
}

impl Lease {
    /// Keeps renewing it. Returns when it is lost, which is before the server would give it to another.
    pub async fn hold(&mut self) {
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

    /// Lets the next holder in at once. If that fails, the lease runs out.
    pub async fn release(mut self) {
        // A renewal may have been cut short, and only this host can have written while the lease is trusted.
        let stream = self.nats.names.leases_stream();
        if let Ok(Ok(Some(latest))) =
            timeout_at(self.trusted_until, self.nats.api.message(&stream, Which::Last(&self.subject), Size::Small))
                .await
        {
            self.revision = latest.sequence;
        }
        let _ = timeout_at(Instant::now() + RENEW_EVERY, self.nats.api.delete_message(&stream, self.revision)).await;
    }

    async fn renew(&mut self) -> Result<bool, ApiError> {
        let asked = Instant::now();
        let post = Post { subject: self.subject.clone(), ..Post::default() };
        let Some(revision) = write_if(&self.nats.api, post, Some(self.revision)).await? else { return Ok(false) };
        (self.revision, self.trusted_until) = (revision, asked + TRUSTED);
        Ok(true)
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
        api.link.connected().await;
        api.link.send(post, Wants::StreamAnswer).await?.await
    };
    let answer = tokio::time::timeout(PATIENCE, written).await.unwrap_or(Err(LinkError::Timeout))?;
    let conflicts = [code::WRONG_LAST_SEQUENCE, code::WRONG_LAST_SEQUENCE_IN_FLIGHT];
    Ok(absent_if(&conflicts, api::read_answer::<Accepted>(&answer.payload))?.map(|accepted| accepted.seq))
}
