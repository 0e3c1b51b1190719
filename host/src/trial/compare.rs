//! Runs two versions of a plugin over the same events, with nothing posted, consumed or written.

use std::{
    rc::Rc,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use sandpost_core::{event::Event, header, outcome::Failure, text::one_line};
use serde::Serialize;

use super::{
    Setting, Simulation,
    expect::{Payload, describe},
    line_diff,
    recorder::Recorder,
    stubs::Stubs,
};
use crate::{adapters::memory::Buckets, capabilities::State, clock::Clock, reload::Snapshot};

/// One version, with its own instances and its own view of state.
pub struct Version {
    simulation: Simulation,
    recorder: Rc<Recorder>,
    stubs: Arc<Stubs>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Same,
    Changed,
    NewFailure,
    Fixed,
    /// Both versions failed on a call to the outside, so what they would do after it is not known.
    NotCompared,
}

#[derive(Serialize)]
pub struct Compared {
    pub event_id: String,
    pub subject: String,
    pub change: Change,
    pub diff: String,
    pub fuel_before: u64,
    pub fuel_after: u64,
    /// Whether either version tried to call out, which fails here.
    pub called_out: bool,
}

struct Tried {
    text: String,
    failed: bool,
    /// None if the plugin was not called.
    fuel: Option<u64>,
    called_out: bool,
}

impl Version {
    /// State is read from `state`, if there is one. Writes stay in memory.
    pub fn new(snapshot: Arc<Snapshot>, clock: &Clock, state: Option<Arc<dyn State>>) -> Self {
        let recorder = Rc::new(Recorder::default());
        let stubs = Arc::new(Stubs::default());
        let setting = Setting {
            clock: clock.clone(),
            state: Arc::new(Buckets::over(state)),
            web: stubs.clone(),
            replies: Vec::new(),
            observers: vec![recorder.clone()],
            stand_ins: Default::default(),
        };
        Self { simulation: Simulation::new(snapshot, setting, |_| {}), recorder, stubs }
    }

    async fn try_event(&self, plugin: &str, routes: &[usize], event: &Event) -> Tried {
        let mut asked = false;
        for route in routes {
            asked |= self.simulation.try_once(*route, event.clone()).await;
        }
        let notes = self.recorder.0.take();
        let mut text = String::new();
        for (delay_ms, post) in &notes.outputs {
            text +=
                &describe(post, |it| !it.is_reserved() || it.name.starts_with(header::SERVICE_ERROR), Payload::Meaning);
            text.extend((*delay_ms > 0).then(|| format!("  after {delay_ms} ms\n")));
        }
        let failure = |fate: &str, route: &str, it: &Failure| {
            format!("route `{route}` {fate} ({}): {}\n", it.kind, one_line(&it.reason))
        };
        text.extend(notes.retried.iter().map(|(route, it)| failure("would retry", route, it)));
        text.extend(notes.failed.iter().map(|it| failure("failed", &it.route, &it.failure)));
        let failed = !notes.retried.is_empty() || !notes.failed.is_empty();
        let called_out = self.stubs.unanswered.swap(0, Relaxed) > 0 || asked;
        Tried { text, failed, fuel: notes.fuel.get(plugin).copied(), called_out }
    }
}

/// Runs an event through these top-level routes in both versions. None if it does not reach the plugin.
pub async fn compare(plugin: &str, versions: &[Version; 2], routes: &[usize], event: &Event) -> Option<Compared> {
    let before = versions[0].try_event(plugin, routes, event).await;
    let after = versions[1].try_event(plugin, routes, event).await;
    before.fuel.or(after.fuel)?;
    let change = match (before.failed, after.failed) {
        (true, true) if before.called_out && after.called_out => Change::NotCompared,
        _ if before.text == after.text => Change::Same,
        (false, true) => Change::NewFailure,
        (true, false) => Change::Fixed,
        _ => Change::Changed,
    };
    Some(Compared {
        event_id: event.id.clone(),
        subject: event.subject.clone(),
        change,
        diff: if change == Change::Same { String::new() } else { line_diff(&before.text, &after.text) },
        fuel_before: before.fuel.unwrap_or(0),
        fuel_after: after.fuel.unwrap_or(0),
        called_out: before.called_out || after.called_out,
    })
}
