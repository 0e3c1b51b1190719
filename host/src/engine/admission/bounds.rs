//! The figures that `docs/limits.md` states.

#[derive(Clone, Copy)]
pub struct Bounds {
    pub count: usize,
    pub bytes: usize,
}

/// The events of one consumer. With this many, neither the server nor the host runs out of work while the other has
/// the core.
pub const STORED: Bounds = Bounds { count: 8_192, bytes: 32 << 20 };
/// Only getting through events earns a consumer more than this, so a route that is stuck gathers no more.
pub const MOST_WHEN_STUCK: usize = 2_048;
/// The events of one core route.
pub const CORE: Bounds = Bounds { count: 65_536, bytes: 64 << 20 };
/// The events of all consumers. Past it, each gets another only when it has none.
pub const MOST_BYTES_IN_HOST: usize = 128 << 20;

/// What all open pulls may bring. A NATS server disconnects a client that has 64 MiB pending.
pub const MOST_BYTES_IN_PULLS: usize = 32 << 20;
pub const MOST_BYTES_IN_PULL: usize = 4 << 20;

/// A route's outputs that the broker has not accepted.
pub const MOST_UNPUBLISHED_BYTES: usize = 32 << 20;
/// A small output counts as this much. A stream on nats-server 2.11 drops what comes while 10,000 are queued for it.
pub const LEAST_OUTPUT_BYTES: usize = 4 << 10;

/// The keys of an ordered route that are running or waiting. Each takes a little memory.
pub const MOST_KEYS: usize = 200_000;

pub const DEFAULT_CONCURRENCY: usize = 256;
/// Two, so that one costly event does not hold up every large one.
pub const EVALUATION_THREADS: usize = 2;
