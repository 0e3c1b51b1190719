//! A handler that does as it is cued. With no cue it reports the event to `out.NAME`.

use std::time::Duration;

use cue::Cue;
use sandpost_sdk::{Event, Message, Outcome, handler};

#[handler]
fn script(event: Event) -> Outcome {
    let cue = Cue::of(&event)?;
    cue.announce();
    Ok(match (cue.verb.as_str(), cue.arguments.as_slice()) {
        ("nothing", _) => vec![],
        ("echo", _) => vec![Message { headers: event.headers, ..Message::new("out.echo", event.payload) }],
        ("reply", _) => vec![Message::reply(cue.report(&event).payload)],
        ("post", subjects) => subjects.iter().map(|subject| cue.report_to(subject, &event)).collect(),
        ("delay", [seconds]) => vec![cue.report(&event).with_delay(Duration::from_secs(seconds.parse()?))],
        _ => cue.perform(&event)?,
    })
}
