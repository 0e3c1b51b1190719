//! The tasks that check the project: lint, test, soak and bench.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::command::{self, Run, clippy};
use crate::guests::{self, Guests};
use crate::languages::{self, Languages};
use crate::layout::{Layout, path_from_env};
use crate::tools::{nats, operations};

#[derive(Clone, Copy)]
pub enum Profile {
    Dev,
    Release,
}

pub fn lint(layout: &Layout) -> Result<()> {
    for workspace in ["."].into_iter().chain(guests::WORKSPACES) {
        command::cargo(&layout.root.join(workspace), &layout.target).args(["fmt", "--all", "--check"]).run()?;
    }
    let guests = Guests::set_up(layout)?;
    Languages::set_up(layout, &guests, languages::ALL)?.lint()?;
    operations::lint_console(layout)?;
    guests.clippy()?;
    clippy(cargo(layout), &["--all-targets"])
}

pub fn test(layout: &Layout, arguments: &[String]) -> Result<()> {
    let guests = Guests::set_up(layout)?;
    let languages = Languages::set_up(layout, &guests, languages::ALL)?;
    languages.test_natively()?;
    let (mut suite, host) = (suite(layout, &guests, Profile::Dev, arguments)?, host(layout, Profile::Dev)?);
    languages.build_examples(&host)?;
    languages.prepare_tests(&host)?;
    suite.envs(operations::set_up(layout)?).args(arguments).run()
}

pub fn all_plugins(layout: &Layout) -> Result<()> {
    let guests = Guests::set_up(layout)?;
    guests.build_plugins()?;
    Languages::set_up(layout, &guests, languages::OF_EXAMPLES)?.build_examples(&host(layout, Profile::Dev)?)
}

pub fn soak(layout: &Layout, arguments: &[String]) -> Result<()> {
    let mut suite = suite(layout, &Guests::set_up(layout)?, Profile::Release, arguments)?;
    suite.env("SANDPOST_SOAK", "1").arg("faults::").args(arguments).run()
}

pub fn bench(layout: &Layout, arguments: &[String]) -> Result<()> {
    let guests = Guests::set_up(layout)?;
    let parts = parts(layout, &guests, Profile::Release)?;
    Languages::set_up(layout, &guests, languages::OF_EXAMPLES)?.build_examples(&host(layout, Profile::Release)?)?;
    if given_host()?.is_some() {
        cargo(layout).args(["build", "--release", "--package", "sandpost-bench"]).run()?;
    }
    Command::new(layout.target.join("release/sandpost-bench")).envs(parts).args(arguments).run()
}

/// The host's binary: `SANDPOST_BIN`, or else a fresh build.
pub fn host(layout: &Layout, profile: Profile) -> Result<PathBuf> {
    if let Some(given) = given_host()? {
        ensure!(given.is_file(), "SANDPOST_BIN names {}, which is not a file", given.display());
        return Ok(given);
    }
    let (name, folder) = match profile {
        Profile::Dev => ("dev", "debug"),
        Profile::Release => ("release", "release"),
    };
    // The whole workspace, so that features resolve as they do for `cargo test` and dependencies are built once.
    cargo(layout).args(["build", "--workspace", "--profile", name]).run()?;
    Ok(layout.target.join(folder).join("sandpost"))
}

fn given_host() -> Result<Option<PathBuf>> {
    path_from_env("SANDPOST_BIN")
}

/// Runs the guests' native tests, and returns the command that runs the rest.
fn suite(layout: &Layout, guests: &Guests, profile: Profile, arguments: &[String]) -> Result<Command> {
    guests.test_natively()?;
    let mut cargo = cargo(layout);
    cargo.arg("test").envs(parts(layout, guests, profile)?);
    if !names_a_package(arguments) {
        cargo.arg("--workspace");
    }
    Ok(cargo)
}

/// Cargo ignores `--package` beside `--workspace`.
fn names_a_package(arguments: &[String]) -> bool {
    let mut for_cargo = arguments.iter().take_while(|argument| *argument != "--");
    for_cargo.any(|argument| argument.starts_with("-p") || argument.starts_with("--package"))
}

/// Gets the real parts that tests and benchmarks drive, and returns the variables that name them.
fn parts(layout: &Layout, guests: &Guests, profile: Profile) -> Result<[(&'static str, PathBuf); 3]> {
    let server = nats::set_up(layout)?;
    guests.build_all()?;
    Ok([("NATS_SERVER", server), ("SANDPOST_GUESTS", guests.modules()), ("SANDPOST_BIN", host(layout, profile)?)])
}

fn cargo(layout: &Layout) -> Command {
    command::cargo(&layout.root, &layout.target)
}
