//! Trying plugins out on the memory broker: test cases, and comparing two versions.

mod canned;
mod case;
pub mod compare;
mod expect;
#[cfg(test)]
mod faults;
mod recorder;
pub mod runner;
mod simulation;
mod stubs;
mod tasks;

pub use self::{
    case::{Case, CaseFile, as_case},
    simulation::{REPLIES, Setting, Simulation},
};

/// The lines in which two texts differ, with a few around them.
pub fn line_diff(before: &str, after: &str) -> String {
    let diff = similar::TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(before, after);
    let changes = diff.grouped_ops(6).into_iter().flatten().flat_map(|op| diff.iter_changes(&op).collect::<Vec<_>>());
    changes
        .map(|change| {
            format!("{} {}\n", change.tag(), sandpost_core::text::cut(change.value().trim_end_matches('\n'), 400))
        })
        .collect()
}
