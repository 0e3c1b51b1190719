//! The sources that a shard reads together, and how that reading stops.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{Stream, StreamExt, future::join_all};
use tokio_util::sync::CancellationToken;

use super::ports::{Delivery, Source};
use crate::clock::Clock;

/// How a shard needs the source of its stream's events to deliver them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Any,
    /// Every unacknowledged event, in the stream's order, with none missing. Only the lease's holder asks for this.
    OfStream,
}

/// They are read in rotation, so that neither a backlog nor a burst of retries holds up the other.
pub struct Sources<A> {
    sources: Vec<Box<dyn Source<A>>>,
    next: usize,
}

impl<A> Sources<A> {
    pub fn new(sources: Vec<Box<dyn Source<A>>>) -> Self {
        Self { sources, next: 0 }
    }

    pub(super) async fn close(self) {
        join_all(self.sources.into_iter().map(|source| source.close())).await;
    }
}

impl<A> Stream for Sources<A> {
    type Item = Delivery<A>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut has_ended = true;
        for _ in 0..self.sources.len() {
            let index = self.next;
            self.next = (index + 1) % self.sources.len();
            match self.sources[index].poll_next_unpin(cx) {
                Poll::Ready(Some(delivery)) => return Poll::Ready(Some(delivery)),
                Poll::Ready(None) => {}
                Poll::Pending => has_ended = false,
            }
        }
        if has_ended { Poll::Ready(None) } else { Poll::Pending }
    }
}

#[derive(Default)]
pub struct Stop {
    /// Once it is cancelled, nothing more is begun. The sources must end with it.
    pub ending: CancellationToken,
    /// Once it is cancelled, what is running has `finishing_time` left.
    pub hurry: CancellationToken,
    pub finishing_time: Duration,
}

impl Stop {
    /// Runs `work` to its end, or drops it when its time is up.
    pub async fn finish(&self, clock: &Clock, work: impl Future<Output = ()>) {
        let overdue = async {
            self.hurry.cancelled().await;
            clock.sleep(self.finishing_time).await;
        };
        tokio::select! {
            biased;
            () = work => {}
            () = overdue => tracing::warn!("some events did not finish in time and are being handed back"),
        }
    }
}
