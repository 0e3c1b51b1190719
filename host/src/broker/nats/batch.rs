//! Outputs to one stream that share a reply subject, and so are confirmed together or not at all.
//!
//! The server looks up each new subject in its tree of subscriptions, which is a tenth of its work on an event.

use std::{rc::Rc, time::Duration};

use async_nats::Subject;
use futures_util::FutureExt;
use sandpost_core::event::Post;

use super::{
    Nats,
    answers::{Awaited, SubjectHashes, Wants},
    api::StreamInfo,
    link::Link,
};

/// A batch in doubt is posted again within seconds, and the stream must then still know what it has.
const LEAST_DUPLICATE_WINDOW: Duration = Duration::from_secs(30);

/// A stream that drops a repeated output.
pub struct BatchStream(Rc<StreamInfo>);

pub struct Batch<'a> {
    link: &'a Link,
    stream: BatchStream,
    awaited: Awaited<'a>,
    reply: Subject,
    subjects: SubjectHashes,
    sent: usize,
}

impl Nats {
    /// The stream to which `outputs`, each with its id, can go in a batch.
    pub fn batch_stream(&self, outputs: &[Post]) -> Option<BatchStream> {
        let mut streams = outputs.iter().map(|output| self.directory.capturing(&output.subject));
        let stream = streams.next()??;
        let fits = streams.all(|other| other.is_some_and(|other| Rc::ptr_eq(&other, &stream)))
            && Duration::from_nanos(stream.config.duplicate_window) >= LEAST_DUPLICATE_WINDOW
            && !self.would_drift(&stream.config, false);
        fits.then_some(BatchStream(stream))
    }

    /// None during an outage, through which the client would queue it.
    pub fn open_batch(&self, stream: BatchStream) -> Option<Batch<'_>> {
        let link = &*self.link;
        link.is_connected().then(|| {
            let (awaited, reply) = link.expect(SubjectHashes::default(), Wants::Tally(Box::default()));
            Batch { link, stream, awaited, reply, subjects: SubjectHashes::default(), sent: 0 }
        })
    }
}

impl<'a> Batch<'a> {
    pub fn is_for(&self, stream: &BatchStream) -> bool {
        Rc::ptr_eq(&self.stream.0, &stream.0)
    }

    /// They count at once, and are sent by the future.
    pub fn add(&mut self, outputs: Vec<Post>) -> impl Future<Output = ()> + use<'a> {
        self.sent += outputs.len();
        outputs.iter().for_each(|output| self.subjects.add(&output.subject));
        let (link, reply) = (self.link, self.reply.clone());
        async move {
            for output in outputs {
                // One that cannot be sent is never answered, which leaves the batch in doubt.
                let _ = link.publish(output, Some(&reply)).await;
            }
        }
    }

    /// Must follow in the same turn, before any answer can have come. The future says whether all were stored; if not,
    /// any of them may have been.
    pub fn close(self) -> impl Future<Output = bool> + use<'a> {
        self.awaited.close(self.sent, self.subjects);
        self.awaited.map(|answer| answer.is_ok())
    }
}
