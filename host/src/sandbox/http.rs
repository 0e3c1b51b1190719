//! Outgoing HTTP. Our buffered import and `wasi:http` both go through [`send`], and so through one check.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, header::CONTENT_LENGTH};
use http_body::Body;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use sandpost_core::{
    baggage,
    grants::{CallError, CallErrorKind},
    header::{BAGGAGE, Header},
};
use tokio::sync::{Semaphore, SemaphorePermit};
use wasmtime_wasi_http::{DEFAULT_FORBIDDEN_HEADERS, Error, RequestOptions, WasiBody, WasiHttpHooks};

use super::{
    Call,
    bindings::{self, errors, http as wit},
    guest::Guest,
    plugin::Profile,
    quota::Permit,
};
use crate::{capabilities::WebBody, observe::panics};

const MAX_BODY_BYTES: usize = 8 << 20;
const MAX_HEADERS: usize = 256;
/// Each `wasi:http` request is buffered in the host, so an instance may have only so many under way.
const MAX_UNDER_WAY: usize = 16;
/// How many bodies above [`LARGE_BODY_BYTES`] the host buffers for one plugin at once. Others wait.
pub const MOST_LARGE_BODIES: usize = 16;
const LARGE_BODY_BYTES: usize = 16 << 10;

/// Reads a whole body. A large one comes with a permit of `large_bodies`, to be held for as long as its bytes are.
async fn buffer<E>(
    mut body: impl Body<Data = Bytes, Error = E> + Unpin,
    profile: &Profile,
) -> Result<(Vec<u8>, Option<SemaphorePermit<'_>>), E> {
    let mut bytes = Vec::new();
    let mut permit = None;
    while let Some(frame) = body.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        if permit.is_none() && bytes.len() + data.len() > LARGE_BODY_BYTES {
            permit = profile.large_bodies.acquire().await.ok();
        }
        bytes.extend_from_slice(&data);
    }
    Ok((bytes, permit))
}

/// One of the plugin's connections, and how long its call may still take.
struct Connection {
    permit: Permit,
    timeout: Duration,
}

impl Connection {
    async fn wait_for(profile: &Profile, timeout: Duration) -> Result<Self, CallError> {
        let began = Instant::now();
        let permit = tokio::time::timeout(timeout, profile.connections.acquire(1))
            .await
            .map_err(|_| CallError::timeout("the HTTP call timed out while it waited for a free connection"))?;
        Ok(Self { permit, timeout: timeout.saturating_sub(began.elapsed()) })
    }
}

async fn send(
    profile: &Profile,
    call: &Call,
    url: &str,
    mut request: Request<Bytes>,
    Connection { permit, timeout }: Connection,
) -> Result<Response<WebBody>, CallError> {
    *request.uri_mut() = profile.spec.grants.check_http(url)?.as_str().parse().map_err(CallError::invalid)?;
    if request.body().len() > MAX_BODY_BYTES {
        return Err(too_large());
    }
    if request.method() == http::Method::CONNECT {
        return Err(CallError::invalid("CONNECT would reach past the granted origin"));
    }
    // The HTTP client sets these headers. A `Host` of the guest's choosing could reach another site behind the same
    // address.
    for name in DEFAULT_FORBIDDEN_HEADERS.iter().chain([&CONTENT_LENGTH]) {
        request.headers_mut().remove(name);
    }
    add_trace_context(request.headers_mut(), &call.trace)?;
    let response = call.context.capabilities.web.send(request, timeout).await?;
    // The connection is in use until the body has been read or dropped.
    let permit = (!response.body().is_end_stream()).then_some(permit);
    let release = async move {
        drop(permit);
        None
    };
    Ok(response
        .map(|body| Limited::new(body, MAX_BODY_BYTES).map_err(body_error).with_trailers(release).boxed_unsync()))
}

fn add_trace_context(headers: &mut HeaderMap, trace: &[Header]) -> Result<(), CallError> {
    for inherited in trace {
        let mut header = inherited.clone();
        if header.is_baggage() {
            let own = headers.get_all(BAGGAGE).iter().filter_map(|list| str::from_utf8(list.as_bytes()).ok());
            header.value = baggage::merge(own, &inherited.value);
        }
        if let Ok((name, value)) = parse_header(&header) {
            headers.try_insert(name, value).map_err(CallError::invalid)?;
        }
    }
    Ok(())
}

