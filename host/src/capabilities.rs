//! What lies behind a plugin's capabilities. Grants are checked before any of it is reached.

use std::{hash::BuildHasher, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use sandpost_core::{event::Post, grants::CallError, manifest::PluginSpec};
use tokio::sync::{Mutex, MutexGuard};

pub const MAX_LISTED_KEYS: usize = 100_000;

#[derive(Clone)]
pub struct Capabilities {
    pub web: Arc<dyn Web>,
    open_bus: Arc<dyn Fn(&str) -> PluginBus + Send + Sync>,
    /// By the plugin's name.
    buses: Arc<parking_lot::Mutex<foldhash::HashMap<String, Arc<PluginBus>>>>,
}

/// One plugin's way to state and requests. Each has its own, so that none can hold up another.
pub struct PluginBus {
    pub state: Arc<dyn State>,
    pub requests: Arc<dyn Requests>,
    pub counters: Box<Counters>,
}

impl Capabilities {
    /// `open_bus` is given a plugin's name when that first uses state or requests.
    pub fn new(web: Arc<dyn Web>, open_bus: impl Fn(&str) -> PluginBus + Send + Sync + 'static) -> Self {
        Self { web, open_bus: Arc::new(open_bus), buses: Arc::default() }
    }

    pub fn bus_of(&self, plugin: &str) -> Arc<PluginBus> {
        let mut buses = self.buses.lock();
        match buses.get(plugin) {
            Some(bus) => bus.clone(),
            None => buses.entry(plugin.to_owned()).or_insert(Arc::new((self.open_bus)(plugin))).clone(),
        }
    }

    /// Closes the others' once their calls have ended.
    pub fn keep_only(&self, plugins: &[PluginSpec]) {
        self.buses.lock().retain(|name, _| plugins.iter().any(|plugin| plugin.name == *name));
    }
}

impl PluginBus {
    pub fn new(state: Arc<dyn State>, requests: Arc<dyn Requests>) -> Self {
        Self { state, requests, counters: Box::default() }
    }
}

/// Locks for the keys that are being incremented. Keys share them, so that their number is fixed.
#[derive(Default)]
pub struct Counters([[Mutex<()>; 32]; 32]);

impl Counters {
    pub async fn lock(&self, bucket: &str, key: &str) -> MutexGuard<'_, ()> {
        let locks = self.0.as_flattened();
        locks[foldhash::fast::FixedState::default().hash_one((bucket, key)) as usize % locks.len()].lock().await
    }
}

/// A key's latest write. A deleted key has a revision but no value; one never written has revision 0.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub value: Option<Bytes>,
    pub revision: u64,
}

#[async_trait]
pub trait State: Send + Sync {
    async fn read(&self, bucket: &str, key: &str) -> Result<Entry, CallError>;

    /// Writes a value, or deletes with none. Returns the new revision, or none if the key was not at `expected`.
    async fn write(
        &self,
        bucket: &str,
        key: &str,
        value: Option<Bytes>,
        expected: Option<u64>,
    ) -> Result<Option<u64>, CallError>;

    /// The keys with a value that start with `prefix`. It may stop once there are more than [`MAX_LISTED_KEYS`].
    async fn keys(&self, bucket: &str, prefix: &str) -> Result<Vec<String>, CallError>;
}

#[async_trait]
pub trait Requests: Send + Sync {
    async fn send(&self, request: Post, timeout: Duration) -> Result<Post, CallError>;
}

pub type WebBody = UnsyncBoxBody<Bytes, CallError>;

#[async_trait]
pub trait Web: Send + Sync {
    /// `timeout` covers reading the response's body too.
    async fn send(
        &self,
        request: http::Request<Bytes>,
        timeout: Duration,
    ) -> Result<http::Response<WebBody>, CallError>;
}
