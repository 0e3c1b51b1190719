//! State and requests for plugins, with no server.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use sandpost_core::{event::Post, grants::CallError, output, text::quoted};
use tokio::sync::{mpsc, oneshot};

use super::MAX_PAYLOAD;
use crate::capabilities::{Entry, Requests, State};

/// Every bucket exists. Writes stay in memory; a key that has had none is read from `backing`, if there is one.
#[derive(Default)]
pub struct Buckets {
    written: Mutex<BTreeMap<String, BTreeMap<String, Entry>>>,
    backing: Option<Arc<dyn State>>,
}

impl Buckets {
    pub fn over(backing: Option<Arc<dyn State>>) -> Self {
        Self { backing, ..Self::default() }
    }
}

#[async_trait]
impl State for Buckets {
    async fn read(&self, bucket: &str, key: &str) -> Result<Entry, CallError> {
        let written = self.written.lock().get(bucket).and_then(|entries| entries.get(key)).cloned();
        match (written, &self.backing) {
            (None, Some(backing)) => backing.read(bucket, key).await,
            (written, _) => Ok(written.unwrap_or_default()),
        }
    }

    async fn write(
        &self,
        bucket: &str,
        key: &str,
        value: Option<Bytes>,
        expected: Option<u64>,
    ) -> Result<Option<u64>, CallError> {
        if value.as_ref().is_some_and(|value| value.len() > MAX_PAYLOAD) {
            return Err(CallError::invalid(format!(
                "bucket `{bucket}`: the value is larger than a server's `max_payload`"
            )));
        }
        let before = self.read(bucket, key).await?;
        let mut written = self.written.lock();
        let entry = written.entry(bucket.to_owned()).or_default().entry(key.to_owned()).or_insert(before);
        if expected.is_some_and(|expected| expected != entry.revision) {
            return Ok(None);
        }
        *entry = Entry { value, revision: entry.revision + 1 };
        Ok(Some(entry.revision))
    }

    async fn keys(&self, bucket: &str, prefix: &str) -> Result<Vec<String>, CallError> {
        let mut keys = BTreeSet::new();
        if let Some(backing) = &self.backing {
            keys.extend(backing.keys(bucket, prefix).await?);
        }
        let written = self.written.lock();
        let from_prefix = written.get(bucket).into_iter().flat_map(|entries| entries.range(prefix.to_owned()..));
        for (key, entry) in from_prefix.take_while(|(key, _)| key.starts_with(prefix)) {
            _ = if entry.value.is_some() { keys.insert(key.clone()) } else { keys.remove(key) };
        }
        Ok(keys.into_iter().collect())
    }
}

/// A plugin's request. Dropping `answer` tells it that nothing is listening.
pub struct Asked {
    pub request: Post,
    pub answer: oneshot::Sender<Post>,
}

/// Answers a request with the canned reply on its subject, or else hands it to the simulation's core routes.
pub struct Switchboard {
    pub replies: Vec<Post>,
    pub routes: mpsc::UnboundedSender<Asked>,
}

#[async_trait]
impl Requests for Switchboard {
    async fn send(&self, request: Post, timeout: Duration) -> Result<Post, CallError> {
        output::check_size(&request, MAX_PAYLOAD).map_err(CallError::invalid)?;
        if let Some(reply) = self.replies.iter().find(|reply| reply.subject == request.subject) {
            return Ok(reply.clone());
        }
        let (answer, answered) = oneshot::channel();
        let subject = quoted(&request.subject);
        let unheard = || CallError::unavailable(format!("{subject}: nothing is listening"));
        self.routes.send(Asked { request, answer }).map_err(|_| unheard())?;
        let answered = tokio::time::timeout(timeout, answered).await;
        answered.map_err(|_| CallError::timeout(format!("{subject}: no answer came in time")))?.map_err(|_| unheard())
    }
}
