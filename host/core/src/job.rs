//! An event together with how far it has got.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    event::{Event, Post},
    header::{self, Header},
    ids,
    outcome::Failure,
    steps::Branch,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub event: Arc<Event>,
    pub progress: Progress,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// How often `failed retry` has sent the event back.
    pub generation: u32,
    /// Tells apart the failed entries of one event that were sent back separately.
    pub chain: String,
    /// How many retry records came before. Unlike the attempt, it rises with every one.
    pub round: u32,
    pub task: Task,
}

/// What is still to be done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Task {
    /// Match it, and run every route that takes it, but for those that have had it already.
    Route { except: Vec<String> },
    /// Go on with the routes that stalled.
    Resume { branches: Vec<Branch> },
    /// It is an output of `route`, to be posted when due.
    Post { route: String, due_ms: u64 },
}

impl Default for Task {
    fn default() -> Self {
        Self::Route { except: Vec::new() }
    }
}

impl Job {
    pub fn fresh(event: impl Into<Arc<Event>>) -> Self {
        Self { event: event.into(), progress: Progress::default() }
    }

    /// A job with nothing in it, for a delivery whose record is gone.
    pub fn empty() -> Self {
        Self::fresh(Event::default())
    }

    /// An output that waits. Its id is that of the message, if it has one, so that a repeat is dropped.
    pub fn delayed(post: Post, route: &str, now_ms: u64, delay_ms: u64) -> Self {
        let id = header::first(&post.headers, header::MESSAGE_ID).map_or_else(ids::random, str::to_owned);
        let task = Task::Post { route: route.to_owned(), due_ms: now_ms.saturating_add(delay_ms) };
        Self::fresh(Event::arriving(post, id, now_ms, None)).with_task(task)
    }

    pub fn with_task(&self, task: Task) -> Self {
        let Progress { generation, ref chain, round, .. } = self.progress;
        Self { event: self.event.clone(), progress: Progress { generation, chain: chain.clone(), round, task } }
    }

    pub fn next_round(&self, branches: Vec<Branch>) -> Self {
        let mut next = self.with_task(Task::Resume { branches });
        next.progress.round += 1;
        next
    }

    /// The same job under a new id, to be stored in a queue that it may have been through before: under its old id
    /// the stream would drop it as a repeat. `sequence` is where it lies now.
    pub fn moved_from(mut self, sequence: u64) -> Self {
        self.progress.chain = ids::derive(&[&self.progress.chain, &sequence.to_string()]);
        self
    }

    /// Moves its times back so that it is due at `now_ms`. It is for a job whose wait has been served, by a clock that
    /// has since been set back.
    pub fn make_due(&mut self, now_ms: u64) {
        let early_ms = self.due_ms().saturating_sub(now_ms);
        match &mut self.progress.task {
            Task::Route { .. } => {}
            Task::Resume { branches } => {
                for branch in branches {
                    branch.move_back(early_ms);
                }
            }
            Task::Post { due_ms, .. } => *due_ms -= early_ms,
        }
    }

    /// Whether the two are rounds of one job, so that either does all that the other would.
    pub fn is_round_of(&self, other: &Self) -> bool {
        let Progress { generation, chain, .. } = &self.progress;
        self.event.id == other.event.id && *generation == other.progress.generation && *chain == other.progress.chain
    }

    /// The earliest time at which some of it may run.
    pub fn due_ms(&self) -> u64 {
        match &self.progress.task {
            Task::Route { .. } => 0,
            Task::Resume { branches } => branches.iter().filter_map(Branch::due_ms).min().unwrap_or(0),
            Task::Post { due_ms, .. } => *due_ms,
        }
    }
}

/// Why a job is in the failed queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failed {
    pub route: String,
    /// The consumer of the top-level route, to whose retry queue the job returns.
    pub consumer: String,
    /// Empty if the event failed before any step.
    pub step: String,
    pub attempts: u32,
    #[serde(flatten)]
    pub failure: Failure,
}

impl Failed {
    pub const ROUTE: &str = "Sandpost-Route";
    pub const STEP: &str = "Sandpost-Step";
    pub const SUBJECT: &str = "Sandpost-Subject";
    pub const EVENT_ID: &str = "Sandpost-Event-Id";
    pub const PLUGIN: &str = "Sandpost-Plugin";
    pub const ATTEMPTS: &str = "Sandpost-Attempts";
    pub const ERROR: &str = "Sandpost-Error";
    pub const ERROR_KIND: &str = "Sandpost-Error-Kind";

    /// What a failed entry and an `on_error` handler are told. No value is longer than `limit`.
    pub fn headers(&self, event: &Event, limit: usize) -> [Header; 8] {
        [
            (Self::ROUTE, self.route.as_str()),
            (Self::STEP, &self.step),
            (Self::SUBJECT, &event.subject),
            (Self::EVENT_ID, &event.id),
            (Self::PLUGIN, &self.failure.plugin),
            (Self::ATTEMPTS, &self.attempts.to_string()),
            (Self::ERROR, &self.failure.reason),
            (Self::ERROR_KIND, &self.failure.kind.to_string()),
        ]
        .map(|(name, text)| Header::new(name, header::as_value(text, limit)))
    }

    /// The job as `failed retry` sends it back: due now, with its attempts and hop count starting again.
    pub fn revive(&self, job: &Job, now_ms: u64) -> Job {
        let mut event = Event::clone(&job.event);
        event.headers.retain(|header| header.name != header::HOPS);
        let mut task = job.progress.task.clone();
        if let Task::Resume { branches } = &mut task {
            for branch in branches {
                branch.revive(now_ms);
            }
        }
        let chain = ids::derive(&[&job.progress.chain, &self.route, &self.step]);
        Job {
            event: Arc::new(event),
            progress: Progress { generation: job.progress.generation + 1, chain, round: 0, task },
        }
    }
}
