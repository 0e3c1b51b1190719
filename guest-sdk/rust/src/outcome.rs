//! What a handler may return.

use crate::{Failure, Message, Result};

/// How a call ended: with the messages to post, or with a failure. Nothing is posted after a failure.
pub type Outcome = Result<Vec<Message>>;

/// A handler's return type: nothing, one message or many, in an `Option` or a `Result` if need be.
#[diagnostic::on_unimplemented(
    message = "a handler cannot return `{Self}`",
    note = "return `()`, `Message`, `Vec<Message>` or `[Message; N]`, in an `Option` or a `Result` if need be"
)]
pub trait IntoOutcome {
    /// What the host is told.
    fn into_outcome(self) -> Outcome;
}

impl IntoOutcome for () {
    fn into_outcome(self) -> Outcome {
        Ok(Vec::new())
    }
}

impl IntoOutcome for Message {
    fn into_outcome(self) -> Outcome {
        Ok(vec![self])
    }
}

impl IntoOutcome for Vec<Message> {
    fn into_outcome(self) -> Outcome {
        Ok(self)
    }
}

impl<const N: usize> IntoOutcome for [Message; N] {
    fn into_outcome(self) -> Outcome {
        Ok(self.into())
    }
}

impl<T: IntoOutcome> IntoOutcome for Option<T> {
    fn into_outcome(self) -> Outcome {
        self.map_or(Ok(Vec::new()), T::into_outcome)
    }
}

impl<T: IntoOutcome, E: Into<Failure>> IntoOutcome for Result<T, E> {
    fn into_outcome(self) -> Outcome {
        self.map_err(Into::into)?.into_outcome()
    }
}
