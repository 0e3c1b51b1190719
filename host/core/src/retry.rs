//! When a failed step is tried again, and when it has failed for good.

use crate::outcome::Retry;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// Failures after which the step has failed for good.
    pub attempts: u32,
    pub first_ms: u64,
    pub max_ms: u64,
    /// No try starts later than this after the first failure.
    pub within_ms: u64,
}

impl Default for Policy {
    fn default() -> Self {
        Self { attempts: 10, first_ms: 1_000, max_ms: 5 * 60_000, within_ms: 7 * 24 * 3_600_000 }
    }
}

impl Policy {
    /// The policy of a core route: not even a handler's own delay earns a second try.
    pub const NEVER: Self = Self { attempts: 1, first_ms: 0, max_ms: 0, within_ms: 0 };

    /// The wait before the next try, or none if there is to be none. `used` includes the failure at hand.
    pub fn wait_ms(&self, retry: Retry, used: u32, waited_ms: u64, rng: &mut fastrand::Rng) -> Option<u64> {
        let wait_ms = match retry {
            Retry::Never => return None,
            Retry::Backoff if used >= self.attempts => return None,
            Retry::Backoff => self.backoff_ms(used, rng),
            // Time has to pass, or `within` would never end a handler that keeps asking for no wait.
            Retry::AfterMs(wait_ms) => wait_ms.max(1),
        };
        (self.within_ms > 0 && waited_ms.saturating_add(wait_ms) <= self.within_ms).then_some(wait_ms)
    }

    /// Jitter of up to a quarter spreads events that failed together, and stays between `first` and `max`.
    fn backoff_ms(&self, used: u32, rng: &mut fastrand::Rng) -> u64 {
        let doubled = self.first_ms.saturating_mul(2u64.saturating_pow(used.saturating_sub(1))).min(self.max_ms);
        let longest = doubled.saturating_add(doubled / 4).min(self.max_ms);
        rng.u64((longest - doubled / 4).max(self.first_ms.min(longest))..=longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_from_first_up_to_max() {
        let policy = Policy { attempts: 200, ..Policy::default() };
        let mut rng = fastrand::Rng::with_seed(2);
        for used in 1..200 {
            let wait = policy.wait_ms(Retry::Backoff, used, 0, &mut rng).unwrap();
            let expected = if used > 9 { 225_000..=300_000 } else { 900 << (used - 1)..=1_250 << (used - 1) };
            assert!(expected.contains(&wait) && (1_000..=300_000).contains(&wait), "{used}: {wait}");
        }
    }

    #[test]
    fn attempts_and_within_end_the_retries() {
        let policy = Policy::default();
        let rng = &mut fastrand::Rng::with_seed(3);
        assert_eq!(policy.wait_ms(Retry::Backoff, 10, 0, rng), None);
        assert_eq!(policy.wait_ms(Retry::AfterMs(50), 10, 0, rng), Some(50));
        assert_eq!(policy.wait_ms(Retry::AfterMs(50), 0, policy.within_ms - 49, rng), None);
        assert_eq!(policy.wait_ms(Retry::AfterMs(u64::MAX), 0, 1, rng), None);
        assert_eq!(Policy::NEVER.wait_ms(Retry::AfterMs(0), 0, 0, rng), None);
    }
}
