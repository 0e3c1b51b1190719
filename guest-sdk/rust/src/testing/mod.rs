//! A fake host, so that plugins are tested with plain `cargo test`.
//!
//! Each thread, and so each test, has its own. It starts with an empty config, empty buckets that may all be written,
//! and no service or server that answers. Seed and inspect state through [`Bucket`](crate::state::Bucket) itself.

pub(crate) mod host;
mod state;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::SystemTime;

use serde::Serialize;

use crate::log::Level;
use crate::{CallError, ErrorKind, http, request};

type Service<Request, Response> = Rc<RefCell<dyn FnMut(&Request) -> Result<Response, CallError>>>;

#[derive(Default)]
struct Fake {
    config: Option<String>,
    logs: Vec<(Level, String)>,
    time: Option<SystemTime>,
    store: state::Store,
    request: Option<Service<request::Request, request::Response>>,
    http: Option<Service<http::Request, http::Response>>,
}

thread_local! {
    static FAKE: RefCell<Fake> = RefCell::default();
}

/// Sets the plugin's `config` table, as in `set_config(json!({ "key": "k" }))`.
///
/// # Panics
///
/// If `config` cannot be written as JSON.
pub fn set_config(config: impl Serialize) {
    let config = serde_json::to_string(&config).expect("the config should be JSON");
    FAKE.with_borrow_mut(|fake| fake.config = Some(config));
    crate::config::forget();
}

/// Stops the clock at `time`.
pub fn set_time(time: SystemTime) {
    FAKE.with_borrow_mut(|fake| fake.time = Some(time));
}

/// All that was logged so far.
pub fn logs() -> Vec<(Level, String)> {
    FAKE.with_borrow(|fake| fake.logs.clone())
}

/// Answers every NATS request with `service`.
pub fn on_request(service: impl FnMut(&request::Request) -> Result<request::Response, CallError> + 'static) {
    FAKE.with_borrow_mut(|fake| fake.request = Some(Rc::new(RefCell::new(service))));
}

/// Answers every HTTP request with `server`.
pub fn on_http(server: impl FnMut(&http::Request) -> Result<http::Response, CallError> + 'static) {
    FAKE.with_borrow_mut(|fake| fake.http = Some(Rc::new(RefCell::new(server))));
}

/// Lets `calls` more calls to state through, then fails one as `Unavailable`, to show what a retry would find.
pub fn fail_state_after(calls: usize) {
    FAKE.with_borrow_mut(|fake| fake.store.calls_before_outage = Some(calls));
}

/// Starts again with a new fake host.
pub fn reset() {
    FAKE.take();
    crate::config::forget();
}

/// An error for a fake service or server to give.
pub fn error(kind: ErrorKind, message: impl Into<String>) -> CallError {
    CallError { kind, message: message.into() }
}
