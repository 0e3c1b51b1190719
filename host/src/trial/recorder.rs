//! Notes what the engine does during a trial.

use std::{cell::RefCell, collections::BTreeMap};

use sandpost_core::{
    event::{Event, Post},
    job::Failed,
    outcome::Failure,
};

use crate::observe::observer::{Observer, Occurrence};

#[derive(Default)]
pub struct Recorder(pub RefCell<Notes>);

#[derive(Default)]
pub struct Notes {
    /// By plugin. Each that was called has an entry.
    pub fuel: BTreeMap<String, u64>,
    /// What steps returned, each with its delay.
    pub outputs: Vec<(u64, Post)>,
    /// With their routes.
    pub retried: Vec<(String, Failure)>,
    pub failed: Vec<Failed>,
}

impl Observer for Recorder {
    fn observe(&self, _: &Event, occurrence: Occurrence<'_>) {
        let mut notes = self.0.borrow_mut();
        match occurrence {
            Occurrence::Called { plugin, cost, .. } => *notes.fuel.entry(plugin.to_owned()).or_default() += cost.fuel,
            Occurrence::Publishing(outputs) => {
                notes.outputs.extend(
                    outputs
                        .now
                        .iter()
                        .chain(outputs.reply.as_deref())
                        .map(|post| (0, post.clone()))
                        .chain(outputs.later.iter().cloned()),
                );
            }
            Occurrence::Retrying { route, failure, .. } => notes.retried.push((route.to_owned(), failure.clone())),
            Occurrence::Failed(failed) => notes.failed.push(failed.clone()),
            Occurrence::Unmatched { .. } => {}
        }
    }
}
