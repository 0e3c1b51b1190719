//! Carries what a guest logs or prints into the host's log: redacted, bounded, and on one line.

use std::{
    collections::VecDeque,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use parking_lot::Mutex;
use sandpost_core::text::one_line;
use tokio::io::AsyncWrite;
use wasmtime_wasi::{
    cli::{IsTerminal, StdoutStream},
    p2::{OutputStream, Pollable, StreamResult},
};

use super::{Call, bindings::log::Level, plugin::Profile};
use crate::observe::repeats;

pub const MAX_MESSAGE_BYTES: usize = 4 << 10;
const STDERR_TAIL_BYTES: usize = 4 << 10;
const MAX_WRITE_BYTES: usize = 64 << 10;

pub fn log(profile: &Profile, call: &Call, level: Level, message: &str) {
    macro_rules! emit {
        ($level:ident) => {
            if tracing::enabled!(target: "plugin", tracing::Level::$level) && repeats::allow(&profile.log_topic, repeats::GUEST) {
                let plugin = &profile.spec.name;
                let route = &call.route;
                let event = &call.event.id;
                let message = profile.secrets.excerpt(message, MAX_MESSAGE_BYTES);
                tracing::event!(target: "plugin", tracing::Level::$level, %plugin, %route, %event, "{}", one_line(&message));
            }
        };
    }
    match level {
        Level::Debug => emit!(DEBUG),
        Level::Info => emit!(INFO),
        Level::Warn => emit!(WARN),
        Level::Error => emit!(ERROR),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    Stdout,
    Stderr,
}

/// An instance's standard output and standard error.
pub struct Stdio {
    profile: Arc<Profile>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    call: Option<Arc<Call>>,
    /// The line that each channel has begun.
    unfinished: [Vec<u8>; 2],
    stderr_tail: VecDeque<u8>,
}

impl Stdio {
    pub fn new(profile: Arc<Profile>, call: Option<Arc<Call>>) -> Arc<Self> {
        Arc::new(Self { profile, state: Mutex::new(State { call, ..State::default() }) })
    }

    pub fn begin_call(&self, call: &Arc<Call>) {
        self.state.lock().call = Some(call.clone());
    }

    /// Returns the end of what the call wrote to standard error.
    pub fn end_call(&self) -> String {
        let state = &mut *self.state.lock();
        self.finish_line(state, Channel::Stdout);
        self.finish_line(state, Channel::Stderr);
        state.call = None;
        String::from_utf8_lossy(&Vec::from(std::mem::take(&mut state.stderr_tail))).into_owned()
    }

    fn write(&self, channel: Channel, bytes: &[u8]) {
        let state = &mut *self.state.lock();
        // A little past the cut is kept, so that a secret across it is still recognised.
        let kept = MAX_MESSAGE_BYTES + self.profile.secrets.reach() + 1;
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let line = &mut state.unfinished[channel as usize];
            line.extend_from_slice(&piece[..piece.len().min(kept - line.len())]);
            if piece.ends_with(b"\n") {
                self.finish_line(state, channel);
            }
        }
    }

    fn finish_line(&self, state: &mut State, channel: Channel) {
        let bytes = std::mem::take(&mut state.unfinished[channel as usize]);
        let line = String::from_utf8_lossy(bytes.trim_ascii_end());
        let Some(call) = state.call.as_ref().filter(|_| !line.is_empty()) else { return };
        log(&self.profile, call, if channel == Channel::Stdout { Level::Info } else { Level::Warn }, &line);
        if channel == Channel::Stderr {
            let tail = &mut state.stderr_tail;
            tail.extend(self.profile.secrets.excerpt(&line, MAX_MESSAGE_BYTES).bytes().chain([b'\n']));
            tail.drain(..tail.len().saturating_sub(STDERR_TAIL_BYTES));
        }
    }
}

/// An instance's standard output or standard error, as WASI sees it. It never blocks and never fills.
#[derive(Clone)]
pub struct Stream(pub Arc<Stdio>, pub Channel);

impl IsTerminal for Stream {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Stream {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }
}

#[async_trait::async_trait]
impl Pollable for Stream {
    async fn ready(&mut self) {}
}

impl OutputStream for Stream {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        if bytes.len() > MAX_WRITE_BYTES {
            return Err(wasmtime_wasi::p2::StreamError::trap("wrote more than `check-write` allowed"));
        }
        self.0.write(self.1, &bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_WRITE_BYTES)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.write(self.1, bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
