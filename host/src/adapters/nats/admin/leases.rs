//! Acquires leases, after making sure of the stream that holds them.

use std::rc::Rc;

use super::{Admin, ProvisionError};
use crate::{
    adapters::nats::{client::Client, store::lease::Lease},
    backoff::Backoff,
};

pub struct Leases<'a> {
    pub(super) admin: &'a Admin,
    pub(super) client: &'a Rc<Client>,
}

impl Leases<'_> {
    /// Waits for as long as another host holds the lease.
    pub async fn acquire(&self, name: &str) -> Result<Lease, ProvisionError> {
        let mut backoff = Backoff::default();
        loop {
            match self.try_acquire(name).await? {
                Some(lease) => return Ok(lease),
                None => backoff.pause().await,
            }
        }
    }

    /// None if another host holds the lease.
    pub async fn try_acquire(&self, name: &str) -> Result<Option<Lease>, ProvisionError> {
        self.admin.streams().ensure_leases().await?;
        Ok(Lease::try_acquire(self.client.clone(), name).await?)
    }
}
