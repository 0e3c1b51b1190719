//! Write Sandpost event handlers and interceptors in Rust.
//!
//! ```
//! use sandpost_sdk::{Message, handler};
//!
//! #[handler]
//! fn hello(name: &str) -> Message {
//!     Message::new("greetings", format!("Hello, {name}!"))
//! }
//! ```
//!
//! Start at [`handler`] or [`Interceptor`]. A plugin reaches the outside through [`config`], [`log`], [`state`],
//! [`request`], [`http`], [`clock`] and [`random`]. Built natively, those talk to the fakes in `testing`.

pub mod clock;
pub mod config;
pub mod http;
pub mod log;
pub mod random;
pub mod request;
pub mod state;
#[cfg(not(target_family = "wasm"))]
pub mod testing;

// Not under WASI, where libc shares the job of freeing what the host hands over, and knows only its own allocator.
#[cfg(any(
    test,
    all(feature = "allocator", target_arch = "wasm32", target_os = "unknown", not(target_feature = "atomics"))
))]
mod allocator;
mod bindings;
mod event;
#[cfg(target_family = "wasm")]
mod export;
mod failure;
mod header;
mod input;
mod interceptor;
mod json;
mod message;
mod outcome;

#[cfg(target_family = "wasm")]
use bindings::host;
#[cfg(not(target_family = "wasm"))]
use testing::host;

pub use bindings::api::errors::{CallError, ErrorKind};
pub use bindings::api::types::{Destination, Event, Header, Message};
pub use failure::{Failure, OrReject, Result, Retry};
pub use interceptor::{Interceptor, Verdict};
pub use outcome::{IntoOutcome, Outcome};
pub use sandpost_sdk_macros::interceptor;
pub use serde_json::{self, json};

/// Each parameter is made from the event, by its type:
///
/// | parameter | gets |
/// |---|---|
/// | `&[u8]` | the payload |
/// | `&str` | the payload as text |
/// | `&Event` or [`Event`] | the whole event |
/// | any type with `Deserialize`, borrowing or not | the payload as JSON |
///
/// A payload that does not fit is rejected before the function runs. The function returns any [`IntoOutcome`].
///
/// Beside a function `NAME` it defines `run_NAME(Event) -> Outcome`, for tests that start from a raw event.
///
pub use sandpost_sdk_macros::handler;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Guide;

/// What the macros expand to. Not a public interface.
#[doc(hidden)]
pub mod __private {
    #[cfg(target_family = "wasm")]
    pub use crate::export::*;
    pub use crate::input::{Input, View};
}

/// A native build exports nothing.
#[cfg(not(target_family = "wasm"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __export_handler {
    ($run:ident) => {};
}

/// A native build exports nothing, but still counts as a use of the type.
#[cfg(not(target_family = "wasm"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __export_interceptor {
    ($ty:ty) => {
        const _: fn($crate::Event) -> $crate::Result<$crate::Verdict> = <$ty as $crate::Interceptor>::enter;
    };
}
