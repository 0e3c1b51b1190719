//! Bounds the work and the memory of one event's expressions.
//!
//! Work is counted, not timed, so that every host comes to the same verdict. A step is about the time that one
//! operator takes, and whatever grows with its input pays in proportion, before it begins.

use std::cell::Cell;

use super::error::Error;

pub const MAX_STEPS: usize = 500_000_000;
/// A millisecond or two.
const BRIEF_STEPS: usize = 100_000;
pub const MAX_VALUE_BYTES: usize = 128 << 20;

/// The cost of making a value on the heap and dropping it again.
pub const ALLOCATION_STEPS: usize = 4;
/// How many bytes are copied or compared in a step.
pub const BULK_BYTES: usize = 32;
/// How many bytes are parsed, hashed or taken as characters in a step.
pub const SCANNED_BYTES: usize = 4;

#[derive(Debug)]
pub struct Budget {
    /// The steps left, or none once the budget is overdrawn.
    left: Cell<Option<usize>>,
    is_brief: bool,
}

impl Budget {
    pub fn full() -> Self {
        Self { left: Cell::new(Some(MAX_STEPS)), is_brief: false }
    }

    /// A small budget, for the thread that serves all routes and must not be held up.
    pub fn brief() -> Self {
        Self { left: Cell::new(Some(BRIEF_STEPS)), is_brief: true }
    }

    pub fn is_overdrawn(&self) -> bool {
        self.left.get().is_none()
    }

    #[inline]
    pub fn spend(&self, steps: usize) -> Result<(), Error> {
        self.left.update(|left| left?.checked_sub(steps));
        if self.is_overdrawn() { Err(Error::TooManySteps) } else { Ok(()) }
    }

    /// For work that is nearly always far below its worst case, which only a brief budget must allow for.
    pub fn spend_likely(&self, likely_steps: usize, worst_steps: usize) -> Result<(), Error> {
        self.spend(if self.is_brief { worst_steps } else { likely_steps })
    }
}

pub fn check_size(bytes: usize) -> Result<(), Error> {
    if bytes > MAX_VALUE_BYTES { Err(Error::TooLarge) } else { Ok(()) }
}
