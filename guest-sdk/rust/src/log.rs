//! The host's log, which adds the plugin, the route and the event's id.
//!
//! Use these rather than `println!`, which goes nowhere on `wasm32-unknown-unknown`.

pub use crate::bindings::api::log::Level;
#[doc(inline)]
pub use crate::{__debug as debug, __error as error, __info as info, __warn as warn};

/// Logs one message. A long one is cut, and a flood is thinned out.
pub fn write(level: Level, message: &str) {
    crate::host::log::log(level, message);
}

/// Logs at debug level, with the arguments of `format!`.
#[doc(hidden)]
#[macro_export]
macro_rules! __debug {
    ($($format:tt)+) => { $crate::log::write($crate::log::Level::Debug, &::std::format!($($format)+)) };
}

/// Logs at info level, with the arguments of `format!`.
#[doc(hidden)]
#[macro_export]
macro_rules! __info {
    ($($format:tt)+) => { $crate::log::write($crate::log::Level::Info, &::std::format!($($format)+)) };
}

/// Logs a warning, with the arguments of `format!`.
#[doc(hidden)]
#[macro_export]
macro_rules! __warn {
    ($($format:tt)+) => { $crate::log::write($crate::log::Level::Warn, &::std::format!($($format)+)) };
}

/// Logs an error, with the arguments of `format!`.
#[doc(hidden)]
#[macro_export]
macro_rules! __error {
    ($($format:tt)+) => { $crate::log::write($crate::log::Level::Error, &::std::format!($($format)+)) };
}
