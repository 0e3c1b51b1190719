//! One plugin's reads and writes of KV buckets.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use sandpost_core::{
    event::Post,
    grants::CallError,
    header::{self, Header},
};
use serde_json::json;
use tokio::sync::Semaphore;

use super::{
    lease::write_if,
    plugin_connection::{PluginConnection, from_connection},
};
use crate::{
    adapters::nats::client::{
        api::{Api, ApiError, code},
        connection::{ConnectionError, REQUEST_TIMEOUT},
        info::{StreamConfig, StreamInfo},
        read::{Size, Which},
        scan::{Scan, Start},
        wire,
    },
    capabilities::{Entry, MAX_LISTED_KEYS, State},
};

const OPERATION: &str = "KV-Operation";
const CONFIG_KEPT: Duration = Duration::from_secs(10);
/// The bytes of values that may be in flight at once. The server disconnects a client that has 64 MiB pending.
const MOST_BYTES_IN_READS: usize = 16 << 20;
/// What a direct get adds to a message.
const DIRECT_OVERHEAD: usize = 2 << 10;

pub struct Buckets {
    connection: Arc<PluginConnection>,
    known: Mutex<HashMap<String, Bucket>>,
    read_room: Semaphore,
    /// The size that a read is expected to have: a decaying maximum of the latest sizes.
    read_size: AtomicUsize,
}

#[derive(Clone)]
struct Bucket {
    config: Arc<StreamConfig>,
    asked: Instant,
    over_leaf: OverLeaf,
}

/// How values are read over a leaf link, which a large value as JSON would drop.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OverLeaf {
    /// A direct get shows the size first.
    Direct,
    /// Direct gets are not allowed, and no value has been large so far.
    Json,
    /// A value has been too large for the other methods.
    Consumer,
}

impl Buckets {
    pub fn new(connection: Arc<PluginConnection>) -> Self {
        let read_room = Semaphore::new(MOST_BYTES_IN_READS);
        Self { connection, known: Mutex::default(), read_room, read_size: AtomicUsize::new(1 << 20) }
    }

    async fn bucket(&self, api: &Api, name: &str) -> Result<Bucket, ApiError> {
        let known = self.known.lock().get_mut(name).map(|bucket| {
            let is_stale = bucket.asked.elapsed() > CONFIG_KEPT;
            if is_stale {
                // Other calls go on with what is known while this call asks the server.
                bucket.asked = Instant::now();
            }
            (bucket.clone(), is_stale)
        });
        if let Some((bucket, false)) = known {
            return Ok(bucket);
        }
        let stream = format!("KV_{name}");
        let config = match api.call::<StreamInfo>(&format!("STREAM.INFO.{stream}"), json!(null)).await {
            Ok(info) => info.config,
            // A user who is denied the stream's info can still use an ordinary bucket.
            Err(ApiError::Connection(ConnectionError::Denied(_))) => {
                StreamConfig { name: stream, ..StreamConfig::default() }
            }
            Err(error) => return Err(error),
        };
        let usual = if config.allow_direct { OverLeaf::Direct } else { OverLeaf::Json };
        let over_leaf = known.map_or(usual, |(bucket, _)| bucket.over_leaf);
        let bucket = Bucket { config: Arc::new(config), asked: Instant::now(), over_leaf };
        self.known.lock().insert(name.to_owned(), bucket.clone());
        Ok(bucket)
    }

    fn set_read_method(&self, name: &str, method: OverLeaf) {
        if let Some(bucket) = self.known.lock().get_mut(name) {
            bucket.over_leaf = method;
        }
    }

    /// Stops using a read method that a message of this size is too large for.
    fn note_size(&self, api: &Api, name: &str, bucket: &Bucket, size: usize) {
        let largest = match bucket.over_leaf {
            OverLeaf::Direct => api.connection.raw.max_payload().saturating_sub(DIRECT_OVERHEAD),
            OverLeaf::Json | OverLeaf::Consumer => api.largest_as_json(),
        };
        if size > largest {
            self.set_read_method(name, OverLeaf::Consumer);
        }
    }

    /// The stream's leader has the last word. Another copy may be stale, and a plugin must see its own writes.
    async fn latest(&self, api: &Api, name: &str, key: &str) -> Result<Option<(Post, u64)>, ApiError> {
        let bucket = self.bucket(api, name).await?;
        let stream = &bucket.config.name;
        let subject = format!("{}{key}", bucket.prefix(name));
        let is_small = |size: usize| size <= api.largest_as_json();
        let size = match bucket.over_leaf {
            _ if bucket.config.largest_message().is_some_and(is_small) || !api.may_cross_leaf() => Size::Small,
            OverLeaf::Json => Size::Small,
            OverLeaf::Consumer => Size::Any,
            OverLeaf::Direct => match get_directly(api, stream, &subject).await {
                Ok(found) => match bucket.sequence_if_current(&found) {
                    Some(sequence) => return Ok(Some((found, sequence))),
                    None if is_small(found.size()) => Size::Small,
                    None => Size::Any,
                },
                Err(ConnectionError::Denied(_)) => {
                    self.set_read_method(name, OverLeaf::Json);
                    Size::Small
                }
                Err(_) => Size::Any,
            },
        };
        let stored = api.message(stream, Which::Last(&subject), size).await?;
        Ok(stored.map(|stored| {
            self.note_size(api, name, &bucket, stored.post.size());
            (stored.post, stored.sequence)
        }))
    }

