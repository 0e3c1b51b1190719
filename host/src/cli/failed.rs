//! `sandpost failed`: look at, retry or drop the events that have failed for good.

use std::{collections::BTreeSet, io::Write, time::Duration};

use anyhow::{Context, bail};
use futures_util::future::{join_all, try_join_all};
use sandpost_core::{
    job::Task,
    line::Line,
    manifest::Manifest,
    names::Queue,
    record::Record,
    text::{cut, nearest, one_line},
};
use serde::Serialize;

use super::{
    Project, Succeeded,
    output::{self, Json, Progress, count},
};
use crate::{
    adapters::nats::{Nats, store::DeadLetter},
    clock::Clock,
    engine::commit::write_record,
};

/// Entries are read this many at a time, and each may be as large as the server allows.
const BATCH: usize = 32;
const STORE_WITHIN: Duration = Duration::from_secs(30);

#[derive(clap::Subcommand)]
pub enum Failed {
    /// List the entries, oldest first
    List {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        output: Json,
    },
    /// Show entries in full: the event, the error, the backtrace and the last of standard error
    Show {
        #[command(flatten)]
        filter: Filter,
        /// Print each as a case for `sandpost test`, which passes once the event no longer fails
        #[arg(long, conflicts_with = "json")]
        as_test: bool,
        #[command(flatten)]
        output: Json,
    },
    /// Send events back to the route and step that failed, and to no other subscriber
    #[command(group = some_filter())]
    Retry {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        output: Json,
    },
    /// Delete entries
    #[command(group = some_filter())]
    Drop {
        #[command(flatten)]
        filter: Filter,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        output: Json,
    },
}

fn some_filter() -> clap::ArgGroup {
    clap::ArgGroup::new("which")
        .args(["ids", "id", "route", "older_than", "newer_than", "all"])
        .required(true)
        .multiple(true)
}

#[derive(clap::Args)]
pub struct Filter {
    /// Entries' numbers, as `list` shows them, or events' ids
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// The same, as an option
    #[arg(long, value_name = "ID")]
    id: Vec<String>,
    /// Only this route and those nested in it
    #[arg(long)]
    route: Option<String>,
    /// Only those that failed longer ago than this, such as 2h
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
    /// Only those that failed more recently than this
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    newer_than: Option<Duration>,
    /// Every entry
    #[arg(long)]
    all: bool,
}

