//! The routes and events of a run, and what each step does with each event.
//!
//! An event's number is the second token of its subject, and of its outputs' subjects.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use sandpost_core::{
    event::{Event, Post},
    manifest::{Manifest, Surroundings},
    outcome::Retry,
};

use crate::reload::Snapshot;

const MANIFEST: &str = "
    name = 'faults'

    [route.unordered]
    subject = 'unordered.*'
    steps = ['first', ['second', 'beside']]
    emits = 'out.>'
    retry = { attempts = 3, first = '20ms', max = '200ms' }
    concurrency = CONCURRENCY

    [route.ordered]
    subject = 'ordered.*.*'
    order_by = 'tokens[2]'
    steps = ['first', 'second']
    emits = 'out.>'
    retry = { attempts = 3, first = '20ms', max = '200ms' }
    concurrency = CONCURRENCY
";
/// The others wait for the first. The ordered route lacks the last.
pub const STEPS: [&str; 3] = ["first", "second", "beside"];

/// A key that is draining parks new events once it has 1 MiB of them in memory, so with these a few are enough.
static LARGE_PAYLOAD: [u8; 400 << 10] = [0; 400 << 10];
/// With the lower concurrency, events and parked keys wait for room.
static SNAPSHOTS: LazyLock<[Arc<Snapshot>; 2]> = LazyLock::new(|| ["2", "256"].map(snapshot));

pub struct Workload {
    pub snapshot: Arc<Snapshot>,
    /// In the stream's order.
    pub events: Vec<Script>,
}

/// One event, and what becomes of it.
#[derive(Debug)]
pub struct Script {
    /// None on the unordered route.
    pub key: Option<u8>,
    pub steps: Vec<StepScript>,
    is_large: bool,
}

/// It goes by the attempt alone, so an event ends the same way however often faults make it run.
#[derive(Debug)]
pub struct StepScript {
    pub name: &'static str,
    /// How its first attempts fail, and how many of them do.
    pub failing: (Retry, u32),
    /// The delay in milliseconds of each output of the attempt that succeeds.
    delays_ms: Vec<u64>,
}

pub struct Output {
    pub subject: String,
    pub delay_ms: u64,
}

impl Workload {
    pub fn random() -> Self {
        let has_hot_key = fastrand::u8(..10) == 0;
        let count = if has_hot_key { fastrand::usize(10..=16) } else { fastrand::usize(2..=6) };
        let keys: &[_] = match fastrand::u8(..4) {
            _ if has_hot_key => &[Some(0)],
            0 => &[None],
            1 => &[Some(0)],
            _ => &[None, Some(0), Some(0), Some(1)],
        };
        let script = |_| {
            let key = keys[fastrand::usize(..keys.len())];
            let steps = if key.is_some() { &STEPS[..2] } else { &STEPS };
            Script { key, steps: steps.iter().copied().map(StepScript::random).collect(), is_large: has_hot_key }
        };
        Self { snapshot: SNAPSHOTS[fastrand::usize(..2)].clone(), events: (0..count).map(script).collect() }
    }

    /// An event, with the consumer of its route.
    pub fn event(&self, number: usize, now_ms: u64) -> (&str, Event) {
        let script = &self.events[number];
        let subject = match script.key {
            Some(key) => format!("ordered.{number}.{key}"),
            None => format!("unordered.{number}"),
        };
        let routes = &self.snapshot.manifest.subscriptions;
        let route = routes.iter().find(|route| route.route.subject.matches(&subject)).expect("it has a route");
        let payload = Bytes::from_static(if script.is_large { &LARGE_PAYLOAD } else { &[] });
        let post = Post { subject, headers: Vec::new(), payload };
        (&route.consumer, Event::arriving(post, number.to_string(), now_ms, Some(number as u64 + 1)))
    }
}

pub fn event_number(subject: &str) -> usize {
    subject.split('.').nth(1).and_then(|token| token.parse().ok()).expect("every subject has its event's number")
}

impl Script {
    pub fn step(&self, name: &str) -> &StepScript {
        self.steps.iter().find(|step| step.name == name).expect("its route has the step")
    }

    /// The steps that are called at all.
    pub fn steps_reached(&self) -> &[StepScript] {
        if self.steps[0].fails_for_good() { &self.steps[..1] } else { &self.steps }
    }
}

impl StepScript {
    fn random(name: &'static str) -> Self {
        let failing = match fastrand::u8(..30) {
            0 => (Retry::Never, u32::MAX),
            1 => (Retry::Backoff, u32::MAX),
            2..5 => (Retry::Backoff, fastrand::u32(1..=2)),
            5..7 => (Retry::AfterMs(fastrand::u64(..300)), fastrand::u32(1..=2)),
            _ => (Retry::Backoff, 0),
        };
        let delays_ms = match fastrand::u8(..16) {
            0 => Vec::new(),
            1 => vec![0, 0],
            2 => vec![fastrand::u64(1..300)],
            3 => vec![0, fastrand::u64(1..300)],
            _ => vec![0],
        };
        Self { name, failing, delays_ms }
    }

    pub fn fails_for_good(&self) -> bool {
        self.failing.1 == u32::MAX
    }

    /// None at all if it fails for good.
    pub fn outputs(&self, event: usize) -> impl Iterator<Item = Output> {
        let delays_ms = if self.fails_for_good() { &[] } else { &self.delays_ms[..] };
        let output =
            move |(ordinal, &delay_ms)| Output { subject: format!("out.{event}.{}.{ordinal}", self.name), delay_ms };
        delays_ms.iter().enumerate().map(output)
    }
}

fn snapshot(concurrency: &str) -> Arc<Snapshot> {
    let manifest = Manifest::parse(&MANIFEST.replace("CONCURRENCY", concurrency), &mut Nothing).unwrap();
    let plugins = vec![None; manifest.plugins.len()];
    let lacks = vec![None; manifest.routes().count()];
    Arc::new(Snapshot { manifest: Arc::new(manifest), manifest_since_ms: 0, plugins, lacks })
}

struct Nothing;

impl Surroundings for Nothing {
    fn variable(&mut self, _: &str) -> Option<String> {
        None
    }

    fn file(&mut self, _: &str) -> std::io::Result<String> {
        Err(std::io::ErrorKind::NotFound.into())
    }
}
