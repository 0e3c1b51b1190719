//! A nats-server.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{Run, on_path};
use crate::layout::{Layout, path_from_env};

const NAME: &str = "nats-server";

pub fn set_up(layout: &Layout) -> Result<PathBuf> {
    if let Some(named) = path_from_env("NATS_SERVER")? {
        let found =
            Some(named.clone()).filter(|file| file.is_file()).or_else(|| on_path(&env::var("NATS_SERVER").ok()?));
        return found.with_context(|| format!("NATS_SERVER names {}, which is not a file", named.display()));
    }
    if find(layout).is_none() {
        install(layout).context("cannot install nats-server; put one on PATH, or name it in NATS_SERVER")?;
    }
    find(layout).context("the package holds no nats-server; put one on PATH, or name it in NATS_SERVER")
}

/// Debian's is in `/usr/sbin`, which only root has on PATH.
fn find(layout: &Layout) -> Option<PathBuf> {
    let unpacked = layout.cache.join(NAME);
    let folders = ["/usr/sbin".into(), unpacked.join("usr/sbin"), unpacked.join("usr/bin")];
    on_path(NAME).or_else(|| folders.into_iter().map(|folder: PathBuf| folder.join(NAME)).find(|file| file.is_file()))
}

fn install(layout: &Layout) -> Result<()> {
    match on_path("brew") {
        Some(brew) if on_path("apt-get").is_none() => {
            eprintln!("Installing {NAME} with Homebrew");
            Command::new(brew).args(["install", NAME]).run()
        }
        _ => super::from_apt(NAME, &layout.cache.join(NAME)),
    }
}
