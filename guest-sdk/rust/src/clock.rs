//! The time of day. Use this, because `SystemTime::now` and `Instant::now` panic on `wasm32-unknown-unknown`.

use std::time::{Duration, SystemTime};

/// The host's wall clock, which all instances share.
pub fn now() -> SystemTime {
    crate::host::now()
}

/// Rounds up, because a delay promises "no sooner than".
pub(crate) fn whole_millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}
