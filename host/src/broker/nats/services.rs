//! State and requests for plugins, on a connection of their own, since a reply can hold anything.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use sandpost_core::{
    event::Post,
    grants::CallError,
    header::{self, Header},
    output,
    text::quoted,
};
use tokio::sync::OnceCell;

use super::{
    Nats, Settings,
    api::{Api, ApiError, code},
    lease::write_if,
    link::{Link, LinkError},
    wire,
};
use crate::outside::{Entry, MAX_LISTED_KEYS, Requests, State};

const OPERATION: &str = "KV-Operation";

pub struct Services {
    settings: Arc<Settings>,
    name: String,
    /// The connection belongs on the thread that serves the others, whichever thread first needs it.
    home: tokio::runtime::Handle,
    api: OnceCell<Api>,
}

impl Nats {
    pub fn services(&self) -> Arc<Services> {
        let (settings, name) = (self.settings.clone(), format!("{} plugins", self.names.0));
        Arc::new(Services { settings, name, home: tokio::runtime::Handle::current(), api: OnceCell::new() })
    }
}

impl Services {
    async fn api(&self) -> Result<&Api, CallError> {
        let connect = async || {
            let (settings, name) = (self.settings.clone(), self.name.clone());
            let link = self.home.spawn(async move { Link::try_connect(&settings, &name, false).await }).await;
            let link = link.map_err(CallError::unavailable)?.map_err(CallError::unavailable)?;
            Ok(Api::new(link, self.settings.domain.as_deref()))
        };
        self.api.get_or_try_init(connect).await
    }
}

#[async_trait]
impl Requests for Services {
    async fn send(&self, request: Post, timeout: Duration) -> Result<Post, CallError> {
        let (link, subject) = (&self.api().await?.link, quoted(&request.subject));
        output::check_size(&request, link.client.max_payload()).map_err(CallError::invalid)?;
        let mut response = wire::to_post(link.ask(request, timeout).await.map_err(|error| from_link(&subject, error))?);
        header::sort(&mut response.headers);
        Ok(response)
    }
}

#[async_trait]
impl State for Services {
    /// Asks the stream's leader. A direct read may be stale, and a plugin must see its own writes.
    async fn read(&self, bucket: &str, key: &str) -> Result<Entry, CallError> {
        let stored = self.api().await?.last_message(&format!("KV_{bucket}"), &format!("$KV.{bucket}.{key}")).await;
        let stored = stored.map_err(|error| from_api(bucket, error))?;
        Ok(stored.map_or_else(Entry::default, |it| Entry {
            value: is_value(&it.post.headers).then_some(it.post.payload),
            revision: it.sequence,
        }))
    }

    async fn write(
        &self,
        bucket: &str,
        key: &str,
        value: Option<Bytes>,
        expected: Option<u64>,
    ) -> Result<Option<u64>, CallError> {
        let (api, subject) = (self.api().await?, format!("$KV.{bucket}.{key}"));
        let headers = if value.is_none() { vec![Header::new(OPERATION, "DEL")] } else { Vec::new() };
        let subject = if api.has_domain { api.subject(&subject) } else { subject };
        write_if(api, Post { subject, headers, payload: value.unwrap_or_default() }, expected)
            .await
            .map_err(|error| from_api(bucket, error))
    }

    async fn keys(&self, bucket: &str, prefix: &str) -> Result<Vec<String>, CallError> {
        let (root, mut keys) = (format!("$KV.{bucket}."), Vec::new());
        let whole_tokens = &prefix[..prefix.rfind('.').map_or(0, |dot| dot + 1)];
        let take = |head: Post, _| {
            keys.extend(
                head.subject
                    .strip_prefix(&root)
                    .filter(|key| key.starts_with(prefix) && is_value(&head.headers))
                    .map(str::to_owned),
            );
            keys.len() <= MAX_LISTED_KEYS
        };
        let (stream, filter) = (format!("KV_{bucket}"), format!("{root}{whole_tokens}>"));
        self.api()
            .await?
            .scan_heads(&stream, &filter, "last_per_subject", take)
            .await
            .map_err(|error| from_api(bucket, error))?;
        keys.sort_unstable();
        keys.dedup();
        Ok(keys)
    }
}

/// False for the marker that a deletion, a purge or an expiry leaves.
fn is_value(headers: &[Header]) -> bool {
    !matches!(header::first(headers, OPERATION), Some("DEL" | "PURGE"))
        && header::first(headers, "Nats-Marker-Reason").is_none()
}

fn from_link(what: &str, error: LinkError) -> CallError {
    let message = format!("{what}: {error}");
    match error {
        LinkError::Timeout => CallError::timeout(message),
        LinkError::Unsendable(_) => CallError::invalid(message),
        _ => CallError::unavailable(message),
    }
}

fn from_api(bucket: &str, error: ApiError) -> CallError {
    match error {
        ApiError::Link(error) => from_link(&format!("bucket `{bucket}`"), error),
        error if error.is(&[code::STREAM_NOT_FOUND]) => {
            CallError::unavailable(format!("there is no bucket `{bucket}`"))
        }
        error if error.is(&[code::MESSAGE_TOO_LARGE]) => CallError::invalid(format!("bucket `{bucket}`: {error}")),
        error => CallError::unavailable(format!("bucket `{bucket}`: {error}")),
    }
}
