//! The time that events, retries and guests see.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

/// The system's clock, or one that stands still until it is moved.
#[derive(Clone, Default)]
pub struct Clock(Option<Arc<AtomicU64>>);

impl Clock {
    pub fn system() -> Self {
        Self(None)
    }

    pub fn simulated() -> Self {
        Self(Some(Arc::new(Self::system().now_ms().into())))
    }

    pub fn since_epoch(&self) -> Duration {
        match &self.0 {
            Some(now_ms) => Duration::from_millis(now_ms.load(Relaxed)),
            None => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        }
    }

    pub fn now_ms(&self) -> u64 {
        self.since_epoch().as_millis() as u64
    }

    pub fn until(&self, time_ms: u64) -> Duration {
        Duration::from_millis(time_ms.saturating_sub(self.now_ms()))
    }

    /// Waits until `time_ms`. A simulated clock jumps there.
    pub async fn reach(&self, time_ms: u64) {
        if let Some(now_ms) = &self.0 {
            now_ms.fetch_max(time_ms, Relaxed);
        }
        while self.now_ms() < time_ms {
            tokio::time::sleep(self.until(time_ms)).await;
        }
    }
}
