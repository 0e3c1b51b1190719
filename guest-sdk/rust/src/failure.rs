//! How a plugin fails an event, and what `?` makes of other errors.

use std::error::Error;
use std::fmt::{self, Display};
use std::iter;
use std::time::Duration;

use crate::{CallError, ErrorKind};

/// A result that fails the event. Alone, `Result` is that of a handler that posts nothing.
pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// Why an event failed, and what the host should do next.
///
/// `?` turns any error or string into one that retries with backoff. The one exception is a [`CallError`] of kind
/// `Invalid`, which is rejected because trying again cannot help.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// Shown in the log and the failed queue, and to a requester.
    pub reason: String,
    /// When to try again.
    pub retry: Retry,
}

/// When a failed event is tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    /// On the route's schedule.
    Backoff,
    /// No sooner than this, without using up an attempt.
    After(Duration),
    /// Not at all: it goes straight to the failed queue.
    Never,
}

impl Failure {
    /// Tries again on the route's schedule.
    pub fn retry(reason: impl Display) -> Self {
        Self { reason: reason.to_string(), retry: Retry::Backoff }
    }

    /// Tries again no sooner than `delay`, without using up an attempt.
    pub fn retry_after(delay: Duration, reason: impl Display) -> Self {
        Self { reason: reason.to_string(), retry: Retry::After(delay) }
    }

    /// Sends the event straight to the failed queue.
    pub fn reject(reason: impl Display) -> Self {
        Self { reason: reason.to_string(), retry: Retry::Never }
    }
}

impl Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.reason)
    }
}

// This is why `Failure` is not an `Error` itself: the conversion would then overlap `From<T> for T`.
impl<E: Into<Box<dyn Error>>> From<E> for Failure {
    fn from(error: E) -> Self {
        from_error(&*error.into())
    }
}

fn from_error(error: &(dyn Error + 'static)) -> Failure {
    match error.downcast_ref() {
        Some(CallError { kind: ErrorKind::Invalid, message }) => Failure::reject(message),
        Some(CallError { message, .. }) => Failure::retry(message),
        None => {
            let causes = iter::successors(Some(error), |&error| error.source());
            Failure::retry(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
        }
    }
}

/// Marks an error, or a missing value, as one that no retry will mend.
pub trait OrReject<T> {
    /// Rejects the event with `reason`, followed by the error's own words if there is one.
    fn or_reject(self, reason: &str) -> Result<T>;
}

impl<T> OrReject<T> for Option<T> {
    #[inline]
    fn or_reject(self, reason: &str) -> Result<T> {
        self.ok_or_else(|| Failure::reject(reason))
    }
}

impl<T, E: Into<Failure>> OrReject<T> for Result<T, E> {
    fn or_reject(self, reason: &str) -> Result<T> {
        self.map_err(|error| Failure::reject(format_args!("{reason}: {}", error.into())))
    }
}
