//! What the `script` handler and the `wrap` interceptor share: how they are told what to do, and how they report.
//!
//! A plugin's name is its `config.name`. Its cue is a verb and arguments, from the event's `Cue-NAME` header or else
//! from `config.cue`.

use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering};

use sandpost_sdk::request::Request;
use sandpost_sdk::{Event, Failure, Message, Outcome, Result, config, json, log};
use serde::Deserialize;

static REPORTS: AtomicU32 = AtomicU32::new(0);

#[derive(Deserialize)]
struct Config {
    name: String,
    #[serde(default)]
    cue: String,
}

pub struct Cue {
    pub name: &'static str,
    pub verb: String,
    pub arguments: Vec<String>,
}

impl Cue {
    pub fn of(event: &Event) -> Result<Self> {
        let Config { name, cue } = config::get()?;
        let mut words = event.header(&format!("Cue-{name}")).unwrap_or(cue).split(' ').map(String::from);
        Ok(Self { name, verb: words.next().unwrap_or_default(), arguments: words.collect() })
    }

    /// Logs the call. Outputs cannot count calls: a failure has none, and a stream drops repeats.
    pub fn announce(&self) {
        log::info!("<called {}>", self.name);
    }

    /// A message to `out.NAME` that describes the event as this plugin saw it.
    pub fn report(&self, event: &Event) -> Message {
        self.report_to(&format!("out.{}", self.name), event)
    }

    pub fn report_to(&self, subject: &str, event: &Event) -> Message {
        let report = json!({
            "by": self.name,
            "id": event.id,
            "subject": event.subject,
            "headers": event.headers.iter().map(|header| [&header.name, &header.value]).collect::<Vec<_>>(),
            "text": String::from_utf8_lossy(&event.payload),
            "timestamp_ms": event.timestamp_ms,
            "sequence": event.sequence,
            "attempt": event.attempt,
            "instance_reports": REPORTS.fetch_add(1, Ordering::Relaxed) + 1,
        });
        Message::new(subject, report.to_string())
    }

    /// Acts on the verbs that both roles know, and reports if it survives them.
    pub fn perform(&self, event: &Event) -> Outcome {
        let name = self.name;
        match (self.verb.as_str(), self.arguments.as_slice()) {
            ("fail", []) => return Err(Failure::retry(format!("{name} is down"))),
            ("fail", [times]) if event.attempt <= times.parse()? => return Err(Failure::retry("not yet")),
            ("reject", _) => return Err(Failure::reject(format!("{name} says no"))),
            ("panic", _) => panic!("{name} lost its nerve"),
            ("spin", _) => spin(),
            ("allocate", _) => allocate(),
            ("recurse", _) => _ = recurse(0),
            ("ask", [subject]) => {
                let answer = Request::new(subject, name).with_timeout(std::time::Duration::from_secs(90)).send()?;
                return Ok(vec![self.report(&Event { payload: answer.payload, ..event.clone() })]);
            }
            _ => {}
        }
        Ok(vec![self.report(event)])
    }
}

fn spin() -> ! {
    loop {
        black_box(());
    }
}

fn allocate() -> ! {
    loop {
        black_box(Vec::<u8>::with_capacity(1 << 20).leak());
    }
}

fn recurse(depth: u64) -> u64 {
    black_box(recurse as fn(u64) -> u64)(depth + 1) + 1
}