impl Filter {
    async fn select(&self, nats: &Nats) -> anyhow::Result<Vec<DeadLetter>> {
        let (ids, now_ms): (BTreeSet<_>, _) = (self.ids.iter().chain(&self.id).collect(), Clock::system().now_ms());
        let in_route = |entry: &DeadLetter, route: &str| {
            entry.route.strip_prefix(route).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let wanted = |entry: &DeadLetter| {
            let age = Duration::from_millis(now_ms.saturating_sub(entry.failed_at_ms));
            (ids.is_empty() || ids.contains(&entry.event_id) || ids.contains(&entry.id.to_string()))
                && self.route.as_ref().is_none_or(|route| in_route(entry, route))
                && self.older_than.is_none_or(|least| age >= least)
                && self.newer_than.is_none_or(|most| age <= most)
        };
        let entries = nats.dead_letters().list(wanted).await?;
        let found: BTreeSet<_> = entries
            .iter()
            .filter(|_| !ids.is_empty())
            .flat_map(|it| [it.event_id.clone(), it.id.to_string()])
            .collect();
        if let Some(id) = ids.iter().find(|id| !found.contains(**id)) {
            bail!("there is no failed entry `{id}`; `sandpost failed list` shows those there are");
        }
        Ok(entries)
    }
}

impl Failed {
    pub async fn run(self, project: &Project) -> anyhow::Result<Succeeded> {
        let (nats, manifest) = project.connect().await?;
        let (Self::List { filter, output }
        | Self::Show { filter, output, .. }
        | Self::Retry { filter, output }
        | Self::Drop { filter, output, .. }) = &self;
        let entries = filter.select(&nats).await?;
        let routes = || manifest.routes().map(|route| route.path.as_str());
        // A route that has been removed can still have entries.
        if let Some(route) =
            filter.route.as_ref().filter(|route| entries.is_empty() && !routes().any(|known| known == *route))
        {
            let guess = nearest(route, routes()).map(|guess| format!("; did you mean `{guess}`?"));
            bail!("there is no route `{route}`{}", guess.unwrap_or_default());
        }
        match self {
            Self::List { .. } => list(&entries, output.json)?,
            Self::Show { as_test, .. } => {
                for entry in &entries {
                    let record = nats
                        .dead_letters()
                        .open(entry)
                        .await
                        .with_context(|| format!("cannot read entry {}", entry.id))?;
                    record.iter().try_for_each(|record| {
                        if as_test { show_as_test(entry, record) } else { show(entry, record, output.json) }
                    })?;
                }
            }
            Self::Retry { .. } => return retry(&nats, &manifest, &entries, output.json).await,
            Self::Drop { yes, .. } => return drop_all(&nats, &entries, yes, output.json).await,
        }
        Ok(Succeeded(true))
    }
}

fn list(entries: &[DeadLetter], json: bool) -> std::io::Result<()> {
    if json {
        let mut out = std::io::BufWriter::new(std::io::stdout().lock());
        entries.iter().try_for_each(|entry| output::json_line(&mut out, entry))?;
        return out.flush();
    }
    if entries.is_empty() {
        return writeln!(std::io::stdout(), "No failed events.");
    }
    let row = |it: &DeadLetter| {
        let (id, attempts) = (it.id.to_string(), it.attempts.to_string());
        [&*id, &it.failed_at, &it.route, &it.plugin, &it.subject, &it.kind, &attempts, &cut(&it.error, 100)]
            .map(str::to_owned)
    };
    output::table(["ID", "FAILED AT", "ROUTE", "PLUGIN", "SUBJECT", "KIND", "TRIES", "ERROR"], entries.iter().map(row))
}

fn show(entry: &DeadLetter, record: &Record, json: bool) -> anyhow::Result<()> {
    let (mut out, event) = (std::io::stdout().lock(), Line::from(&record.job.event.to_post()));
    let failure = &record.failed.as_ref().context("the entry names no failure")?.failure;
    if json {
        // The payload is kept as written, which a detour through JSON values would not do.
        #[derive(Serialize)]
        struct Shown {
            #[serde(flatten)]
            facts: serde_json::Value,
            #[serde(flatten)]
            event: Line,
        }
        let mut facts = serde_json::to_value(entry)?;
        facts.as_object_mut().map(|facts| facts.remove("subject"));
        for (name, text) in [
            ("error", &failure.reason),
            ("module", &failure.module),
            ("backtrace", &failure.backtrace),
            ("stderr", &failure.stderr),
        ] {
            facts[name] = text.as_str().into();
        }
        return Ok(output::json_line(out, &Shown { facts, event })?);
    }
    let headers: String = record
        .job
        .event
        .headers
        .iter()
        .map(|it| format!("{}: {}\n", one_line(&it.name), one_line(&it.value)))
        .collect();
    let payload = event.data.as_ref().map(|data| data.get()).or(event.text.as_deref()).unwrap_or_default();
    let fields = [
        ("entry", entry.id.to_string().as_str()),
        ("event", &entry.event_id),
        ("failed at", &entry.failed_at),
        ("route", &entry.route),
        ("step", if entry.step == entry.plugin { "" } else { &entry.step }),
        ("plugin", &entry.plugin),
        ("module", &failure.module),
        ("attempts", &entry.attempts.to_string()),
        ("kind", &entry.kind),
        ("error", &failure.reason),
        ("backtrace", &failure.backtrace),
        ("stderr", &failure.stderr),
        ("subject", &event.subject),
        ("headers", &headers),
        ("payload", payload),
        ("base64", event.base64.as_deref().unwrap_or_default()),
    ]
    .map(|(name, text)| (name, text.to_owned()));
    for (name, text) in fields {
        for (index, line) in text.lines().enumerate() {
            writeln!(out, "{:10} {}", if index == 0 { name } else { "" }, one_line(line))?;
        }
    }
    Ok(writeln!(out)?)
}

fn show_as_test(entry: &DeadLetter, record: &Record) -> anyhow::Result<()> {
    let (name, mut message) = (format!("{} handles {}", entry.route, entry.event_id), record.job.event.to_post());
    // One that could not be delivered cannot be posted by a case either.
    message.headers.retain(|header| header.check_syntax().is_ok());
    eprintln!("entry {} is printed whole; look for credentials and personal data before you commit it", entry.id);
    Ok(writeln!(
        std::io::stdout(),
        "# It failed with: {}\n{}",
        one_line(&entry.error),
        crate::trial::as_case(&name, &message)?
    )?)
}

async fn retry(nats: &Nats, manifest: &Manifest, entries: &[DeadLetter], json: bool) -> anyhow::Result<Succeeded> {
    nats.client.refresh().await?;
    let (mut progress, mut sent, mut kept) = (Progress::new(entries.len()), 0, 0);
    for batch in entries.chunks(BATCH) {
        let mut sendable = Vec::new();
        for (entry, opened) in
            batch.iter().zip(join_all(batch.iter().map(|entry| nats.dead_letters().open(entry))).await)
        {
            match opened
                .map_err(anyhow::Error::from)
                .and_then(|record| record.map(|record| revive(manifest, record)).transpose())
            {
                Ok(revived) => sendable.extend(revived.map(|revived| (entry, revived))),
                Err(why) => {
                    eprintln!("entry {} stays: {why}", entry.id);
                    kept += 1;
                }
            }
        }
        // All are sent before any is waited for, in the order in which they failed. An entry goes only after its event is back.
        let stored = join_all(sendable.iter().map(|(_, (record, queue))| write_record(nats, record, *queue)));
        tokio::time::timeout(STORE_WITHIN, stored)
            .await
            .context("the server is not taking the events back; their entries stay")?;
        try_join_all(sendable.iter().map(|(entry, _)| nats.dead_letters().remove(entry))).await?;
        sent += sendable.len();
        progress.show(sent + kept);
    }
    conclude("retried", sent, json)?;
    Ok(Succeeded(kept == 0))
}

/// The record that sends an entry's event back, and where to.
fn revive(manifest: &Manifest, record: Record) -> anyhow::Result<(Record, Queue<'_>)> {
    let failed = record.failed.context("it names no failure")?;
    let job = failed.revive(&record.job, Clock::system().now_ms());
    if matches!(job.progress.task, Task::Post { .. }) {
        return Ok((job.into(), Queue::Delay));
    }
    let (top, routes) = (failed.route.split('.').next().unwrap_or_default(), &manifest.subscriptions);
    let route = routes
        .iter()
        .find(|it| it.consumer == failed.consumer)
        .or_else(|| routes.iter().find(|it| it.route.path == top));
    let route = route.with_context(|| format!("the manifest has no route `{top}`"))?;
    Ok((job.into(), Queue::Retry { consumer: &route.consumer }))
}

async fn drop_all(nats: &Nats, entries: &[DeadLetter], yes: bool, json: bool) -> anyhow::Result<Succeeded> {
    if !entries.is_empty()
        && !output::confirm(&format!("Drop {} for good?", count(entries.len(), "failed event")), yes)?
    {
        return Ok(Succeeded(false));
    }
    let (mut progress, mut dropped) = (Progress::new(entries.len()), 0);
    for batch in entries.chunks(8 * BATCH) {
        try_join_all(batch.iter().map(|entry| nats.dead_letters().remove(entry))).await?;
        dropped += batch.len();
        progress.show(dropped);
    }
    conclude("dropped", dropped, json)?;
    Ok(Succeeded(true))
}

fn conclude(done: &str, number: usize, json: bool) -> std::io::Result<()> {
    match json {
        true => output::json_line(std::io::stdout(), &serde_json::json!({ done: number })),
        false => writeln!(std::io::stdout(), "{done} {}", count(number, "event")),
    }
}
