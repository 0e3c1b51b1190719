//! Outputs that are confirmed together.
//!
//! Those to a stream share a reply subject, since looking up a new one for each is a tenth of the server's work on an
//! event. Those that no stream captures share a round trip.

use std::{iter::repeat_n, rc::Rc, time::Duration};

use async_nats::Subject;
use futures_util::FutureExt;
use local_channel::mpsc;
use sandpost_core::{event::Post, header};

use super::{
    Nats,
    answers::{Awaited, SubjectHashes, Wants},
    destination::Destination,
    info::StreamInfo,
    link::{Link, Mark},
};

/// Doubt can take ten seconds to arise, and the stream must then still know what it has.
const LEAST_DUPLICATE_WINDOW: Duration = Duration::from_secs(30);

/// Where a batch goes: to a stream that drops repeats, or to none.
pub struct Target(Option<Rc<StreamInfo>>);

pub struct Batch<'a> {
    nats: &'a Nats,
    target: Target,
    proof: Proof<'a>,
}

enum Proof<'a> {
    Answers {
        awaited: Awaited<'a>,
        reply: Subject,
        subjects: SubjectHashes,
        sent: usize,
    },
    RoundTrip {
        mark: Mark,
        /// Each sending holds a sender until it is done, and speaks only if it fails.
        sendings: (mpsc::Sender<()>, mpsc::Receiver<()>),
    },
}

/// Not all of a batch is known to have been accepted.
#[derive(Default)]
pub struct Doubt<'a>(Option<(&'a Link, Mark)>);

impl Doubt<'_> {
    /// Whether this output has to be posted again.
    pub fn extends_to(&self, output: &Post) -> bool {
        self.0.is_none_or(|(link, mark)| link.verify(&output.subject, mark).is_err())
    }
}

impl Nats {
    /// None if `outputs` cannot go in one batch.
    pub fn target_for(&self, outputs: &[Post]) -> Option<Target> {
        let target = |output: &Post| match self.destination(&output.subject) {
            Destination::Stream(stream) => Some(Target(Some(stream))),
            Destination::Core => Some(Target(None)),
            Destination::SomeStream | Destination::Missing(_) | Destination::Unknown(_) => None,
        };
        let mut targets = outputs.iter().map(target);
        let first = targets.next()??;
        let suits = first.0.as_ref().is_none_or(|stream| {
            stream.config.duplicate_window >= LEAST_DUPLICATE_WINDOW
                && outputs.iter().all(|output| header::first(&output.headers, header::MESSAGE_ID).is_some())
        });
        (suits && targets.all(|other| other.as_ref() == Some(&first))).then_some(first)
    }

    /// None during an outage, through which the client would queue it.
    pub fn open_batch(&self, target: Target) -> Option<Batch<'_>> {
        self.link.is_connected().then(|| {
            let proof = if target.0.is_some() {
                let (awaited, reply) = self.link.expect(SubjectHashes::default(), Wants::Tally(Box::default()));
                Proof::Answers { awaited, reply, subjects: SubjectHashes::default(), sent: 0 }
            } else {
                Proof::RoundTrip { mark: self.link.mark(), sendings: mpsc::channel() }
            };
            Batch { nats: self, target, proof }
        })
    }
}

impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Rc::as_ptr) == other.0.as_ref().map(Rc::as_ptr)
    }
}

impl<'a> Batch<'a> {
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// They belong to the batch at once, and are sent by the future.
    pub fn add(&mut self, outputs: Vec<Post>) -> impl Future<Output = ()> + use<'a> {
        let link = &*self.nats.link;
        let (reply, sending) = match &mut self.proof {
            Proof::Answers { reply, subjects, sent, .. } => {
                *sent += outputs.len();
                outputs.iter().for_each(|output| subjects.add(&output.subject));
                (Some(reply.clone()), None)
            }
            Proof::RoundTrip { sendings, .. } => (None, Some(sendings.0.clone())),
        };
        async move {
            let replies = repeat_n(reply, outputs.len());
            for (output, reply) in outputs.into_iter().zip(replies) {
                // Where answers are counted, the lack of one says enough.
                if let (Err(_), Some(sending)) = (link.publish(output, reply).await, &sending) {
                    let _ = sending.send(());
                }
            }
        }
    }

    /// Must follow in the same turn, before any answer can have come.
    pub fn close(self) -> impl Future<Output = Result<(), Doubt<'a>>> + use<'a> {
        let Self { nats, proof, .. } = self;
        match proof {
            Proof::Answers { awaited, subjects, sent, .. } => {
                awaited.close(sent, subjects);
                awaited.map(|answer| answer.map(drop).map_err(|_| Doubt::default())).left_future()
            }
            Proof::RoundTrip { mark, sendings: (_, failures) } => round_trip(nats, mark, failures).right_future(),
        }
    }
}

async fn round_trip(nats: &Nats, mark: Mark, mut failures: mpsc::Receiver<()>) -> Result<(), Doubt<'_>> {
    if failures.recv().await.is_some() || nats.barrier.pass().await.is_err() {
        return Err(Doubt::default());
    }
    if nats.link.mark() == mark { Ok(()) } else { Err(Doubt(Some((&nats.link, mark)))) }
}
