//! What the pipeline tells those who watch it: the log, `dev`, `test` and `diff`.

use sandpost_core::{event::Event, job::Failed, outcome::Failure, output::Checked};

use crate::sandbox::Cost;

#[derive(Clone, Copy)]
pub enum Moment<'a> {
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
    Posting(&'a Checked),
    Retrying {
        route: &'a str,
        failure: &'a Failure,
        wait_ms: u64,
    },
    Failed(&'a Failed),
}

pub trait Witness {
    fn see(&self, event: &Event, moment: Moment<'_>);
}
