//! Decides which messages go to their stream in a batch.

use std::{
    cell::{Cell, RefCell},
    rc::{Rc, Weak},
    time::{Duration, Instant},
};

use async_nats::Subject;
use sandpost_core::{event::Post, header};

use crate::adapters::nats::client::{
    batch::{Batches, Verdict},
    connection::Connection,
    info::StreamInfo,
    tally::Tally,
};

/// An unconfirmed batch is sent again, up to ten seconds later, and the stream must then still know what it has.
const LEAST_DUPLICATE_WINDOW: Duration = Duration::from_secs(30);
/// While a stream refuses messages, batches would only have each sent twice.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

/// One for each stream that has been written to since the directory last listed it.
#[derive(Default)]
pub struct StreamBatches(RefCell<Vec<OfStream>>);

struct OfStream {
    stream: Weak<StreamInfo>,
    batches: Batches<()>,
    last_failure: Rc<Cell<Option<Instant>>>,
}

impl StreamBatches {
    /// Returns the reply subject for `post`, and its batch's verdict. None if it must go by itself.
    pub fn join(
        &self,
        connection: &Connection,
        stream: &Rc<StreamInfo>,
        post: &Post,
    ) -> Option<(Subject, Verdict<()>)> {
        header::first(&post.headers, header::MESSAGE_ID)?;
        if stream.config.duplicate_window < LEAST_DUPLICATE_WINDOW {
            return None;
        }
        let mut all = self.0.borrow_mut();
        let index = all.iter().position(|known| known.stream.as_ptr() == Rc::as_ptr(stream)).unwrap_or_else(|| {
            all.retain(|known| known.stream.strong_count() > 0);
            all.push(OfStream {
                stream: Rc::downgrade(stream),
                batches: Batches::default(),
                last_failure: Rc::default(),
            });
            all.len() - 1
        });
        let OfStream { batches, last_failure, .. } = &mut all[index];
        if last_failure.get().is_some_and(|failed| failed.elapsed() < PAUSE_AFTER_FAILURE) {
            return None;
        }
        last_failure.set(None);
        Some(batches.join(connection, &post.subject, Tally::of_publishes, |answers| {
            let last_failure = last_failure.clone();
            async move { answers.await.map(drop).map_err(|_| last_failure.set(Some(Instant::now()))) }
        }))
    }
}
