//! Canned answers to a plugin's outgoing calls. Nothing here reaches the network.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use sandpost_core::{event::Post, grants::CallError, text::quoted};
use url::Url;

use super::case::{HttpStub, Written};
use crate::outside::{Requests, Web, WebBody};

#[derive(Default)]
pub struct Stubs {
    http: Vec<(Url, Option<String>, http::Response<Bytes>)>,
    replies: Vec<Post>,
    /// How many calls had no stub.
    pub unanswered: AtomicUsize,
}

impl Stubs {
    pub fn new(http: &[HttpStub], replies: &[Written]) -> Result<Self, String> {
        let prepare = |stub: &HttpStub| {
            let (content, mut response) =
                (stub.content()?, http::Response::builder().status(stub.status.unwrap_or(200)));
            for header in content.headers {
                response = response.header(header.name, header.value);
            }
            let url = stub.url.parse().map_err(|error| format!("{}: {error}", quoted(&stub.url)))?;
            Ok((url, stub.method.clone(), response.body(content.payload).map_err(|error| error.to_string())?))
        };
        let http = http.iter().map(prepare).collect::<Result<_, String>>()?;
        Ok(Self {
            http,
            replies: replies.iter().map(Written::to_post).collect::<Result<_, _>>()?,
            unanswered: 0.into(),
        })
    }

    fn refuse(&self, call: std::fmt::Arguments<'_>) -> CallError {
        self.unanswered.fetch_add(1, Relaxed);
        CallError::unavailable(format!("{call} has no stub, and no outside call is made here"))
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
        let (.., response) = stub.ok_or_else(|| self.refuse(format_args!("{method} {url}")))?;
        Ok(response.clone().map(|body| Full::new(body).map_err(|never| match never {}).boxed_unsync()))
    }
}

/// Answers from the stubs, and otherwise from `fallback` if there is one.
pub struct StubbedRequests {
    pub stubs: Arc<Stubs>,
    pub fallback: Option<Arc<dyn Requests>>,
}

#[async_trait]
impl Requests for StubbedRequests {
    async fn send(&self, request: Post, timeout: Duration) -> Result<Post, CallError> {
        match (self.stubs.replies.iter().find(|reply| reply.subject == request.subject), &self.fallback) {
            (Some(reply), _) => Ok(reply.clone()),
            (None, Some(fallback)) => fallback.send(request, timeout).await,
            (None, None) => Err(self.stubs.refuse(format_args!("the request to {}", quoted(&request.subject)))),
        }
    }
}
