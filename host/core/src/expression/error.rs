//! Why an expression has no value. No variant holds a value, since those come from the payload and must not be logged.

use super::budget::{MAX_STEPS, MAX_VALUE_BYTES};

/// A loop may make an error in every iteration, so no variant allocates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("a field is missing")]
    Missing,
    #[error("the payload is not JSON")]
    NotJson,
    #[error("cannot {verb} a value of type {left} and one of type {right}")]
    Operands { verb: &'static str, left: &'static str, right: &'static str },
    #[error("`{function}` cannot take a value of type {given}")]
    Type { function: &'static str, given: &'static str },
    #[error("`{0}` cannot take values of those types")]
    Types(&'static str),
    #[error("`{0}` cannot take that value")]
    Value(&'static str),
    #[error("a map has the same key twice")]
    DuplicateKey,
    #[error("division by zero")]
    DivisionByZero,
    #[error("a number overflows")]
    Overflow,
    #[error("the pattern for `matches` is not a regular expression, or is too large")]
    Pattern,
    #[error("the event's expressions take more than {} million steps", MAX_STEPS / 1_000_000)]
    TooManySteps,
    #[error("it makes a value of more than {} MiB", MAX_VALUE_BYTES >> 20)]
    TooLarge,
}

impl Error {
    /// Whether it ends the evaluation, even where `||` or `&&` would overlook another error.
    pub fn is_fatal(self) -> bool {
        matches!(self, Self::TooManySteps | Self::TooLarge)
    }
}
