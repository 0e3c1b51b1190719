//! The WIT as Rust types, and how they map to the host's own.

use sandpost_core::{
    event::Event,
    grants::{CallError, CallErrorKind},
    header::Header,
    outcome::{Destination, Failure, Kind, Message, Outcome, Retry},
};
use wasmtime::{
    Engine,
    component::{ComponentType, HasSelf, Linker, Lower},
};

pub use self::{
    exports::sandpost::plugin::interceptor,
    sandpost::plugin::{errors, http, log, request, state, types},
};
use super::{guest::Guest, imports};

wasmtime::component::bindgen!({
    path: "wit",
    inline: "
        package sandpost:host;
        world any-plugin {
            include sandpost:plugin/capabilities@0.1.0;
            export sandpost:plugin/handler@0.1.0;
            export sandpost:plugin/interceptor@0.1.0;
        }
    ",
    world: "sandpost:host/any-plugin",
    imports: { default: async },
    exports: { default: async },
});

/// All of WASI 0.2 is linked, because toolchains import it whether it is used or not. The context grants nothing.
pub fn linker(engine: &Engine) -> wasmtime::Result<Linker<Guest>> {
    let mut linker = imports::log_and_config(engine)?.into_linker();
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
    types::add_to_linker::<_, HasSelf<_>>(&mut linker, Guest::importing)?;
    errors::add_to_linker::<_, HasSelf<_>>(&mut linker, Guest::importing)?;
    state::add_to_linker::<_, HasSelf<_>>(&mut linker, Guest::importing)?;
    request::add_to_linker::<_, HasSelf<_>>(&mut linker, Guest::importing)?;
    http::add_to_linker::<_, HasSelf<_>>(&mut linker, Guest::importing)?;
    Ok(linker)
}

/// An event that borrows its contents, so that they are copied once, straight into the guest.
#[derive(ComponentType, Lower)]
#[component(record)]
pub struct LentEvent<'a> {
    id: &'a str,
    subject: &'a str,
    headers: Vec<LentHeader<'a>>,
    payload: &'a [u8],
    #[component(name = "timestamp-ms")]
    timestamp_ms: u64,
    sequence: Option<u64>,
    attempt: u32,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct LentHeader<'a> {
    name: &'a str,
    value: &'a str,
}

/// The parameters and results of the exported functions.
pub type Entering<'a> = (LentEvent<'a>,);
pub type Leaving<'a> = (LentEvent<'a>, interceptor::Outcome);
pub type Handled = (Result<Vec<types::Message>, types::Failure>,);
pub type Entered = (interceptor::Verdict,);
pub type Left = (interceptor::Outcome,);

pub fn take_headers(headers: Vec<types::Header>) -> Vec<Header> {
    headers.into_iter().map(|types::Header { name, value }| Header::new(name, value)).collect()
}

pub fn give_headers(headers: Vec<Header>) -> Vec<types::Header> {
    headers.into_iter().map(|Header { name, value }| types::Header { name: name.into(), value }).collect()
}

pub fn lend_event(event: &Event, attempt: u32) -> LentEvent<'_> {
    let Event { ref id, ref subject, ref headers, ref payload, timestamp_ms, sequence } = *event;
    let headers = headers.iter().map(|Header { name, value }| LentHeader { name, value }).collect();
    LentEvent { id, subject, headers, payload, timestamp_ms, sequence, attempt }
}

/// The event that an interceptor passed on, which keeps the id of the one that it was given.
pub fn take_event(event: types::Event, given: &Event) -> Event {
    let types::Event { subject, headers, payload, timestamp_ms, sequence, .. } = event;
    Event {
        id: given.id.clone(),
        subject,
        headers: take_headers(headers),
        payload: payload.into(),
        timestamp_ms,
        sequence,
    }
}

pub fn give_outcome(outcome: Outcome) -> interceptor::Outcome {
    match outcome {
        Ok(messages) => interceptor::Outcome::Done(messages.into_iter().map(give_message).collect()),
        Err(failure) => interceptor::Outcome::Failed(give_failure(*failure)),
    }
}

fn give_message(Message { to, headers, payload, delay_ms }: Message) -> types::Message {
    let to = match to {
        Destination::Subject(subject) => types::Destination::Subject(subject),
        Destination::Reply => types::Destination::Reply,
    };
    types::Message { to, headers: give_headers(headers), payload, delay_ms }
}

pub fn take_message(types::Message { to, headers, payload, delay_ms }: types::Message) -> Message {
    let to = match to {
        types::Destination::Subject(subject) => Destination::Subject(subject),
        types::Destination::Reply => Destination::Reply,
    };
    Message { to, headers: take_headers(headers), payload, delay_ms }
}

fn give_failure(failure: Failure) -> types::Failure {
    let retry = match failure.retry {
        Retry::Backoff => types::Retry::Backoff,
        Retry::AfterMs(wait_ms) => types::Retry::AfterMs(wait_ms),
        Retry::Never => types::Retry::Never,
    };
    types::Failure { reason: failure.reason, retry }
}

pub fn take_failure(types::Failure { reason, retry }: types::Failure) -> Box<Failure> {
    let mut failure = Failure::new(Kind::Failed, reason);
    failure.retry = match retry {
        types::Retry::Backoff => Retry::Backoff,
        types::Retry::AfterMs(wait_ms) => Retry::AfterMs(wait_ms),
        types::Retry::Never => Retry::Never,
    };
    failure
}

pub fn take_outcome(outcome: interceptor::Outcome) -> Outcome {
    match outcome {
        interceptor::Outcome::Done(messages) => Ok(messages.into_iter().map(take_message).collect()),
        interceptor::Outcome::Failed(failure) => Err(take_failure(failure)),
    }
}

impl From<CallError> for errors::CallError {
    fn from(CallError { kind, message }: CallError) -> Self {
        let kind = match kind {
            CallErrorKind::Denied => errors::ErrorKind::Denied,
            CallErrorKind::Invalid => errors::ErrorKind::Invalid,
            CallErrorKind::Unavailable => errors::ErrorKind::Unavailable,
            CallErrorKind::Timeout => errors::ErrorKind::Timeout,
        };
        Self { kind, message }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_function_that_a_plugin_may_import_is_linked() {
        let mut wit = wit_parser::Resolve::new();
        let (package, _) = wit.push_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/wit")).unwrap();
        let world = wit.select_world(&[package], Some("capabilities")).unwrap();
        let mut linker = linker(&Engine::default()).unwrap();
        for (key, item) in &wit.worlds[world].imports {
            let wit_parser::WorldItem::Interface { id, .. } = item else { panic!("{key:?} is not an interface") };
            let interface = wit.name_world_key(key);
            for function in wit.interfaces[*id].functions.keys() {
                // A linker cannot list its names, but it refuses one that it has already.
                let defined_again = linker.instance(&interface).unwrap().func_wrap(function, |_, (): ()| Ok(()));
                assert!(defined_again.is_err(), "`{function}` of `{interface}` is not linked");
            }
        }
    }
}
