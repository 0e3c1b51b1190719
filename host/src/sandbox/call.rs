//! One call of a plugin: what goes in, what comes out, and the time that it may take.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::Poll,
    time::{Duration, Instant},
};

use compact_str::CompactString;
use sandpost_core::{
    event::Event,
    header::{self, Header},
    outcome::Outcome,
};
use tokio::time::Sleep;

use super::RouteContext;

/// The function to call.
pub enum Entry {
    Handle,
    Enter,
    Leave(Outcome),
}

impl Entry {
    /// Whether the call carries a handler's outputs, which cannot be published until it ends.
    pub fn is_leave(&self) -> bool {
        matches!(self, Self::Leave(_))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Handle => "handle",
            Self::Enter => "enter",
            Self::Leave(_) => "leave",
        }
    }
}

pub struct Call {
    pub context: Arc<RouteContext>,
    pub route: CompactString,
    pub entry: Entry,
    pub event: Arc<Event>,
    pub attempt: u32,
    /// The trace context for whatever the call sends.
    pub trace: Vec<Header>,
    pub stopwatch: Stopwatch,
}

pub enum Verdict {
    /// Only from an interceptor's `enter`.
    Proceed(Arc<Event>),
    Ended(Outcome),
}

impl Verdict {
    /// The bytes of the messages that the call returned.
    pub fn returned_bytes(&self) -> usize {
        let Self::Ended(Ok(messages)) = self else { return 0 };
        messages.iter().map(|message| message.payload.len() + header::wire_size(&message.headers)).sum()
    }
}

/// Times a call, leaving out what it spends waiting for a core or for memory: a busy host is not the plugin's fault.
#[derive(Default)]
pub struct Stopwatch {
    excused_ns: AtomicU64,
}

impl Stopwatch {
    pub async fn excusing<T>(&self, wait: impl Future<Output = T>) -> T {
        const OPEN_ENDED_NS: u64 = 365 * 24 * 3600 * 1_000_000_000;
        let began = Instant::now();
        self.excused_ns.fetch_add(OPEN_ENDED_NS, Relaxed);
        let result = wait.await;
        self.excused_ns.fetch_sub(OPEN_ENDED_NS - began.elapsed().as_nanos() as u64, Relaxed);
        result
    }

    /// Runs `work` for at most `limit` from `began`. Work that never has to wait never sets a timer.
    pub fn within<T>(
        &self,
        began: Instant,
        limit: Duration,
        mut work: Pin<&mut impl Future<Output = T>>,
    ) -> impl Future<Output = Option<T>> {
        let mut timer = None::<Pin<Box<Sleep>>>;
        let excused_before = self.excused_ns.load(Relaxed);
        poll_fn(move |cx| {
            if let Poll::Ready(result) = work.as_mut().poll(cx) {
                return Poll::Ready(Some(result));
            }
            let excused = Duration::from_nanos(self.excused_ns.load(Relaxed) - excused_before);
            let deadline = (began + limit + excused).into();
            let timer = timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
            if timer.deadline() != deadline {
                timer.as_mut().reset(deadline);
            }
            timer.as_mut().poll(cx).map(|()| None)
        })
    }
}
