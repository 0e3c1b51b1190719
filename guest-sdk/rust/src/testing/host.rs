//! The host's functions, answered by the fake. `bindings::host` has the same shape.

use std::time::SystemTime;

use super::{FAKE, Service, error};
use crate::{CallError, ErrorKind};

pub mod state {
    pub use crate::testing::state::{compare_and_set, delete, get, increment, list_keys, set};
}

pub fn now() -> SystemTime {
    FAKE.with_borrow(|fake| fake.time).unwrap_or_else(SystemTime::now)
}

pub mod config {
    pub fn get() -> String {
        super::FAKE.with_borrow(|fake| fake.config.clone()).unwrap_or_else(|| "{}".into())
    }
}

pub mod log {
    pub fn log(level: crate::log::Level, message: &str) {
        // The test runner shows this when a test fails.
        eprintln!("{level:?}: {message}");
        super::FAKE.with_borrow_mut(|fake| fake.logs.push((level, message.into())));
    }
}

pub mod request {
    use crate::request::{Request, Response};
    use crate::{CallError, Header};

    pub fn send(
        subject: &str,
        headers: &[Header],
        payload: &[u8],
        timeout_ms: Option<u64>,
    ) -> Result<Response, CallError> {
        let request = Request { headers: headers.into(), timeout_ms, ..Request::new(subject, payload) };
        super::ask(super::FAKE.with_borrow(|fake| fake.request.clone()), &request, "on_request")
    }
}

pub mod http {
    use crate::CallError;
    use crate::http::{Request, Response};

    pub fn send(request: &Request) -> Result<Response, CallError> {
        super::ask(super::FAKE.with_borrow(|fake| fake.http.clone()), request, "on_http")
    }
}

/// Takes the service out of the fake first, so that it may itself log or use state.
fn ask<Q, A>(service: Option<Service<Q, A>>, request: &Q, setter: &str) -> Result<A, CallError> {
    match service {
        Some(service) => service.borrow_mut()(request),
        None => Err(error(ErrorKind::Unavailable, format!("nobody answers in this test; call `testing::{setter}`"))),
    }
}
