//! The one HTTP client that all plugins share, and how many connections it may open.

mod dns;

use std::{error::Error, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use http_body_util::BodyExt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sandpost_core::grants::CallError;
use tokio::sync::OnceCell;

use crate::capabilities::{Web, WebBody};

/// Each connection has buffers that no plugin's `memory` counts.
const MAX_BUSY_CONNECTIONS: usize = 4_096;
const MAX_IDLE_PER_ORIGIN: usize = 256;

/// The usual soft limit of 1,024 open files is for programs that use `select`, and a few busy plugins would reach it.
pub fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    // macOS reports no hard limit, and refuses a soft one above this.
    let wanted = limit.maximum.map_or(10_240, |hard| hard.min(65_536));
    if limit.current.is_some_and(|soft| soft < wanted) {
        // Connections are bounded by whichever limit is in force.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}

/// For all plugins together. The other half of the open files are for idle connections and the host's own.
pub fn max_busy_connections() -> usize {
    (file_limit() / 2).min(MAX_BUSY_CONNECTIONS)
}

fn file_limit() -> usize {
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

/// Built on first use: most hosts never need the system's certificates.
#[derive(Default)]
pub struct PooledClient(OnceCell<reqwest::Client>);

#[async_trait]
impl Web for PooledClient {
    async fn send(
        &self,
        request: http::Request<Bytes>,
        timeout: Duration,
    ) -> Result<http::Response<WebBody>, CallError> {
        let client = self.0.get_or_try_init(build).await?;
        let mut request = reqwest::Request::try_from(request).map_err(describe)?;
        *request.timeout_mut() = Some(timeout);
        let response = http::Response::from(client.execute(request).await.map_err(describe)?);
        Ok(response.map(|body| body.map_err(describe).boxed_unsync()))
    }
}

async fn build() -> Result<reqwest::Client, CallError> {
    // A redirect could lead anywhere, so following one is up to the plugin, whose next call is checked again.
    let builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .pool_max_idle_per_host((file_limit() / 16).min(MAX_IDLE_PER_ORIGIN))
        .dns_resolver(dns::Resolver::default());
    tokio::task::spawn_blocking(|| builder.build()).await.map_err(CallError::unavailable)?.map_err(describe)
}

fn describe(error: reqwest::Error) -> CallError {
    if error.is_timeout() {
        return CallError::timeout("the HTTP call timed out");
    }
    // A URL may hold a secret in a form that redaction does not know.
    let origin = error.url().map(|url| format!("cannot reach {}", url.origin().ascii_serialization()));
    let error = error.without_url();
    let causes: Vec<_> =
        std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).map(ToString::to_string).collect();
    if error.is_connect()
        && let Some(origin) = origin
        && let Some(root) = causes.last()
    {
        return CallError::unavailable(format!("{origin}: {root}"));
    }
    if error.is_builder() { CallError::invalid(causes.join(": ")) } else { CallError::unavailable(causes.join(": ")) }
}
