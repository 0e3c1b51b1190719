//! Canned answers to a plugin's HTTP calls. Nothing here reaches the network.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use sandpost_core::{grants::CallError, text::quoted};
use url::Url;

use super::case::HttpStub;
use crate::capabilities::{Web, WebBody};

#[derive(Default)]
pub struct Stubs {
    http: Vec<(Url, Option<String>, http::Response<Bytes>)>,

    /// How many calls had no stub.
    pub unanswered: AtomicUsize,
}

impl Stubs {
    pub fn new(http: &[HttpStub]) -> Result<Self, String> {
        let prepare = |stub: &HttpStub| {
            let (content, mut response) =
                (stub.content()?, http::Response::builder().status(stub.status.unwrap_or(200)));
            for header in content.headers {
                response = response.header(header.name.as_str(), header.value);
            }
            let url = stub.url.parse().map_err(|error| format!("{}: {error}", quoted(&stub.url)))?;
            Ok((url, stub.method.clone(), response.body(content.payload).map_err(|error| error.to_string())?))
        };
        Ok(Self { http: http.iter().map(prepare).collect::<Result<_, String>>()?, unanswered: 0.into() })
    }
}

#[async_trait]
impl Web for Stubs {
    async fn send(&self, request: http::Request<Bytes>, _: Duration) -> Result<http::Response<WebBody>, CallError> {
        let (method, url) = (request.method().as_str(), request.uri().to_string());
        // A stub without a query answers whatever the query.
        let same_url =
            |stub: &Url| stub.as_str() == url || url.split_once('?').is_some_and(|(path, _)| stub.as_str() == path);
        let stub = self.http.iter().find(|(stub, wanted, _)| {
            same_url(stub) && wanted.as_ref().is_none_or(|it| it.eq_ignore_ascii_case(method))
        });
        let (.., response) = stub.ok_or_else(|| {
            self.unanswered.fetch_add(1, Relaxed);
            CallError::unavailable(format!("{method} {url} has no stub, and no outside call is made here"))
        })?;
        Ok(response.clone().map(|body| Full::new(body).map_err(|never| match never {}).boxed_unsync()))
    }
}
