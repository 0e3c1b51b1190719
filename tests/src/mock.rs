//! An HTTP server on loopback for plugins to call. It notes every call, and the path says how it answers.
//!
//! | path | answer |
//! |---|---|
//! | `/hold/…` | an echo, once the test has called [`Mock::release`] |
//! | `/wait/MS` | an echo, after that many milliseconds |
//! | `/status/CODE` | an echo with that status |
//! | `/bytes/COUNT` | a body of that size |
//! | `/endless` | a body that never ends |
//! | `/stall` | a head, and then nothing |
//! | `/redirect/PORT` | 302, to that port on loopback |
//! | any other | an echo: the request's body, and the header `X-Mock: yes` |

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, DefaultBodyLimit, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use tokio::net::TcpSocket;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::in_time;

/// Room for a host that opens all of its connections at once.
const BACKLOG: u32 = 4096;

/// Stops listening on drop.
pub struct Mock {
    address: SocketAddr,
    shared: Shared,
    _server: JoinSet<()>,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    /// With its query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Calls with the same peer shared a connection.
    pub peer: SocketAddr,
}

#[derive(Clone, Default)]
struct Shared {
    calls: watch::Sender<Vec<Call>>,
    released: watch::Sender<bool>,
}

impl Mock {
    pub async fn start() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_nodelay(true).unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let (address, listener) = (socket.local_addr().unwrap(), socket.listen(BACKLOG).unwrap());
        let (shared, mut server) = (Shared::default(), JoinSet::new());
        let router = Router::new().fallback(answer).layer(DefaultBodyLimit::disable()).with_state(shared.clone());
        let service = router.into_make_service_with_connect_info::<SocketAddr>();
        server.spawn(async { axum::serve(listener, service).await.unwrap() });
        Self { address, shared, _server: server }
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// What `allow.http` takes.
    pub fn origin(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn url(&self, path: &str) -> String {
        self.origin() + path
    }

    /// The calls so far, answered or not, in the order that they came.
    pub fn calls(&self) -> Vec<Call> {
        self.shared.calls.borrow().clone()
    }

    /// Returns the calls so far and forgets them, for a test that makes too many to keep.
    pub fn take_calls(&self) -> Vec<Call> {
        self.shared.calls.send_replace(Vec::new())
    }

    /// Waits for at least `count` calls, and returns all so far.
    pub async fn wait_for_calls(&self, count: usize) -> Vec<Call> {
        let mut calls = self.shared.calls.subscribe();
        let enough = calls.wait_for(|calls| calls.len() >= count);
        in_time(&format!("{count} calls to the mock"), enough).await.unwrap().clone()
    }

    /// Answers the calls to `/hold`, present and future.
    pub fn release(&self) {
        self.shared.released.send_replace(true);
    }
}

async fn answer(shared: State<Shared>, peer: ConnectInfo<SocketAddr>, request: Parts, body: Bytes) -> Response {
    let (method, path) = (request.method.to_string(), request.uri.to_string());
    let call = Call { method, path, headers: request.headers, body: body.clone(), peer: peer.0 };
    shared.calls.send_modify(|calls| calls.push(call));
    let echo = ([("X-Mock", "yes")], body);
    match request.uri.path().split('/').collect::<Vec<_>>()[1..] {
        ["hold", ..] => drop(shared.released.subscribe().wait_for(|&released| released).await),
        ["wait", millis] => tokio::time::sleep(Duration::from_millis(millis.parse().unwrap())).await,
        ["status", code] => return (code.parse::<StatusCode>().unwrap(), echo).into_response(),
        ["bytes", count] => return vec![b'x'; count.parse().unwrap()].into_response(),
        ["endless"] => return streamed(stream::repeat(Ok(Bytes::from(vec![b'x'; 1 << 16])))),
        ["stall"] => return streamed(stream::pending()),
        ["redirect", port] => {
            return (StatusCode::FOUND, [("Location", format!("http://127.0.0.1:{port}/"))]).into_response();
        }
        _ => {}
    }
    echo.into_response()
}

fn streamed(chunks: impl stream::Stream<Item = Result<Bytes, Infallible>> + Send + 'static) -> Response {
    Body::from_stream(chunks).into_response()
}
