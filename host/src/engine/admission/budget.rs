//! The bytes that all of a host's consumers hold, and those that their open pulls may still bring.

use std::{cell::Cell, sync::Arc};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::bounds::{self, MOST_BYTES_IN_HOST, MOST_BYTES_IN_PULL, MOST_BYTES_IN_PULLS};
use crate::task::Waiters;

pub struct HostBudget {
    pub(super) held_bytes: Cell<usize>,
    /// The windows that are waiting for others to hold less.
    pub(super) freed: Waiters,
    /// A permit for each byte that open pulls may bring.
    pulls: Arc<Semaphore>,
    /// How many parked events each ordered route may resume at once.
    pub(super) most_resumed: usize,
}

/// What a source knows of the bytes that its next pull needs.
pub struct PullSize {
    /// What it asks for even if nothing can be reserved. A thousand routes may each have such a pull open.
    pub least: usize,
    /// What it would probably get.
    pub expected: usize,
    /// The largest message that there can be.
    pub largest: usize,
    /// Whether the next message was too large for the last pull.
    pub needs_largest: bool,
}

/// The bytes that a pull may ask for, until this is dropped.
pub struct Reservation {
    pub bytes: usize,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Default for HostBudget {
    fn default() -> Self {
        Self {
            held_bytes: Cell::new(0),
            freed: Waiters::default(),
            pulls: Arc::new(Semaphore::new(MOST_BYTES_IN_PULLS)),
            most_resumed: bounds::MOST_WHEN_STUCK,
        }
    }
}

impl HostBudget {
    /// For a simulation, whose results must not depend on which call ends first.
    pub fn one_at_a_time() -> Self {
        Self { most_resumed: 1, ..Self::default() }
    }

    /// Whether no stored event is in flight.
    pub fn is_empty(&self) -> bool {
        self.held_bytes.get() == 0
    }

    pub(super) fn free_bytes(&self) -> usize {
        MOST_BYTES_IN_HOST.saturating_sub(self.held_bytes.get())
    }

    /// Reserves at most `room` bytes. It waits only if the next message is known to need them.
    pub async fn reserve(&self, size: PullSize, room: usize) -> Reservation {
        let permits = |bytes: usize| bytes.min(MOST_BYTES_IN_PULLS) as u32;
        // While few pulls are open each has room for any message, which spares a large one a round trip.
        let is_roomy = self.pulls.available_permits() > MOST_BYTES_IN_PULLS / 2;
        let least = if is_roomy || size.needs_largest { size.largest } else { size.least };
        let bytes = size.expected.min(room).min(MOST_BYTES_IN_PULL).max(least);
        if bytes > size.least
            && let Ok(permit) = self.pulls.clone().try_acquire_many_owned(permits(bytes))
        {
            return Reservation { bytes, _permit: Some(permit) };
        }
        if !size.needs_largest {
            return Reservation { bytes: size.least, _permit: None };
        }
        let permit = self.pulls.clone().acquire_many_owned(permits(size.largest)).await;
        Reservation { bytes: size.largest, _permit: permit.ok() }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const LEAST: usize = 8 << 10;
    const LARGEST: usize = 1 << 20;

    fn reserve(budget: &HostBudget, expected: usize, needs_largest: bool) -> Option<Reservation> {
        let size = PullSize { least: LEAST, expected, largest: LARGEST, needs_largest };
        budget.reserve(size, usize::MAX).now_or_never()
    }

    #[test]
    fn idle_pulls_never_wait_and_leave_room_for_large_messages() {
        let budget = HostBudget::default();
        let idle: Vec<_> = (0..2_000).map(|_| reserve(&budget, 0, false).unwrap()).collect();
        assert_eq!([idle[0].bytes, idle[1_999].bytes], [LARGEST, LEAST]);
        let large: Vec<_> = std::iter::from_fn(|| reserve(&budget, 0, true)).collect();
        assert_eq!(large.len(), 16);
        assert!(idle.iter().chain(&large).map(|pull| pull.bytes).sum::<usize>() < 48 << 20);
        assert_eq!(reserve(&budget, LARGEST, false).unwrap().bytes, LEAST);
    }
}
