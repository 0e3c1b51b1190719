//! How the host is seen from outside: logs, counters and traces.

pub mod logs;
pub mod repeats;
pub mod stats;
pub mod trace;
