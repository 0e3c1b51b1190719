//! The requests of one connection that await their answers, each known by the token in its reply subject.

use std::{
    hash::BuildHasher,
    pin::Pin,
    task::{Context, Poll, Waker},
};

use async_nats::{Message, StatusCode};
use parking_lot::Mutex;
use sandpost_core::text::quoted;
use slotmap::{DefaultKey, Key, KeyData, SlotMap};

use super::link::LinkError;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wants {
    AnyAnswer,
    /// A core subscriber to a captured subject sees our reply subject, and may answer before the stream does.
    StreamAnswer,
}

/// A slot is used again at once, but under a new token, so a late answer finds nobody.
#[derive(Default)]
pub struct Answers(Mutex<SlotMap<DefaultKey, Waiter>>);

struct Waiter {
    /// A hash, by which a denial finds it.
    subject: u64,
    wants: Wants,
    /// Whether it has lived through a call of [`Answers::time_out_streams`].
    aged: bool,
    waker: Option<Waker>,
    answer: Option<Result<Box<Message>, LinkError>>,
}

impl Waiter {
    /// The first answer counts.
    fn answer(&mut self, answer: Result<Box<Message>, LinkError>) {
        self.answer.get_or_insert(answer);
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

impl Answers {
    pub fn expect(&self, subject: &str, wants: Wants) -> Awaited<'_> {
        let waiter = Waiter { subject: hash(subject), wants, aged: false, waker: None, answer: None };
        Awaited { answers: self, key: self.0.lock().insert(waiter) }
    }

    pub fn hear(&self, token: u64, message: Message) {
        let mut waiters = self.0.lock();
        let Some(waiter) = waiters.get_mut(KeyData::from_ffi(token).into()) else { return };
        if message.status == Some(StatusCode::NO_RESPONDERS) {
            waiter.answer(Err(LinkError::NoResponders));
        } else if waiter.wants == Wants::AnyAnswer || is_stream_answer(&message) {
            waiter.answer(Ok(Box::new(message)));
        }
    }

    pub fn deny(&self, subject: &str) {
        let denied = hash(subject);
        self.fail(LinkError::Denied(quoted(subject)), |waiter| waiter.subject == denied);
    }

    pub fn interrupt(&self) {
        self.fail(LinkError::Interrupted, |_| true);
    }

    /// Gives up on the streams' answers that were already awaited at the last call.
    pub fn time_out_streams(&self) {
        self.fail(LinkError::Timeout, |waiter| {
            waiter.wants == Wants::StreamAnswer && std::mem::replace(&mut waiter.aged, true)
        });
    }

    fn fail(&self, error: LinkError, mut is_meant: impl FnMut(&mut Waiter) -> bool) {
        for waiter in self.0.lock().values_mut() {
            if is_meant(waiter) {
                waiter.answer(Err(error.clone()));
            }
        }
    }
}

/// The answer to one request.
pub struct Awaited<'a> {
    answers: &'a Answers,
    key: DefaultKey,
}

impl Awaited<'_> {
    pub fn token(&self) -> u64 {
        self.key.data().as_ffi()
    }
}

impl Future for Awaited<'_> {
    type Output = Result<Box<Message>, LinkError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let waiter = &mut self.answers.0.lock()[self.key];
        if waiter.answer.is_none() {
            waiter.waker = Some(cx.waker().clone());
        }
        waiter.answer.take().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        // Its waker is dropped only once the lock is free.
        let _waiter = self.answers.0.lock().remove(self.key);
    }
}

fn hash(subject: &str) -> u64 {
    foldhash::quality::FixedState::default().hash_one(subject)
}

fn is_stream_answer(message: &Message) -> bool {
    let starts = |with: &str| message.payload.starts_with(with.as_bytes());
    let has_sequence = || message.payload.windows(6).any(|window| window == b"\"seq\":");
    message.headers.is_none() && (starts(r#"{"stream":""#) || starts(r#"{"error":{"code":"#)) && has_sequence()
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn stored() -> Message {
        let (subject, payload) = ("inbox".into(), r#"{"stream":"S","seq":1}"#.into());
        Message { subject, reply: None, payload, headers: None, status: None, description: None, length: 0 }
    }

    #[test]
    fn a_late_answer_does_not_confirm_the_next_request() {
        let answers = Answers::default();
        let abandoned = answers.expect("a", Wants::StreamAnswer).token();
        let mut next = answers.expect("a", Wants::StreamAnswer);
        answers.hear(abandoned, stored());
        assert!((&mut next).now_or_never().is_none());
        answers.hear(next.token(), stored());
        assert!(matches!(next.now_or_never(), Some(Ok(_))));
    }

    #[test]
    fn a_stream_has_a_whole_period_to_answer() {
        let answers = Answers::default();
        let mut awaited = answers.expect("a", Wants::StreamAnswer);
        answers.time_out_streams();
        assert!((&mut awaited).now_or_never().is_none());
        answers.time_out_streams();
        assert!(matches!(awaited.now_or_never(), Some(Err(LinkError::Timeout))));
    }
}
