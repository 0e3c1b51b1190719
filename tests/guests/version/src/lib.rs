//! Echoes the payload with a `Version` header: as a reply on a core route, else to `out.version`.
//!
//! Tests overwrite the digits in the compiled module, which makes any number of versions of one size.

use std::hint::black_box;

use sandpost_sdk::{Event, Message, handler};

#[handler]
fn version(event: Event) -> Message {
    let message = match event.sequence {
        None => Message::reply(event.payload),
        Some(_) => Message::new("out.version", event.payload),
    };
    message.with_header("Version", black_box("version-0000"))
}