    async fn write_to(
        &self,
        api: &Api,
        name: &str,
        post: Post,
        expected: Option<u64>,
    ) -> Result<Option<u64>, CallError> {
        let bucket = self.bucket(api, name).await.map_err(|error| from_api(name, error))?;
        if let Some(origin) = &bucket.config.mirror {
            let why = format!("bucket `{name}` is a mirror of stream `{}`, and can only be read", origin.name);
            return Err(CallError::invalid(why));
        }
        self.note_size(api, name, &bucket, post.size());
        write_if(api, post, expected).await.map_err(|error| from_api(name, error))
    }
}

impl Bucket {
    /// What comes before a key in its subject. A mirror keeps the subjects of the bucket that it copies.
    fn prefix(&self, name: &str) -> String {
        format!("$KV.{}.", if self.config.mirror.is_some() { "*" } else { name })
    }

    /// The sequence in the answer to a direct get, if that came from the bucket's only copy.
    fn sequence_if_current(&self, answer: &Post) -> Option<u64> {
        // The server appends its headers after any of the same name that the message has.
        let added = |name: &str| answer.headers.iter().rfind(|header| header.name == name).map(|header| &header.value);
        let is_only_copy = self.config.num_replicas == 1 && added("Nats-Stream") == Some(&self.config.name);
        added("Nats-Sequence").filter(|_| is_only_copy)?.parse().ok()
    }
}

async fn get_directly(api: &Api, stream: &str, subject: &str) -> Result<Post, ConnectionError> {
    let payload = json!({ "last_by_subj": subject }).to_string().into();
    let request = Post { subject: api.subject(&format!("DIRECT.GET.{stream}")), headers: Vec::new(), payload };
    api.connection.request(request, REQUEST_TIMEOUT).await.map(wire::to_post)
}

#[async_trait]
impl State for Buckets {
    async fn read(&self, bucket: &str, key: &str) -> Result<Entry, CallError> {
        let api = self.connection.api().await?;
        let expected = self.read_size.load(Relaxed).min(MOST_BYTES_IN_READS);
        let _room = self.read_room.acquire_many(expected as u32).await.map_err(CallError::unavailable)?;
        let latest = self.latest(api, bucket, key).await.map_err(|error| from_api(bucket, error))?;
        let size = latest.as_ref().map_or(0, |(post, _)| post.size());
        self.read_size.store(size.max(self.read_size.load(Relaxed) / 16 * 15), Relaxed);
        let entry =
            |(post, revision): (Post, u64)| Entry { value: is_value(&post.headers).then_some(post.payload), revision };
        Ok(latest.map_or_else(Entry::default, entry))
    }

    async fn write(
        &self,
        bucket: &str,
        key: &str,
        value: Option<Bytes>,
        expected: Option<u64>,
    ) -> Result<Option<u64>, CallError> {
        let api = self.connection.api().await?;
        let subject = format!("$KV.{bucket}.{key}");
        let subject = if api.settings.domain.is_some() { api.subject(&subject) } else { subject };
        let headers = if value.is_none() { vec![Header::new(OPERATION, "DEL")] } else { Vec::new() };
        self.write_to(api, bucket, Post { subject, headers, payload: value.unwrap_or_default() }, expected).await
    }

    async fn keys(&self, name: &str, prefix: &str) -> Result<Vec<String>, CallError> {
        let api = self.connection.api().await?;
        let bucket = self.bucket(api, name).await.map_err(|error| from_api(name, error))?;
        let whole_tokens = &prefix[..prefix.rfind('.').map_or(0, |dot| dot + 1)];
        // Before 2.10 a mirror refuses a filter that is wider than its origin's subjects. It accepts an empty one, but
        // then gives each key's whole history.
        let is_unfiltered = bucket.config.mirror.is_some() && !api.connection.raw.is_server_compatible(2, 10, 0);
        let filter = if is_unfiltered { String::new() } else { format!("{}{whole_tokens}>", bucket.prefix(name)) };
        let start = if is_unfiltered { Start::At(1) } else { Start::LastOfEachSubject };
        let mut keys = BTreeSet::new();
        let take = |head: Post, _| {
            if let Some(key) = head.subject.splitn(3, '.').nth(2).filter(|key| key.starts_with(prefix)) {
                if is_value(&head.headers) {
                    keys.insert(key.to_owned());
                } else {
                    keys.remove(key);
                }
            }
            keys.len() <= MAX_LISTED_KEYS
        };
        let stream = &bucket.config.name;
        let scan = Scan { stream, filter: &filter, start, with_payloads: false };
        api.scan(scan, take).await.map_err(|error| from_api(name, error))?;
        Ok(keys.into_iter().collect())
    }
}

/// False for the marker that a deletion, a purge or an expiry leaves.
fn is_value(headers: &[Header]) -> bool {
    !matches!(header::first(headers, OPERATION), Some("DEL" | "PURGE"))
        && header::first(headers, "Nats-Marker-Reason").is_none()
}

fn from_api(bucket: &str, error: ApiError) -> CallError {
    match error {
        ApiError::Connection(error) => from_connection(&format!("bucket `{bucket}`"), error),
        error if error.is(&[code::STREAM_NOT_FOUND]) => {
            CallError::unavailable(format!("there is no bucket `{bucket}`"))
        }
        error if error.is(&[code::MESSAGE_TOO_LARGE]) => CallError::invalid(format!("bucket `{bucket}`: {error}")),
        error => CallError::unavailable(format!("bucket `{bucket}`: {error}")),
    }
}
