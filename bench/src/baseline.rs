//! Builds or installs each baseline on first use, and runs it as a process of its own.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, iter};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use sandpost_tests::{in_time, repository};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;

use crate::native::Form;

const PYTHON_PACKAGES: [&str; 3] = ["faststream[nats]==0.7.8", "nats-py==2.17.0", "uvloop==0.24.0"];
const NODE_PACKAGES: [&str; 1] = ["@nats-io/transport-node@3.3.1"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Baseline {
    Native(Form),
    Extism,
    FastStream,
    NatsJs,
}

impl Baseline {
    pub fn set_up(self) -> Result<()> {
        match self {
            Self::Native(_) => Ok(()),
            Self::Extism => build_extism(),
            Self::FastStream => install_once(&python_folder(), &PYTHON_PACKAGES, |folder| {
                run(Command::new("python3").args(["-m", "venv"]).arg(folder))?;
                run(Command::new(folder.join("bin/pip")).args(["install", "--quiet"]).args(PYTHON_PACKAGES))
            }),
            Self::NatsJs => install_once(&node_folder(), &NODE_PACKAGES, |folder| {
                let options = ["install", "--save-exact", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"];
                run(Command::new("npm").args(options).arg(folder).args(NODE_PACKAGES))
            }),
        }
    }

    /// Returns once it has printed `ready`. It is killed on drop.
    pub async fn start(self, url: &str) -> Child {
        let mut command = tokio::process::Command::from(self.command());
        command.arg(url).stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut process = command.spawn().unwrap_or_else(|error| panic!("cannot start {self:?}: {error}"));
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        let first = in_time("a baseline to start", lines.next_line()).await.unwrap();
        assert_eq!(first.as_deref(), Some("ready"), "{self:?} did not start");
        process
    }

    fn command(self) -> Command {
        let script = |name| repository().join("bench/baselines").join(name);
        let (program, arguments): (PathBuf, Vec<PathBuf>) = match self {
            Self::Native(form) => {
                let form = form.to_possible_value().unwrap();
                (env::current_exe().unwrap(), vec!["native".into(), form.get_name().into()])
            }
            Self::Extism => {
                let module = extism_target().join("wasm32-unknown-unknown/guest/extism_price.wasm");
                (extism_target().join("release/extism-baseline"), vec![module])
            }
            Self::FastStream => (python_folder().join("bin/python"), vec![script("price.py")]),
            Self::NatsJs => ("node".into(), vec![script("price.cjs")]),
        };
        let mut command = Command::new(program);
        command.args(arguments).env("NODE_PATH", node_folder().join("node_modules"));
        command
    }
}

fn build_extism() -> Result<()> {
    run(&mut extism_cargo(&["--release"])?)?;
    let mut guest = extism_cargo(&["--package=extism-price", "--profile=guest", "--target=wasm32-unknown-unknown"])?;
    // The same compiler flags as our own guest gets.
    run(guest.arg("--config").arg(repository().join("plugins/.cargo/config.toml")))
}

/// Extism needs Rust 1.96. The toolchain that `cargo xtask` may have installed for guests is one.
fn extism_cargo(arguments: &[&str]) -> Result<Command> {
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(iter::once(tools().join("rust-1.96.0/bin")).chain(env::split_paths(&inherited)))?;
    let mut cargo = Command::new("cargo");
    cargo.env("PATH", path).env_remove("CARGO").env_remove("RUSTC").env_remove("RUSTUP_TOOLCHAIN");
    cargo.current_dir(repository().join("bench/extism")).env("CARGO_TARGET_DIR", extism_target());
    cargo.args(["build", "--locked"]).args(arguments);
    Ok(cargo)
}

/// The stamp is written last and lists the packages, so a broken or outdated install is done again.
fn install_once(folder: &Path, packages: &[&str], install: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let stamp = folder.join("installed");
    let wanted = packages.join(" ");
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    eprintln!("Installing {wanted} into {}", folder.display());
    fs::create_dir_all(folder)?;
    install(folder)?;
    Ok(fs::write(stamp, wanted)?)
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.stdout(std::io::stderr()).status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} ended with {status}");
    Ok(())
}

fn extism_target() -> PathBuf {
    repository().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into())).join("extism")
}

fn python_folder() -> PathBuf {
    tools().join("faststream-0.7.8")
}

fn node_folder() -> PathBuf {
    tools().join("nats-js-3.3.1")
}

fn tools() -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    cache.expect("there is no home folder; set XDG_CACHE_HOME").join("sandpost-dev")
}
