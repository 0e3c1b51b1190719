//! The ways to measure one round. Like the harness, a trial panics at anything wrong.

pub mod commands;
mod core;
mod durable;
mod hostile;
mod lifecycle;

use std::time::Duration;

pub use self::hostile::Hostile;
use crate::figures::Sample;
use crate::input::Input;
use crate::stage::Runner;

#[derive(Clone, Copy)]
pub enum Trial {
    /// Core events, a thousand in flight.
    Flood,
    /// Requests, one at a time, while this many events wait for the `spin` route.
    Requests { spinning: usize },
    /// Requests, one at a time, until the `hostile` route has settled these events.
    Hostile(Hostile),
    /// Stream to stream, from a backlog that is loaded first.
    Backlog(Backlog),
    /// A backlog of fresh events behind `waiting` that go into backoff; then retries that fall due.
    Backoff { waiting: usize, events: usize },
    /// The time for a burst of durable events, while `spinning` wait for the `spin` route.
    Burst { events: usize, spinning: usize },
    /// A start with a warm cache, one event on each of `routes`, and then rest.
    Idle { routes: usize, rest: Duration },
    /// The time from writing an uncached plugin until it serves.
    Reload,
    /// Memory over many events and reloads.
    Endurance { events: usize, reloads: usize },
    /// A command on this many lines, routes, entries or cases.
    Command(commands::Command, usize),
}

#[derive(Clone, Copy, Default)]
pub struct Backlog {
    pub events: usize,
    /// Leaves the input stream to the host.
    pub own_stream: bool,
    /// Checks that each customer's outputs are in order.
    pub ordered: bool,
}

impl Trial {
    /// `round` is how long a trial runs that is bounded by time.
    pub async fn run(self, runner: &Runner, input: &Input, round: Duration) -> Sample {
        match self {
            Self::Flood => core::flood(runner, input, round).await,
            Self::Requests { spinning } => core::requests(runner, input, round, spinning).await,
            Self::Hostile(hostile) => hostile::requests_beside(runner, input, hostile).await,
            Self::Backlog(backlog) => durable::backlog(runner, input, backlog).await,
            Self::Backoff { waiting, events } => durable::backoff(runner, input, waiting, events).await,
            Self::Burst { events, spinning } => durable::burst(runner, input, events, spinning).await,
            Self::Idle { routes, rest } => lifecycle::idle(runner, input, routes, rest).await,
            Self::Reload => lifecycle::reload(runner, input).await,
            Self::Endurance { events, reloads } => lifecycle::endurance(runner, input, events, reloads).await,
            Self::Command(command, size) => command.run(runner, input, size).await,
        }
    }
}
