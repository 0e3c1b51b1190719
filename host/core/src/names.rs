//! What a deployment calls its streams and subjects on the server.

/// After a route's consumer, this names the one that keeps its new subject's events while the old subject's are
/// finished. No route's name can hold a `~`.
pub const SUCCESSOR: &str = "~next";

/// The manifest's `name`, from which all the others are made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Names(pub String);

/// Where a record waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue<'a> {
    /// For another attempt by the route that holds this consumer.
    Retry {
        consumer: &'a str,
    },
    Delay,
    Failed {
        route: &'a str,
    },
    /// On an ordered route, for a key in backoff. Its subjects say `held`.
    Parked {
        consumer: &'a str,
        key: &'a str,
        position: Position,
    },
}

/// Where a parked record stands among those of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// The event that is being retried.
    Front,
    /// Those that came after it, in order.
    Back,
}

impl Names {
    pub fn events_stream(&self) -> String {
        format!("{}-events", self.0)
    }

    pub fn work_stream(&self) -> String {
        format!("{}-work", self.0)
    }

    pub fn failed_stream(&self) -> String {
        format!("{}-failed", self.0)
    }

    pub fn leases_stream(&self) -> String {
        format!("{}-leases", self.0)
    }

    /// The consumer of a top-level route that names none.
    pub fn default_consumer(&self, route: &str) -> String {
        format!("{}-{route}", self.0)
    }

    /// A subject under `sandpost.<name>.`.
    pub fn subject(&self, rest: &str) -> String {
        format!("sandpost.{}.{rest}", self.0)
    }

    pub fn queue_subject(&self, queue: Queue<'_>) -> String {
        self.subject(&match queue {
            Queue::Retry { consumer } => format!("work.retry.{consumer}"),
            Queue::Delay => "work.delay".to_owned(),
            Queue::Failed { route } => format!("failed.{route}"),
            Queue::Parked { consumer, key, position: Position::Front } => format!("work.held.{consumer}.{key}.front"),
            Queue::Parked { consumer, key, position: Position::Back } => format!("work.held.{consumer}.{key}.back"),
        })
    }

    /// The stream that holds a queue, and the prefix of the subjects for its records' parts.
    pub fn queue_store(&self, queue: Queue<'_>) -> (String, String) {
        match queue {
            Queue::Failed { .. } => (self.failed_stream(), self.subject("failed-parts")),
            _ => (self.work_stream(), self.subject("work.parts")),
        }
    }
}
