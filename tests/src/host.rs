//! A running `sandpost` process and its log.

use std::io::{BufRead, BufReader, PipeReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tokio::sync::{Mutex, OwnedMutexGuard, watch};

use crate::{eventually, in_time, panics};

/// How much of the log a failed test prints.
const LINES_SHOWN: usize = 80;
/// How long the log may take to end after a kill. A child of the host, such as a compiler, can hold it open.
const LOG_END_TIME: Duration = Duration::from_secs(2);

/// Killed on drop, when the test fails if the host has panicked. A failing test prints the end of its log.
pub struct Host {
    process: Child,
    log: watch::Receiver<Vec<String>>,
    /// The log is not read while a test holds this.
    reading: Arc<Mutex<()>>,
}

impl Host {
    /// What it prints counts as part of its log.
    pub(crate) fn spawn(mut command: Command) -> Self {
        let (output, input) = std::io::pipe().unwrap();
        command.stdin(Stdio::null()).stdout(input.try_clone().unwrap()).stderr(input);
        let process = command.spawn().expect("cannot start sandpost; `cargo xtask test` builds it");
        let reading = Arc::new(Mutex::new(()));
        let log = collect_lines(output, reading.clone());
        Self { process, log, reading }
    }

    /// Waits for the `ready` line.
    pub async fn ready(self) -> Self {
        self.wait("the ready line", |log| log.iter().any(|line| says_ready(line))).await;
        self
    }

    pub fn is_ready(&self) -> bool {
        self.log.borrow().iter().any(|line| says_ready(line))
    }

    pub fn log(&self) -> String {
        self.log.borrow().join("\n")
    }

    /// The lines so far that contain all of `words`.
    pub fn lines(&self, words: &[&str]) -> Vec<String> {
        self.log.borrow().iter().filter(|line| has_all(line, words)).cloned().collect()
    }

    /// Waits for the first line that contains all of `words`.
    pub async fn wait_for_log(&self, words: &[&str]) -> String {
        self.wait_for_nth_log(1, words).await
    }

    /// Waits for the `nth` such line, counting from 1.
    pub async fn wait_for_nth_log(&self, nth: usize, words: &[&str]) -> String {
        let enough = |log: &Vec<String>| log.iter().filter(|line| has_all(line, words)).count() >= nth;
        self.wait(&format!("log line {nth} with {words:?}"), enough).await;
        self.lines(words).swap_remove(nth - 1)
    }

    /// Stops reading the log until the result is dropped, so that the host's pipe fills.
    pub async fn stall_log(&self) -> OwnedMutexGuard<()> {
        self.reading.clone().lock_owned().await
    }

    /// A figure from the `route totals` line of a host that has stopped.
    pub fn total(&self, route: &str, figure: &str) -> usize {
        let lines = self.lines(&["route totals", &format!("route={route} ")]);
        let fields = lines.iter().flat_map(|line| line.split(' ')).filter_map(|field| field.split_once('='));
        let values = fields.filter(|(name, _)| *name == figure).map(|(_, value)| value.parse::<usize>().unwrap());
        values.reduce(|sum, value| sum + value).unwrap_or_else(|| panic!("no total of {figure} for {route}"))
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once the process is reaped, its id may be another's.
        assert_eq!(self.process.try_wait().unwrap(), None, "the host has exited");
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Sends SIGTERM and asserts a clean exit.
    pub async fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.exit_code().await, Some(0));
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    /// Waits for the process and its log to end. None means that a signal ended it.
    pub async fn exit_code(&mut self) -> Option<i32> {
        in_time("the host's log to end", self.log.wait_for(|_| false)).await.ok();
        self.process_exit_code().await
    }

    /// Waits for the process alone, whose log may be stalled.
    pub async fn process_exit_code(&mut self) -> Option<i32> {
        eventually("the host to exit", async || self.process.try_wait().unwrap()).await.code()
    }

    async fn wait(&self, what: &str, holds: impl FnMut(&Vec<String>) -> bool) {
        let mut log = self.log.clone();
        assert!(in_time(what, log.wait_for(holds)).await.is_ok(), "the host exited before {what}");
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.kill();
        let deadline = Instant::now() + LOG_END_TIME;
        while self.log.has_changed().is_ok() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        let log = self.log.borrow();
        if std::thread::panicking() {
            let skipped = log.len().saturating_sub(LINES_SHOWN);
            eprintln!("--- log of host {}, from line {}\n{}", self.pid(), skipped + 1, log[skipped..].join("\n"));
        } else {
            panics::assert_none(log.iter().map(String::as_str));
        }
    }
}

fn collect_lines(output: PipeReader, reading: Arc<Mutex<()>>) -> watch::Receiver<Vec<String>> {
    let (sender, receiver) = watch::channel(Vec::new());
    std::thread::spawn(move || {
        for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
            drop(reading.blocking_lock());
            sender.send_modify(|log| log.push(String::from_utf8_lossy(&line).into_owned()));
        }
    });
    receiver
}

fn has_all(line: &str, words: &[&str]) -> bool {
    words.iter().all(|word| line.contains(word))
}

fn says_ready(line: &str) -> bool {
    line.split(|letter: char| !letter.is_alphanumeric()).any(|word| word == "ready")
}
