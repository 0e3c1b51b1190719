//! `sandpost diff`: what would change if a plugin were replaced.

use std::{collections::HashMap, io::Write, path::PathBuf};

use anyhow::{Context, anyhow, bail};
use sandpost_core::{
    event::Event,
    manifest::Manifest,
    route::{DeliveryMode, Route},
    text::one_line,
};
use serde::Serialize;

use super::{
    Project, Succeeded,
    lines::Lines,
    output::{self, Json, count},
    style::{BAD, DIM, GOOD, WARY},
};
use crate::{
    adapters::nats::{Nats, admin::ProvisionError, client::history, store::plugin_buses},
    clock::Clock,
    trial::compare::{Change, Compared, Version, compare},
};

#[derive(clap::Args)]
pub struct Diff {
    /// The plugin, by its name in the manifest
    plugin: String,
    /// The module that would replace it
    #[arg(value_name = "CANDIDATE.wasm")]
    candidate: PathBuf,
    /// How many of the latest events to take, from each route's stream or from the failed queue
    #[arg(long, value_name = "COUNT", default_value_t = 1_000, conflicts_with = "file")]
    last: usize,
    /// Take the events from the failed queue
    #[arg(long, conflicts_with = "file")]
    failed: bool,
    /// Take the events from a file of `pipe` lines, with no server
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// How many differences to show in full
    #[arg(long, value_name = "COUNT", default_value_t = 10)]
    show: usize,
    #[command(flatten)]
    output: Json,
}

#[derive(Default, Serialize)]
struct Totals {
    events: usize,
    same: usize,
    changed: usize,
    new_failures: usize,
    fixed: usize,
    not_compared: usize,
    fuel_before: u64,
    fuel_after: u64,
    called_out: usize,
    bad_lines: usize,
}

struct Comparing<'a> {
    command: &'a Diff,
    manifest: &'a Manifest,
    versions: [Version; 2],
    /// The top-level routes that use the plugin.
    routes: Vec<usize>,
    totals: Totals,
}

impl Diff {
    pub async fn run(self, project: &Project) -> anyhow::Result<Succeeded> {
        let clock = Clock::simulated();
        let (manifest, mut library) = project.library(&clock)?;
        let uses =
            |route: &Route| route.leaves().flat_map(Route::plugins).any(|(plugin, _)| plugin.name == self.plugin);
        let routes: Vec<_> =
            (0..manifest.subscriptions.len()).filter(|index| uses(&manifest.subscriptions[*index].route)).collect();
        if routes.is_empty() {
            bail!("no route uses a plugin `{}`", self.plugin);
        }
        let before = library.trial(&manifest, &HashMap::new()).map_err(|why| anyhow!(why))?;
        let after = library
            .trial(&manifest, &[(self.plugin.clone(), self.candidate.clone())].into())
            .map_err(|why| anyhow!(why))?;
        let needed =
            routes.iter().flat_map(|index| manifest.subscriptions[*index].route.leaves()).flat_map(Route::plugins);
        Project::require(&library, needed.map(|(plugin, _)| &plugin.name))?;
        let nats = if self.file.is_none() { Some(project.connect().await?.0) } else { None };
        let state = nats.as_ref().map(|nats| plugin_buses(&nats.client)(&self.plugin).state);
        let versions = [before, after].map(|snapshot| Version::new(snapshot, &clock, state.clone()));
        let mut comparing =
            Comparing { command: &self, manifest: &manifest, versions, routes, totals: Totals::default() };
        match (&nats, &self.file) {
            (Some(nats), _) if self.failed => comparing.failed_queue(nats).await?,
            (Some(nats), _) => comparing.streams(nats).await?,
            (None, path) => comparing.file(&path.clone().unwrap_or_default(), clock.now_ms()).await?,
        }
        comparing.conclude()
    }
}

