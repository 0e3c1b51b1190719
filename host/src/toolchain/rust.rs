//! Builds a Rust plugin with cargo. The crate may be a member of a workspace.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::{BuildError, Job, tool::Tool};

const CARGO: Tool = Tool { name: "cargo", install: "rustup default stable (rustup is at https://rustup.rs)" };
const RUSTC: Tool = Tool { name: "rustc", ..CARGO };
const TARGET: Tool = Tool { name: "Rust's WebAssembly target", install: "rustup target add wasm32-wasip2" };

/// Best first: with WASI, `std` has a clock and standard output.
const TARGETS: [&str; 2] = ["wasm32-wasip2", "wasm32-unknown-unknown"];

/// One of cargo's messages.
#[derive(Deserialize)]
struct Artifact {
    filenames: Vec<PathBuf>,
}

pub fn build(job: &Job) -> Result<(), BuildError> {
    let target = installed_target(job)?;
    let messages = CARGO.read(job, |cargo| {
        cargo.args(["build", "--lib", "--release", "--message-format=json-render-diagnostics", "--target", target])
    })?;
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    // The crate itself comes after all that it depends on.
    let files = artifacts.rev().take(1).flat_map(|artifact| artifact.filenames);
    let module = files.into_iter().find(|file| file.extension().is_some_and(|ending| ending == "wasm"));
    fs::copy(module.ok_or(BuildError::NoModule)?, &job.output)?;
    Ok(())
}

fn installed_target(job: &Job) -> Result<&'static str, BuildError> {
    for target in TARGETS {
        let folder = RUSTC.read(job, |rustc| rustc.args(["--print", "target-libdir", "--target", target]))?;
        if Path::new(folder.trim()).is_dir() {
            return Ok(target);
        }
    }
    Err(TARGET.missing())
}
