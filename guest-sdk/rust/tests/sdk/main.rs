//! The SDK as a plugin's author meets it in native tests.

mod capabilities;
mod failures;
mod handlers;
