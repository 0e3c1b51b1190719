//! Messages that share a reply subject, and are confirmed together.
//!
//! Looking up a new reply subject for each message would be a tenth of the server's work on an event.

use async_nats::Subject;
use futures_util::{
    FutureExt,
    future::{LocalBoxFuture, Shared},
};

use super::{
    answers::{Awaited, SubjectHashes, Token, Wants},
    connection::Connection,
    tally::Tally,
};

/// Says whether every message of a batch was confirmed. If not, it cannot say which were.
pub type Verdict<E> = Shared<LocalBoxFuture<'static, Result<(), E>>>;

/// The latest of a series of batches. It takes messages until its first answer comes, and then the next begins.
pub struct Batches<E>(Option<Open<E>>);

struct Open<E> {
    token: Token,
    reply: Subject,
    verdict: Verdict<E>,
}

impl<E> Default for Batches<E> {
    fn default() -> Self {
        Self(None)
    }
}

impl<E: Clone> Batches<E> {
    /// Adds a message that is about to be sent to `subject`. Returns the reply subject to send it with.
    /// `tally` and `judge` are used only if a new batch must begin.
    pub fn join<F: Future<Output = Result<(), E>> + 'static>(
        &mut self,
        connection: &Connection,
        subject: &str,
        tally: fn() -> Tally,
        judge: impl FnOnce(Awaited) -> F,
    ) -> (Subject, Verdict<E>) {
        self.0.take_if(|open| !connection.join_tally(open.token, subject));
        let open = self.0.get_or_insert_with(|| {
            let (awaited, reply) = connection.expect(SubjectHashes::of(subject), Wants::Tally(Box::new(tally())));
            Open { token: awaited.token(), reply, verdict: judge(awaited).boxed_local().shared() }
        });
        (open.reply.clone(), open.verdict.clone())
    }
}
