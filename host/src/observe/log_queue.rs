//! Keeps a host from waiting for whoever reads its standard error: lines queue for a thread that writes them, and those
//! that do not fit are dropped and counted.
//!
//! Until [`start`] a line is written at once, which suits a command that ends: it loses nothing, and its log stays in
//! order with what it prints.

use std::{
    collections::VecDeque,
    io::{self, Write},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tracing_subscriber::fmt::MakeWriter;

const MAX_BYTES: usize = 8 << 20;
/// Plugins' lines are dropped first, so that they cannot crowd out the host's own.
const MAX_BYTES_FOR_PLUGINS: usize = MAX_BYTES / 4 * 3;
/// How long an exit waits for the reader.
const FLUSH_TIME: Duration = Duration::from_secs(2);
/// How often a reader that never catches up is told what it has missed.
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

static IS_STARTED: AtomicBool = AtomicBool::new(false);
static QUEUE: Mutex<Queue> = Mutex::new(Queue { lines: VecDeque::new(), bytes: 0, dropped: 0 });
static FILLED: Condvar = Condvar::new();
static EMPTIED: Condvar = Condvar::new();

struct Queue {
    lines: VecDeque<Box<[u8]>>,
    /// Includes the line that is being written.
    bytes: usize,
    dropped: u64,
}

pub fn start() -> io::Result<()> {
    std::thread::Builder::new().name("log".into()).stack_size(256 << 10).spawn(write_lines)?;
    IS_STARTED.store(true, Relaxed);
    Ok(())
}

pub fn dropped_lines() -> u64 {
    QUEUE.lock().dropped
}

/// Waits until the reader has every line, but not for ever.
pub fn flush() {
    EMPTIED.wait_while_for(&mut QUEUE.lock(), |queue| queue.bytes > 0, FLUSH_TIME);
}

/// Writes a line that is not in the log's format, in order with the log.
pub fn print(line: &str) {
    Writer { max_bytes: MAX_BYTES }.put(format!("{line}\n").as_bytes());
}

/// The log's destination.
pub struct Stderr;

impl MakeWriter<'_> for Stderr {
    type Writer = Writer;

    fn make_writer(&self) -> Writer {
        Writer { max_bytes: MAX_BYTES }
    }

    fn make_writer_for(&self, line: &tracing::Metadata<'_>) -> Writer {
        let max_bytes = match line.target() {
            "plugin" => MAX_BYTES_FOR_PLUGINS,
            // The count of dropped lines, which must not be dropped itself.
            module_path!() => usize::MAX,
            _ => MAX_BYTES,
        };
        Writer { max_bytes }
    }
}

/// Takes each write as one whole line, which is how the log's formatter writes.
pub struct Writer {
    max_bytes: usize,
}

impl Writer {
    fn put(&self, line: &[u8]) {
        if !IS_STARTED.load(Relaxed) {
            // There is nowhere to report that standard error is closed.
            let _ = write_line(line);
            return;
        }
        let mut queue = QUEUE.lock();
        if queue.bytes + line.len() > self.max_bytes {
            queue.dropped += 1;
        } else {
            queue.bytes += line.len();
            queue.lines.push_back(line.into());
            FILLED.notify_one();
        }
    }
}

impl Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.put(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_lines() {
    let mut reported = 0;
    let mut reported_at = Instant::now();
    let mut queue = QUEUE.lock();
    loop {
        let Some(line) = queue.lines.pop_front() else {
            EMPTIED.notify_all();
            FILLED.wait(&mut queue);
            continue;
        };
        let is_written = MutexGuard::unlocked(&mut queue, || write_line(&line).is_ok());
        queue.dropped += u64::from(!is_written);
        let count = queue.dropped - reported;
        if is_written && count > 0 && (queue.lines.is_empty() || reported_at.elapsed() > REPORT_INTERVAL) {
            reported += count;
            reported_at = Instant::now();
            MutexGuard::unlocked(&mut queue, || {
                tracing::warn!(count, "dropped {count} log lines, because standard error was not being read");
            });
        }
        // Subtracted last, so that a flush also waits for the warning about dropped lines.
        queue.bytes -= line.len();
    }
}

fn write_line(mut line: &[u8]) -> io::Result<()> {
    let mut stderr = io::stderr().lock();
    while !line.is_empty() {
        match stderr.write(line) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => line = &line[written..],
            // Any process that shares the pipe can make it non-blocking, and a full pipe is not a closed one.
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                std::thread::sleep(Duration::from_millis(1));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