fn parse_header(Header { name, value }: &Header) -> Result<(HeaderName, HeaderValue), CallError> {
    let invalid = || CallError::invalid(format!("HTTP header {} is not valid", sandpost_core::text::quoted(name)));
    Ok((name.parse().map_err(|_| invalid())?, HeaderValue::from_bytes(value.as_bytes()).map_err(|_| invalid())?))
}

fn too_large() -> CallError {
    CallError::invalid(format!("an HTTP body is larger than the limit of {} MiB", MAX_BODY_BYTES >> 20))
}

fn body_error(error: Box<dyn std::error::Error + Send + Sync>) -> CallError {
    match error.downcast::<CallError>() {
        Ok(error) => *error,
        Err(error) if error.is::<LengthLimitError>() => too_large(),
        Err(error) => CallError::unavailable(error),
    }
}

impl wit::Host for Guest {
    async fn send(&mut self, request: wit::Request) -> Result<wit::Response, errors::CallError> {
        let wit::Request { method, url, headers, body, timeout_ms } = request;
        if headers.len() > MAX_HEADERS {
            return Err(CallError::invalid(format!("an HTTP request may have at most {MAX_HEADERS} headers")).into());
        }
        let mut request = Request::new(Bytes::from(body));
        *request.method_mut() = method.parse().map_err(CallError::invalid)?;
        *request.headers_mut() = bindings::take_headers(headers).iter().map(parse_header).collect::<Result<_, _>>()?;
        let profile = self.profile.clone();
        let call = self.call().clone();
        let connection = Connection::wait_for(&profile, self.wait(timeout_ms)).await?;
        let (head, body) = send(&profile, &call, &url, request, connection).await?.into_parts();
        let headers = head
            .headers
            .iter()
            .map(|(name, value)| Header::new(name.as_str(), String::from_utf8_lossy(value.as_bytes())));
        let headers = bindings::give_headers(headers.collect());
        Ok(wit::Response { status: head.status.as_u16(), headers, body: buffer(body, &profile).await?.0 })
    }
}

/// Where `wasi:http` hands over its requests.
pub struct Outgoing {
    pub call: Option<Arc<Call>>,
    profile: Arc<Profile>,
    under_way: Option<Arc<Semaphore>>,
}

impl Outgoing {
    pub fn new(profile: Arc<Profile>) -> Self {
        Self { call: None, profile, under_way: None }
    }
}

type Sent = Box<dyn Future<Output = Result<(), Error>> + Send>;

impl WasiHttpHooks for Outgoing {
    /// The host keeps two chunks of each body that is not yet being sent. By default they are 1 MiB each.
    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        LARGE_BODY_BYTES
    }

    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Sent,
    ) -> Box<dyn Future<Output = Result<(Response<WasiBody>, Sent), Error>> + Send> {
        let profile = self.profile.clone();
        let call = self.call.clone();
        let under_way = self.under_way.get_or_insert_with(|| Arc::new(Semaphore::new(MAX_UNDER_WAY))).clone();
        let timeout =
            options.and_then(|options| options.first_byte_timeout).unwrap_or(Duration::MAX).min(profile.spec.timeout);
        let exchange = async move {
            let call = call.ok_or(Error::HttpRequestDenied)?;
            let url = request.uri().to_string();
            // `send` checks again, but a request that is not granted must not be buffered first.
            profile.spec.grants.check_http(&url).map_err(to_wasi)?;
            let _permit = under_way.acquire().await;
            // A connection first and then a large body, as in the buffered import: the other order could deadlock.
            let connection = Connection::wait_for(&profile, timeout).await.map_err(to_wasi)?;
            let (head, body) = request.into_parts();
            let (body, _large) = buffer(Limited::new(body, MAX_BODY_BYTES), &profile)
                .await
                .map_err(|error| to_wasi(body_error(error)))?;
            let response = send(&profile, &call, &url, Request::from_parts(head, body.into()), connection)
                .await
                .map_err(to_wasi)?;
            Ok((response.map(|body| body.map_err(to_wasi).boxed_unsync()), Box::new(async { Ok(()) }) as Sent))
        };
        // The exchange runs as a task of its own, so the guest's call would not catch a panic in it.
        let profile = self.profile.clone();
        Box::new(async move {
            let contained = panics::contain_polls(pin!(exchange)).await;
            contained.unwrap_or_else(|panic| Err(Error::InternalError(Some(profile.report_crash(&panic)))))
        })
    }
}

/// Only `internal-error` can carry words, and a refusal has to name the line that would grant the call.
fn to_wasi(error: CallError) -> Error {
    match error.kind {
        CallErrorKind::Timeout => Error::HttpResponseTimeout,
        _ => Error::InternalError(Some(error.message)),
    }
}
