//! A program that runs beside the demo, followed through its log.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

/// Long enough for a busy machine to compile the plugins.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Ends when dropped.
pub struct Process {
    name: String,
    child: Child,
    log: Receiver<String>,
    echo: bool,
}

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let name = command.get_program().to_string_lossy().into_owned();
        let started = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn();
        let mut child = started.with_context(|| format!("cannot start {name}"))?;
        let stderr = BufReader::new(child.stderr.take().context("stderr is not piped")?);
        let (sender, log) = mpsc::channel();
        thread::spawn(move || stderr.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Ok(Self { name, child, log, echo: false })
    }

    /// Prints the log as it is read.
    pub fn echoed(mut self) -> Self {
        self.echo = true;
        self
    }

    /// Returns the next line that has all these words.
    pub fn wait_for(&mut self, words: &[&str]) -> Result<String> {
        let deadline = Instant::now() + PATIENCE;
        let mut last = String::new();
        while let Ok(line) = self.log.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            self.show(&line);
            if words.iter().all(|word| line.split_whitespace().any(|found| found == *word)) {
                return Ok(line);
            }
            last = line;
        }
        bail!("{} never logged `{}`; its last line was: {last}", self.name, words.join(" "))
    }

    /// Passes over what has been logged so far.
    pub fn skip_to_now(&mut self) {
        for line in self.log.try_iter() {
            self.show(&line);
        }
    }

    fn show(&self, line: &str) {
        if self.echo {
            println!("   {line}");
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // After a failure, the cause is likely among these lines.
        self.skip_to_now();
        // These fail only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
