//! The tasks that check the project: lint, test, soak and bench.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::command::{self, Run, clippy};
use crate::guests::{self, Guests};
use crate::languages::{self, Languages};
use crate::layout::{Layout, path_from_env};
use crate::tools::{nats, operations};

/// The end-to-end tests whose outcome depends on the server, which an older one must pass too.
const BROKER_FACING: [&str; 14] = [
    "brokers::",
    "capabilities::state::",
    "compatibility::",
    "containment::permissions::",
    "durable::",
    "faults::",
    "operations::connections::",
    "operations::logins::",
    "operations::status::",
    "operations::tls::",
    "post::",
    "reliability::",
    "requests::",
    "servers::",
];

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
    guests.test_natively()?;
    let current = nats::for_tests(layout)?;
    let parts = parts(layout, &guests, Profile::Dev)?;
    let host = host(layout, Profile::Dev)?;
    languages.build_examples(&host)?;
    languages.prepare_tests(&host)?;
    let tools = operations::set_up(layout)?;
    let run = |server: &nats::Server, arguments: &[String]| {
        suite(layout, server, arguments).envs(parts.clone()).envs(tools.clone()).run()
    };
    run(&current, arguments)?;
    if arguments.is_empty()
        && let Some(older) = nats::older_than(layout, &current)?
    {
        let only = ["--test", "e2e", "--"].into_iter().chain(BROKER_FACING);
        run(&older, &only.map(str::to_owned).collect::<Vec<_>>())?;
    }
    Ok(())
}

pub fn all_plugins(layout: &Layout) -> Result<()> {
    let guests = Guests::set_up(layout)?;
    guests.build_plugins()?;
    Languages::set_up(layout, &guests, languages::OF_EXAMPLES)?.build_examples(&host(layout, Profile::Dev)?)
}

pub fn soak(layout: &Layout, arguments: &[String]) -> Result<()> {
    let parts = parts(layout, &Guests::set_up(layout)?, Profile::Release)?;
    let arguments = [&["faults::".to_owned()], arguments].concat();
    suite(layout, &nats::preferred(layout)?, &arguments).envs(parts).env("SANDPOST_SOAK", "1").run()
}

pub fn bench(layout: &Layout, arguments: &[String]) -> Result<()> {
    let guests = Guests::set_up(layout)?;
    let parts = parts(layout, &guests, Profile::Release)?;
    Languages::set_up(layout, &guests, languages::OF_EXAMPLES)?.build_examples(&host(layout, Profile::Release)?)?;
    if given_host()?.is_some() {
        cargo(layout).args(["build", "--release", "--package", "sandpost-bench"]).run()?;
    }
    let server = nats::preferred(layout)?;
    Command::new(layout.target.join("release/sandpost-bench"))
        .env("NATS_SERVER", server.path)
        .envs(parts)
        .args(arguments)
        .run()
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

/// The command that runs the workspace's tests on `server`, but for those that need another version.
fn suite(layout: &Layout, server: &nats::Server, arguments: &[String]) -> Command {
    eprintln!("Testing on nats-server {} at {}", server.version, server.path.display());
    let mut cargo = cargo(layout);
    cargo.arg("test").env("NATS_SERVER", &server.path);
    if !names_a_package(arguments) {
        cargo.arg("--workspace");
    }
    cargo.args(arguments);
    if !arguments.iter().any(|argument| argument == "--") {
        cargo.arg("--");
    }
    cargo.args(server.unfit_modules().iter().flat_map(|module| ["--skip", module]));
    cargo
}

/// Cargo ignores `--package` beside `--workspace`.
fn names_a_package(arguments: &[String]) -> bool {
    let mut for_cargo = arguments.iter().take_while(|argument| *argument != "--");
    for_cargo.any(|argument| argument.starts_with("-p") || argument.starts_with("--package"))
}

/// Builds the real parts that tests and benchmarks drive, and returns the variables that name them.
fn parts(layout: &Layout, guests: &Guests, profile: Profile) -> Result<[(&'static str, PathBuf); 2]> {
    guests.build_all()?;
    Ok([("SANDPOST_GUESTS", guests.modules()), ("SANDPOST_BIN", host(layout, profile)?)])
}

fn cargo(layout: &Layout) -> Command {
    command::cargo(&layout.root, &layout.target)
}
