//! The requests of one connection that await their answers, each known by the token in its reply subject.

use std::{
    hash::BuildHasher,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use async_nats::{Message, StatusCode};
use parking_lot::Mutex;
use sandpost_core::text::quoted;
use slotmap::{DefaultKey, Key, KeyData, SlotMap};
use smallvec::SmallVec;

use super::{connection::ConnectionError, tally::Tally};

const TOO_MANY_REQUESTS: u16 = 429;

/// The last part of a reply subject.
pub type Token = u64;

pub enum Wants {
    AnyAnswer,
    /// A core subscriber to a captured subject sees our reply subject, and may answer before the stream does.
    StreamAnswer,
    /// An answer to each of many messages. The last is given, if they confirm all.
    Tally(Box<Tally>),
}

/// The subjects that were published to, by which a denial finds those who wait.
#[derive(Default)]
pub struct SubjectHashes(SmallVec<[u64; 1]>);

impl SubjectHashes {
    pub fn of(subject: &str) -> Self {
        Self([hash(subject)].into())
    }

    fn add(&mut self, subject: &str) {
        let hash = hash(subject);
        if self.0.last() != Some(&hash) {
            self.0.push(hash);
        }
    }
}

/// A slot is used again at once, but under a new token, so a late answer finds nobody.
#[derive(Default)]
pub struct Answers(Mutex<SlotMap<DefaultKey, Waiter>>);

struct Waiter {
    subjects: SubjectHashes,
    wants: Wants,
    /// Whether it has lived through a call of [`Answers::time_out_streams`].
    aged: bool,
    waker: Option<Waker>,
    answer: Option<Result<Box<Message>, ConnectionError>>,
}

impl Waiter {
    /// The first answer counts.
    fn answer(&mut self, answer: Result<Box<Message>, ConnectionError>) {
        self.answer.get_or_insert(answer);
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl Answers {
    pub fn expect(self: &Arc<Self>, subjects: SubjectHashes, wants: Wants) -> Awaited {
        let waiter = Waiter { subjects, wants, aged: false, waker: None, answer: None };
        Awaited { answers: self.clone(), key: self.0.lock().insert(waiter) }
    }

    /// Adds a message on `subject` to a tally, unless that has had an answer or has failed.
    pub fn join_tally(&self, token: Token, subject: &str) -> bool {
        let mut waiters = self.0.lock();
        let Some(waiter) = waiters.get_mut(KeyData::from_ffi(token).into()) else { return false };
        let Wants::Tally(tally) = &mut waiter.wants else { return false };
        let has_joined = waiter.answer.is_none() && tally.join();
        if has_joined {
            waiter.subjects.add(subject);
        }
        has_joined
    }

    pub fn hear(&self, token: Token, message: Message) {
        let mut waiters = self.0.lock();
        let Some(waiter) = waiters.get_mut(KeyData::from_ffi(token).into()) else { return };
        match &mut waiter.wants {
            _ if message.status == Some(StatusCode::NO_RESPONDERS) => waiter.answer(Err(ConnectionError::NoResponders)),
            Wants::StreamAnswer if !is_stream_answer(&message) => {}
            Wants::Tally(tally) if tally.is_of_publishes() && !is_stream_answer(&message) => {}
            Wants::AnyAnswer | Wants::StreamAnswer => waiter.answer(Ok(Box::new(message))),
            Wants::Tally(tally) => {
                if let Some(is_confirmed) = tally.hear(&message.payload) {
                    waiter.answer(if is_confirmed { Ok(Box::new(message)) } else { Err(ConnectionError::Unconfirmed) });
                }
            }
        }
    }

    pub fn deny(&self, subject: &str) {
        let denied = hash(subject);
        self.fail(ConnectionError::Denied(quoted(subject)), |waiter| waiter.subjects.0.contains(&denied));
    }

    pub fn interrupt(&self) {
        self.fail(ConnectionError::Interrupted, |_| true);
    }

    /// Gives up on the streams' answers that were already awaited at the last call.
    pub fn time_out_streams(&self) {
        self.fail(ConnectionError::Timeout, |waiter| {
            !matches!(waiter.wants, Wants::AnyAnswer) && std::mem::replace(&mut waiter.aged, true)
        });
    }

    fn fail(&self, error: ConnectionError, mut is_meant: impl FnMut(&mut Waiter) -> bool) {
        for waiter in self.0.lock().values_mut() {
            if is_meant(waiter) {
                waiter.answer(Err(error.clone()));
            }
        }
    }
}

/// The answer to one request.
pub struct Awaited {
    answers: Arc<Answers>,
    key: DefaultKey,
}

impl Awaited {
    pub fn token(&self) -> Token {
        self.key.data().as_ffi()
    }
}

impl Future for Awaited {
    type Output = Result<Box<Message>, ConnectionError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let waiter = &mut self.answers.0.lock()[self.key];
        if waiter.answer.is_none() {
            waiter.waker = Some(cx.waker().clone());
        }
        waiter.answer.take().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Awaited {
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
    // The only one with a header block is from a stream that is flooded.
    let is_bare = message.headers.is_none() || message.status.is_some_and(|status| status == TOO_MANY_REQUESTS);
    is_bare && (starts(r#"{"stream":""#) || starts(r#"{"error":{"code":"#)) && has_sequence()
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn stored() -> Message {
        let subject = "inbox".into();
        let payload = r#"{"stream":"S","seq":1}"#.into();
        Message { subject, reply: None, payload, headers: None, status: None, description: None, length: 0 }
    }

    #[test]
    fn a_late_answer_does_not_confirm_the_next_request() {
        let answers = Arc::new(Answers::default());
        let abandoned = answers.expect(SubjectHashes::of("a"), Wants::StreamAnswer).token();
        let mut next = answers.expect(SubjectHashes::of("a"), Wants::StreamAnswer);
        answers.hear(abandoned, stored());
        assert!((&mut next).now_or_never().is_none());
        answers.hear(next.token(), stored());
        assert!(matches!(next.now_or_never(), Some(Ok(_))));
    }

    #[test]
    fn a_flooded_stream_is_heard_without_waiting_for_the_timeout() {
        let refusal =
            r#"{"error":{"code":429,"err_code":10167,"description":"too many requests"},"stream":"S","seq":0}"#;
        let status = StatusCode::from_u16(429).ok();
        let headers = Some(Default::default());
        let flooded = Message { payload: refusal.into(), status, headers, ..stored() };
        let answers = Arc::new(Answers::default());
        let [lone, batch] = [Wants::StreamAnswer, Wants::Tally(Box::new(Tally::of_publishes()))]
            .map(|wants| answers.expect(SubjectHashes::of("a"), wants));
        assert!(answers.join_tally(batch.token(), "a"));
        answers.hear(lone.token(), flooded.clone());
        answers.hear(batch.token(), flooded);
        assert_eq!(lone.now_or_never().unwrap().unwrap().payload, refusal);
        assert!(matches!(batch.now_or_never(), Some(Err(ConnectionError::Unconfirmed))));
    }

    #[test]
    fn a_stream_has_a_whole_period_to_answer() {
        let answers = Arc::new(Answers::default());
        let mut awaited = answers.expect(SubjectHashes::of("a"), Wants::StreamAnswer);
        answers.time_out_streams();
        assert!((&mut awaited).now_or_never().is_none());
        answers.time_out_streams();
        assert!(matches!(awaited.now_or_never(), Some(Err(ConnectionError::Timeout))));
    }
}
