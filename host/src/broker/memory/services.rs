//! State and requests for plugins, with no server.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use sandpost_core::{event::Post, grants::CallError, output, text::quoted};
use tokio::sync::{mpsc, oneshot};

use super::MAX_PAYLOAD;
use crate::outside::{Entry, Requests, State};

/// Every bucket exists, and begins empty.
#[derive(Default)]
pub struct Buckets(Mutex<BTreeMap<String, Bucket>>);

#[derive(Default)]
struct Bucket {
    entries: BTreeMap<String, Entry>,
    revision: u64,
}

#[async_trait]
impl State for Buckets {
    async fn read(&self, bucket: &str, key: &str) -> Result<Entry, CallError> {
        Ok(self.0.lock().get(bucket).and_then(|bucket| bucket.entries.get(key)).cloned().unwrap_or_default())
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
        let mut buckets = self.0.lock();
        let bucket = buckets.entry(bucket.to_owned()).or_default();
        if expected.is_some_and(|expected| expected != bucket.entries.get(key).map_or(0, |entry| entry.revision)) {
            return Ok(None);
        }
        bucket.revision += 1;
        bucket.entries.insert(key.to_owned(), Entry { value, revision: bucket.revision });
        Ok(Some(bucket.revision))
    }

    async fn keys(&self, bucket: &str, prefix: &str) -> Result<Vec<String>, CallError> {
        let buckets = self.0.lock();
        let from_prefix = buckets.get(bucket).into_iter().flat_map(|bucket| bucket.entries.range(prefix.to_owned()..));
        let live =
            from_prefix.take_while(|(key, _)| key.starts_with(prefix)).filter(|(_, entry)| entry.value.is_some());
        Ok(live.map(|(key, _)| key.clone()).collect())
    }
}

/// A plugin's request. Dropping `answer` tells it that nothing is listening.
pub struct Asked {
    pub request: Post,
    pub answer: oneshot::Sender<Post>,
}

/// Hands requests to the simulation, which serves them with the manifest's core routes.
pub struct Switchboard(pub mpsc::UnboundedSender<Asked>);

#[async_trait]
impl Requests for Switchboard {
    async fn send(&self, request: Post, timeout: Duration) -> Result<Post, CallError> {
        output::check_size(&request, MAX_PAYLOAD).map_err(CallError::invalid)?;
        let ((answer, answered), subject) = (oneshot::channel(), quoted(&request.subject));
        let unheard = || CallError::unavailable(format!("{subject}: nothing is listening"));
        self.0.send(Asked { request, answer }).map_err(|_| unheard())?;
        let answered = tokio::time::timeout(timeout, answered).await;
        answered.map_err(|_| CallError::timeout(format!("{subject}: no answer came in time")))?.map_err(|_| unheard())
    }
}