impl Comparing<'_> {
    async fn streams(&mut self, nats: &Nats) -> anyhow::Result<()> {
        let api = &nats.client.api;
        let inputs = nats.admin.inputs();
        let routes: Vec<_> = self.routes.iter().map(|index| (*index, &self.manifest.subscriptions[*index])).collect();
        for (index, subscription) in routes.into_iter().filter(|(_, it)| it.delivery == DeliveryMode::Durable) {
            nats.client.refresh().await?;
            let Some(stream) = inputs.find_stream(subscription)? else { continue };
            let sequences = history::latest_sequences(api, &stream, &subscription.route.subject, self.command.last);
            for sequence in sequences.await.map_err(ProvisionError::from)? {
                // The stream can be deleted while the events are compared.
                let Some(stream) = inputs.find_stream(subscription)? else { continue };
                if let Some(event) = history::event_at(api, &stream, sequence).await.map_err(ProvisionError::from)? {
                    self.take(&[index], &event).await?;
                }
            }
        }
        Ok(())
    }

    async fn failed_queue(&mut self, nats: &Nats) -> anyhow::Result<()> {
        let top = |path: &str| {
            self.routes
                .iter()
                .copied()
                .find(|it| path.split('.').next() == Some(&self.manifest.subscriptions[*it].route.path))
        };
        let entries = nats.dead_letters().list(|entry| top(&entry.route).is_some()).await?;
        let latest: Vec<_> = entries[entries.len().saturating_sub(self.command.last)..]
            .iter()
            .map(|entry| (entry, top(&entry.route)))
            .collect();
        for (entry, route) in latest {
            if let Some(record) = nats.dead_letters().open(entry).await? {
                self.take(route.as_slice(), &record.job.event).await?;
            }
        }
        Ok(())
    }

    async fn file(&mut self, path: &std::path::Path, now_ms: u64) -> anyhow::Result<()> {
        let mut lines =
            Lines::new(std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?);
        while let Some(line) = lines.next()? {
            match line {
                Ok(message) => {
                    let mut routes = self.routes.clone();
                    routes.retain(|index| self.manifest.subscriptions[*index].route.subject.matches(&message.subject));
                    self.take(
                        &routes,
                        &Event::arriving(message, format!("line-{}", lines.number), now_ms, Some(lines.number as u64)),
                    )
                    .await?;
                }
                Err(why) => {
                    eprintln!("line {}: {why}", lines.number);
                    self.totals.bad_lines += 1;
                }
            }
        }
        Ok(())
    }

    async fn take(&mut self, routes: &[usize], event: &Event) -> std::io::Result<()> {
        let Some(compared) = compare(&self.command.plugin, &self.versions, routes, event).await else { return Ok(()) };
        let (totals, Compared { event_id, subject, change, diff, .. }) = (&mut self.totals, &compared);
        let (tally, style, word) = match change {
            Change::Same => (&mut totals.same, DIM, "same"),
            Change::Changed => (&mut totals.changed, WARY, "changed"),
            Change::NewFailure => (&mut totals.new_failures, BAD, "new failure"),
            Change::NotCompared => (&mut totals.not_compared, WARY, "not compared"),
            Change::Fixed => (&mut totals.fixed, GOOD, "fixed"),
        };
        *tally += 1;
        totals.events += 1;
        totals.called_out += usize::from(compared.called_out);
        (totals.fuel_before, totals.fuel_after) =
            (totals.fuel_before + compared.fuel_before, totals.fuel_after + compared.fuel_after);
        let mut out = anstream::stdout().lock();
        if *change != Change::Same && self.command.output.json {
            output::json_line(out, &compared)?;
        } else if *change != Change::Same && totals.events - totals.same <= self.command.show {
            writeln!(out, "{style}{word}{style:#}  {event_id} on {}", one_line(subject))?;
            output::diff(&mut out, diff)?;
        }
        Ok(())
    }

    fn conclude(self) -> anyhow::Result<Succeeded> {
        let Totals {
            events,
            same,
            changed,
            new_failures,
            fixed,
            not_compared,
            fuel_before,
            fuel_after,
            called_out,
            bad_lines,
        } = self.totals;
        if events == 0 {
            let hint = "the host's own stream keeps only what is still owed, and a core route has none; try --failed or --file";
            let from_streams = self.command.file.is_none() && !self.command.failed;
            bail!(
                "found no event that reaches `{}`{}",
                self.command.plugin,
                if from_streams { format!(": {hint}") } else { String::new() }
            );
        }
        let mut out = std::io::stdout();
        if self.command.output.json {
            output::json_line(out, &serde_json::json!({ "totals": self.totals }))?;
        } else {
            writeln!(
                out,
                "{}: {same} the same, {changed} changed, {}, {fixed} fixed",
                count(events, "event"),
                count(new_failures, "new failure")
            )?;
            let (before, after, rise) = (
                fuel_before / events as u64,
                fuel_after / events as u64,
                fuel_after as f64 / fuel_before.max(1) as f64 - 1.0,
            );
            writeln!(out, "fuel per event: {before} → {after} ({:+.1}%)", 100.0 * rise)?;
            if called_out > 0 {
                writeln!(
                    out,
                    "{} tried an HTTP call or a request, which fails here; {not_compared} could not be compared",
                    count(called_out, "event")
                )?;
            }
        }
        Ok(Succeeded(changed + new_failures + not_compared + bad_lines == 0))
    }
}
