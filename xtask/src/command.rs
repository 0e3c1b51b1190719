//! Finds and runs other programs.

use std::env;
use std::ffi::OsStr;
use std::iter;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub trait Run {
    /// Runs to the end on our terminal. Anything but success is an error.
    fn run(&mut self) -> Result<()>;

    /// Like `run`, but returns what the program wrote to stdout.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(Stdio::inherit()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run `{}`", show(self)))?;
        ensure!(output.status.success(), "`{}` failed ({})", show(self), output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

fn show(command: &Command) -> String {
    let words: Vec<&OsStr> = iter::once(command.get_program()).chain(command.get_args()).collect();
    words.join(OsStr::new(" ")).to_string_lossy().into_owned()
}

/// Cargo, in `workspace`, building into `target`.
pub fn cargo(workspace: &Path, target: &Path) -> Command {
    let mut cargo = Command::new("cargo");
    cargo.current_dir(workspace).env("CARGO_TARGET_DIR", target);
    // `cargo run` set these for us. Some build scripts watch them, and would rebuild whenever cargo is run directly.
    let about_xtask = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(about_xtask)) {
        cargo.env_remove(name);
    }
    cargo
}

/// Lints a whole workspace, with warnings as errors.
pub fn clippy(mut cargo: Command, targets: &[&str]) -> Result<()> {
    cargo.args(["clippy", "--workspace"]).args(targets).args(["--", "-D", "warnings"]).run()
}

pub fn search_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    search_path().into_iter().map(|folder| folder.join(program)).find(|file| file.is_file())
}
