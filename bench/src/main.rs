//! Times the `sandpost` binary beside its baselines, on loopback, and checks every output. It runs on Linux.

mod baseline;
mod figures;
mod generator;
mod input;
mod native;
mod report;
mod rounds;
mod scenarios;
mod setup;
mod stage;
mod trials;
mod usage;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::report::{Report, chart, text};
use crate::scenarios::{Scale, Scenario};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Times Sandpost beside its baselines. A wrong output makes the exit status 1; a missed target does not.
#[derive(Parser)]
#[command(disable_help_subcommand = true, args_conflicts_with_subcommands = true)]
struct Options {
    /// Groups, scenarios, or single cases as SCENARIO/CASE [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// How often each case runs
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// About how long a round lasts. Each round prints its process's id, for `perf record -p`
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=60))]
    seconds: u64,
    /// One round at tiny sizes, to see that everything works
    #[arg(long, conflicts_with_all = ["rounds", "seconds"])]
    quick: bool,
    /// Runs each case of the host on this other build too, and gives the ratio of their throughputs
    #[arg(long, value_name = "BINARY")]
    against: Option<PathBuf>,
    /// Lists the scenarios and their cases
    #[arg(long)]
    list: bool,
    /// Writes every round's figures here
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Draws the headline ratios here
    #[arg(long, value_name = "FILE.svg")]
    chart: Option<PathBuf>,
    #[command(subcommand)]
    role: Option<Role>,
}

/// What the benchmark starts itself as.
#[derive(clap::Subcommand)]
enum Role {
    #[command(hide = true)]
    Native { form: native::Form, url: String },
    #[command(hide = true)]
    Meter {
        figures: PathBuf,
        program: PathBuf,
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let options = Options::parse();
    match &options.role {
        Some(Role::Native { form, url }) => native::serve(*form, url).await.map(|()| ExitCode::SUCCESS),
        Some(Role::Meter { figures, program, arguments }) => trials::commands::meter(figures, program, arguments),
        None => benchmark(&options).await,
    }
}

async fn benchmark(options: &Options) -> Result<ExitCode> {
    let scale = Scale::new(Duration::from_secs(options.seconds), options.quick);
    let mut selected = select(scenarios::all(scale), &options.names)?;
    if let Some(other) = &options.against {
        let other = fs::canonicalize(other).with_context(|| format!("cannot find {}", other.display()))?;
        for (_, scenario) in &mut selected {
            scenario.pair_with(&other);
        }
    }
    if options.list {
        for (group, scenario) in &selected {
            list(group, scenario);
        }
        return Ok(ExitCode::SUCCESS);
    }
    if options.quick || cfg!(debug_assertions) {
        println!("This is a quick or unoptimised run: its figures mean nothing.\n");
    }
    let rounds = if options.quick { 1 } else { options.rounds.into() };
    let mut reports = Vec::new();
    for (_, scenario) in &selected {
        let report = Report::new(scenario, rounds::run(scenario, rounds, scale.round).await);
        text::print(&report);
        reports.push(report);
    }
    text::print_summary(&reports);
    write_files(options, &reports)?;
    Ok(if reports.iter().any(Report::has_failed) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn select(mut all: Vec<(&'static str, Scenario)>, names: &[String]) -> Result<Vec<(&'static str, Scenario)>> {
    let mut known = Vec::new();
    for (group, Scenario { name, cases, .. }) in &mut all {
        cases.retain(|case| {
            let own = [group.to_string(), name.to_string(), format!("{name}/{}", case.name)];
            known.extend(own.clone());
            names.is_empty() || own.iter().any(|name| names.contains(name))
        });
    }
    for name in names {
        ensure!(known.contains(name), "no group, scenario or case is named `{name}`; see --list");
    }
    all.retain(|(_, scenario)| !scenario.cases.is_empty());
    Ok(all)
}

fn list(group: &str, scenario: &Scenario) {
    let cases: Vec<_> = scenario.cases.iter().map(|case| case.name.as_str()).collect();
    println!("{group:<9} {:<17} {}\n{:<27} cases: {}", scenario.name, scenario.about, "", cases.join(", "));
}

fn write_files(options: &Options, reports: &[Report]) -> Result<()> {
    let write =
        |path: &PathBuf, text| fs::write(path, text).with_context(|| format!("cannot write {}", path.display()));
    if let Some(path) = &options.json {
        write(path, serde_json::to_string_pretty(reports)?)?;
    }
    if let Some(path) = &options.chart {
        write(path, chart::draw(reports).context("nothing to chart: no headline ratio was measured")?)?;
    }
    Ok(())
}
