//! The time and the peak memory of the commands that run to an end.

use std::path::Path;
use std::process::{self, ExitCode};
use std::time::Instant;
use std::{env, fs};

use anyhow::Result;
use sandpost_tests::{Message, Output, in_time, sandpost_binary};
use serde_json::Value;

use crate::figures::{Metric, Sample, millis};
use crate::input::{Input, Ledger};
use crate::native::price::price;
use crate::setup::Module;
use crate::stage::{Runner, Stage};
use crate::usage::children_peak_mib;

const EVENTS_FILE: &str = "events.jsonl";

#[derive(Clone, Copy)]
pub enum Command {
    Pipe,
    /// Sized by the number of routes in the manifest, not by events.
    Check,
    FailedRetry,
    Test,
    Diff,
}

impl Command {
    pub async fn run(self, runner: &Runner, input: &Input, size: usize) -> Sample {
        let mut stage = Stage::with_streams(runner, input).await;
        let mut ledger = Ledger::new(input);
        let events = ledger.issue_messages(size);
        stage.project().write(EVENTS_FILE, events.iter().map(|event| event.to_line() + "\n").collect::<String>());
        let (sample, output) = match self {
            Self::Pipe => warm(&stage, &["pipe"]).await,
            Self::Check => warm(&stage, &["check"]).await,
            Self::FailedRetry => retry_failed(&mut stage, events).await,
            Self::Test => {
                stage.project().write("tests/prices.toml", events.iter().enumerate().map(case).collect::<String>());
                warm(&stage, &["test"]).await
            }
            Self::Diff => {
                stage.project().write("candidate.wasm", Module::Variant(0).bytes());
                warm(&stage, &["diff", "job", "candidate.wasm", "--file", EVENTS_FILE]).await
            }
        };
        match self {
            Self::Pipe => _ = ledger.close(&output.messages()),
            Self::Check => assert!(!output.stdout.contains("warning"), "{output:?}"),
            Self::FailedRetry => {
                stage.start().await;
                stage.stored(&ledger).await;
                stage.audit(&mut ledger).await;
            }
            Self::Test | Self::Diff => assert!(ends_with_count(&output.stdout, size), "not {size}: {output:?}"),
        }
        sample
    }
}

/// Fails the events through a wrong `emits`, mends that, and sends them back while no host runs.
async fn retry_failed(stage: &mut Stage<'_>, events: Vec<Message>) -> (Sample, Output) {
    let manifest = fs::read_to_string(stage.project().path("sandpost.toml")).unwrap();
    let count = events.len();
    stage.project().set_manifest(&manifest.replace("priced.orders", "elsewhere"));
    stage.bus.publish_all(events).await;
    stage.start().await;
    stage.filled("bench-failed", count).await;
    stage.host().stop().await;
    stage.project().set_manifest(&manifest);
    metered(stage, &["failed", "retry", "--all"]).await
}

fn case((number, event): (usize, &Message)) -> String {
    let output = Message::new("priced.orders", price(&event.payload).unwrap());
    let table = |name, message: &Message| {
        format!("[[case.{name}]]\nsubject = '{}'\ndata = {}\n", message.subject, inline_toml(&message.data()))
    };
    format!("[[case]]\nname = 'order o{number}'\n{}{}", table("in", event), table("out", &output))
}

fn inline_toml(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(inline_toml).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => {
            let pairs: Vec<_> = fields.iter().map(|(key, value)| format!("{key} = {}", inline_toml(value))).collect();
            format!("{{ {} }}", pairs.join(", "))
        }
        scalar => scalar.to_string(),
    }
}

/// Whether the summary at the end counts all the cases or events.
fn ends_with_count(stdout: &str, count: usize) -> bool {
    let summary = stdout.lines().rev().take(3).collect::<Vec<_>>().join(" ").replace(',', "");
    summary.split(|letter: char| !letter.is_alphanumeric()).any(|word| word == count.to_string())
}

/// Runs the command twice, so that the compile cache is warm for the run that counts.
async fn warm(stage: &Stage<'_>, arguments: &[&str]) -> (Sample, Output) {
    metered(stage, arguments).await;
    metered(stage, arguments).await
}

/// A child's peak memory starts from its parent's, so a fresh, small copy of this program is the parent.
async fn metered(stage: &Stage<'_>, arguments: &[&str]) -> (Sample, Output) {
    let path = |name| stage.project().path(name);
    let mut command = tokio::process::Command::new(env::current_exe().unwrap());
    command.arg("meter").arg(path("figures")).arg(sandpost_binary()).args(arguments).current_dir(path(""));
    command.env_clear().env("XDG_CACHE_HOME", path("cache")).env("NATS_URL", stage.server.url());
    command.stdin(fs::File::open(path(EVENTS_FILE)).unwrap()).kill_on_drop(true);
    let ended = in_time("a command to end", command.output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    let output = Output { code: ended.status.code(), stdout: text(ended.stdout), stderr: text(ended.stderr) }.exits(0);
    let [time, peak]: [f64; 2] = serde_json::from_slice(&fs::read(path("figures")).unwrap()).unwrap();
    ([(Metric::Millis, time), (Metric::PeakMib, peak)].into(), output)
}

/// The parent's side of [`metered`]: runs the program, and writes its time and peak memory to `figures`.
pub fn meter(figures: &Path, program: &Path, arguments: &[String]) -> Result<ExitCode> {
    let started = Instant::now();
    let status = process::Command::new(program).args(arguments).status()?;
    fs::write(figures, serde_json::to_vec(&[millis(started.elapsed()), children_peak_mib()])?)?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
