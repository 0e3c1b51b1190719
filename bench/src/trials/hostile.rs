//! How long requests are held up while another route matches hostile events.

use std::cell::Cell;
use std::time::{Duration, Instant};

use sandpost_tests::{RawClient, until};

use crate::figures::{Metric, Sample, millis};
use crate::generator::Generator;
use crate::input::Input;
use crate::stage::{Runner, Stage};

/// More than a route has threads for.
const EVENTS: usize = 3;
const WARM_UP_REQUESTS: usize = 100;
const ANSWERS: &str = "_INBOX.hostile";

/// What is sent to the route `hostile`.
#[derive(Clone, Copy)]
pub enum Hostile {
    Payload {
        payload: fn(usize) -> String,
        bytes: usize,
        is_unreadable: bool,
    },
    /// As many headers as fit. Only a core route can be sent so many.
    Headers {
        bytes: usize,
    },
}

impl Hostile {
    /// Written out beforehand, since the thread that sends it is the one that times the requests.
    fn frame(self) -> String {
        match self {
            Self::Payload { payload, bytes, .. } => {
                let payload = payload(bytes);
                format!("PUB hostile {}\r\n{payload}\r\n", payload.len())
            }
            Self::Headers { bytes } => {
                let lines: String = (0..bytes / 9).map(|n| format!("{n:05x}:a\r\n")).collect();
                let block = format!("NATS/1.0\r\n{lines}\r\n");
                format!("HPUB hostile {ANSWERS} {0} {0}\r\n{block}\r\n", block.len())
            }
        }
    }
}

pub async fn requests_beside(runner: &Runner, input: &Input, hostile: Hostile) -> Sample {
    let mut stage = Stage::new(runner, input).await;
    stage.start().await;
    let frame = hostile.frame();
    let mut generator = Generator::requester(&stage.server, input).await;
    generator.run_events(WARM_UP_REQUESTS).await;
    let is_over = Cell::new(false);
    let started = Instant::now();
    let send = async {
        send_and_await(&stage, hostile, &frame).await;
        is_over.set(true);
    };
    let ask = async {
        let mut longest = Duration::ZERO;
        while !is_over.get() {
            let sent = Instant::now();
            generator.run_events(1).await;
            longest = longest.max(sent.elapsed());
        }
        longest
    };
    let (longest, ()) = tokio::join!(biased; ask, send);
    [(Metric::LongestMillis, millis(longest)), (Metric::Millis, millis(started.elapsed()))].into()
}

async fn send_and_await(stage: &Stage<'_>, hostile: Hostile, frame: &str) {
    let mut answers = stage.bus.subscribe(ANSWERS).await;
    let mut client = RawClient::connect(&stage.server).await;
    for _ in 0..EVENTS {
        client.send(frame.as_bytes()).await;
    }
    match hostile {
        Hostile::Headers { .. } => drop(answers.take(EVENTS).await),
        Hostile::Payload { is_unreadable, .. } => {
            let events = stage.bus.jetstream.get_stream_no_info("bench-events").await.unwrap();
            let is_settled = async || {
                let state = events.get_info().await.unwrap().state;
                state.last_sequence == EVENTS as u64 && state.messages == 0
            };
            until("the hostile events to be settled", is_settled).await;
            // A large entry is stored as parts and a head.
            let stored = stage.bus.read("bench-failed").await;
            let failed = stored.iter().filter(|message| !message.subject.contains(".failed-parts.")).count();
            assert_eq!(failed, if is_unreadable { EVENTS } else { 0 }, "entries in the failed queue");
        }
    }
}
