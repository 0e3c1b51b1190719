//! What the engine tells those who watch it: the log, the console, `dev`, `test` and `diff`.

use std::time::Duration;

use sandpost_core::{event::Event, job::Failed, outcome::Failure, output::Checked};

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub fuel: u64,
    /// From the call being asked for to its being answered.
    pub elapsed: Duration,
}

#[derive(Clone, Copy)]
pub enum Occurrence<'a> {
    Unmatched {
        route: &'a str,
        is_first: bool,
    },
    Called {
        route: &'a str,
        plugin: &'a str,
        function: &'static str,
        attempt: u32,
        cost: Cost,
    },
    /// A step's outputs have passed their checks.
    Publishing(&'a Checked),
    Retrying {
        route: &'a str,
        failure: &'a Failure,
        wait_ms: u64,
    },
    Failed(&'a Failed),
}

pub trait Observer {
    fn observe(&self, event: &Event, occurrence: Occurrence<'_>);
}
