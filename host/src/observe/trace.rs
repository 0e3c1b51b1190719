//! The W3C trace context that a step's outputs and outgoing calls carry.

use sandpost_core::{event::Event, header::Header};

/// The event's own context, passed on as it came.
pub fn inherited(event: &Event) -> Vec<Header> {
    let context = event.headers.iter().filter(|header| header.is_trace_context() && header.check().is_ok());
    context.map(|header| Header::new(header.name.to_ascii_lowercase(), &header.value)).collect()
}
