//! Pauses between tries, which grow from a few milliseconds to a second.

use std::time::Duration;

#[derive(Default)]
pub struct Backoff {
    tries: u32,
}

impl Backoff {
    pub fn next_pause(&mut self) -> Duration {
        let longest_ms = (10u64 << self.tries.min(7)).min(1_000);
        self.tries += 1;
        Duration::from_millis(fastrand::u64(longest_ms / 2..=longest_ms))
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }
}
