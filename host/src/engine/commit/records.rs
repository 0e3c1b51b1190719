//! Stores one record, and keeps trying for as long as its job can wait.

use std::time::Duration;

use sandpost_core::{
    names::Queue,
    record::{Encoded, Record},
};

use super::{NEXT_EVENT_WITHIN, Refusal, outputs::describe};
use crate::{
    backoff::Backoff,
    clock::Clock,
    engine::ports::{Guarantee, Outlook, Store, Unaccepted},
    observe::hindrances::Hindrance,
};

/// A head that waited out a longer outage could find that its parts have been swept away.
const LONGEST_TRY_IN_PARTS: Duration = Duration::from_secs(14);

/// For a record that no delivery is waiting on. It returns only once the store has it.
pub async fn write_record(store: &impl Store, record: &Record, queue: Queue<'_>) {
    let consumer = if let Queue::Retry { consumer } = queue { Some(consumer) } else { None };
    let clock = Clock::system();
    RecordWrite::new(store, &clock, record, queue, consumer, Guarantee::AtLeastOnce).write_at_least_once().await;
}

pub struct RecordWrite<'a, S> {
    store: &'a S,
    clock: &'a Clock,
    /// It is encoded once, so that every try sends the same ids.
    encoded: Encoded,
    queue: Queue<'a>,
    /// The consumer of the route that is held up while this waits.
    consumer: Option<&'a str>,
    guarantee: Guarantee,
}

impl<'a, S: Store> RecordWrite<'a, S> {
    pub fn new(
        store: &'a S,
        clock: &'a Clock,
        record: &Record,
        queue: Queue<'a>,
        consumer: Option<&'a str>,
        guarantee: Guarantee,
    ) -> Self {
        Self { store, clock, encoded: store.encode(record, queue), queue, consumer, guarantee }
    }

    /// It can fail only if it is to be tried at most once.
    pub async fn write(mut self) -> Result<(), Refusal> {
        if self.guarantee == Guarantee::AtLeastOnce {
            self.write_at_least_once().await;
            return Ok(());
        }
        self.try_once().await.map_err(|unaccepted| {
            if unaccepted.outlook != Outlook::Never {
                let mut hindrance = Hindrance::default();
                hindrance
                    .set(self.consumer, format_args!("cannot write to `{}`: {}", stream(&unaccepted), unaccepted.why));
                hindrance.linger(NEXT_EVENT_WITHIN);
            }
            Refusal::Final(describe(&unaccepted))
        })
    }

    pub async fn write_at_least_once(self) {
        self.write_if_room_by(Duration::MAX).await;
    }

    /// Returns false if the store is still full at the steady time `deadline`. It waits out any other obstacle.
    pub async fn write_if_room_by(mut self, deadline: Duration) -> bool {
        let mut backoff = Backoff::default();
        let mut hindrance = Hindrance::default();
        while let Err(unaccepted) = self.try_once().await {
            let Unaccepted { why, outlook, .. } = &*unaccepted;
            let stream = stream(&unaccepted);
            hindrance
                .set(self.consumer, format_args!("cannot write to `{stream}`, so events stay unacknowledged: {why}"));
            let next_try = self.clock.steady() + backoff.next_pause();
            if *outlook == Outlook::NoRoom && next_try >= deadline {
                self.store.discard_parts(&self.encoded, self.queue).await;
                self.clock.sleep_until(deadline).await;
                hindrance.linger(NEXT_EVENT_WITHIN);
                return false;
            }
            self.clock.sleep_until(next_try).await;
        }
        true
    }

    async fn try_once(&mut self) -> Result<(), Box<Unaccepted>> {
        if !self.encoded.parts.is_empty() {
            return Box::pin(self.try_in_parts()).await;
        }
        // The store gives back what it does not accept, so no copy has to wait here.
        let head = std::mem::take(&mut self.encoded.head);
        let written = self.store.write(vec![head], self.queue, self.guarantee).await;
        written.inspect_err(|unaccepted| self.encoded.head = unaccepted.posts[0].clone())
    }

    /// A large record is split into parts, and a head that points to them. Every try sends the parts too, because a
    /// store may sweep away parts that have long had no head.
    async fn try_in_parts(&self) -> Result<(), Box<Unaccepted>> {
        let Encoded { parts, head } = &self.encoded;
        let write_all = async {
            self.store.write(parts.clone(), self.queue, self.guarantee).await?;
            self.store.write(vec![head.clone()], self.queue, self.guarantee).await
        };
        tokio::select! {
            biased;
            () = self.clock.sleep(LONGEST_TRY_IN_PARTS) => {
                let why = "no answer came in time".to_owned();
                Err(Box::new(Unaccepted { posts: vec![head.clone()], why, stream: None, outlook: Outlook::Later }))
            }
            written = write_all => written,
        }
    }
}

fn stream(unaccepted: &Unaccepted) -> &str {
    unaccepted.stream.as_deref().unwrap_or("its stream")
}
