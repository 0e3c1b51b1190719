//! `cargo xtask`: sets up what is missing, then builds, tests or shows the project.

mod command;
mod demo;
mod guests;
mod languages;
mod layout;
mod tasks;
mod tools;

use std::env;
use std::process::ExitCode;

use anyhow::Result;

use layout::Layout;

const USAGE: &str = "\
Usage: cargo xtask TASK

  demo          Run the host on a private server, post orders, and swap a plugin live
  plugins       Build the Rust example plugins into plugins/; with --all, the others too
  test [ARGS]   Run every test on a current nats-server, then those that face it on the system's;
                ARGS go to `cargo test`, and leave out the second part
  lint          Check the format, the lints and the types of every workspace and SDK
  bench [ARGS]  Time the release host beside its baselines; ARGS go to the benchmark
  soak [ARGS]   Run the fault tests at length, on the release host; ARGS go to `cargo test`

Each task first installs what it needs, and says so.

  NATS_SERVER       The only nats-server to use, instead of finding or installing any
  SANDPOST_BIN      A host to use, instead of building one
  CARGO_TARGET_DIR  Where builds go; guests go to its `guests` folder";

type Task = fn(&Layout, &[String]) -> Result<()>;

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let Some((task, rest)) = parse(&arguments) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    match Layout::from_env().and_then(|layout| task(&layout, rest)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn parse(arguments: &[String]) -> Option<(Task, &[String])> {
    let (name, rest) = arguments.split_first()?;
    let task: Task = match (name.as_str(), rest) {
        ("demo", []) => |layout, _| demo::run(layout),
        ("plugins", []) => |layout, _| guests::Guests::set_up(layout)?.build_plugins(),
        ("plugins", [all]) if all == "--all" => |layout, _| tasks::all_plugins(layout),
        ("lint", []) => |layout, _| tasks::lint(layout),
        ("test", _) => tasks::test,
        ("bench", _) => tasks::bench,
        ("soak", _) => tasks::soak,
        ("help" | "--help" | "-h", []) => help,
        _ => return None,
    };
    Some((task, rest))
}

fn help(_: &Layout, _: &[String]) -> Result<()> {
    println!("{USAGE}");
    Ok(())
}
