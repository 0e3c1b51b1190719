//! Finds or installs the tools that tasks need, without root: one file a tool, and the package sources here.

pub mod c;
mod faketime;
pub mod go;
pub mod javascript;
pub mod nats;
pub mod operations;
pub mod python;
pub mod rust;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{Run, on_path};
use crate::layout::Layout;

/// Returns the cache's folder `name`, after `install` has filled it with these `packages`, now or earlier.
fn install_once(
    layout: &Layout,
    name: &str,
    packages: &[&str],
    install: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let (prefix, packages) = (layout.cache.join(name), packages.join(" "));
    let receipt = prefix.join("installed");
    if !fs::read_to_string(&receipt).is_ok_and(|installed| installed == packages) {
        if prefix.exists() {
            fs::remove_dir_all(&prefix).with_context(|| format!("cannot remove {}", prefix.display()))?;
        }
        eprintln!("Setting up {packages} in {}", prefix.display());
        install(&prefix)?;
        fs::write(receipt, packages)?;
    }
    Ok(prefix)
}

/// Installs conda-forge's `packages` into `prefix`.
fn from_conda_forge(packages: &[String], prefix: &Path) -> Result<()> {
    let micromamba = on_path("micromamba").context("micromamba is not installed")?;
    eprintln!("Installing {} from conda-forge into {}", packages.join(" and "), prefix.display());
    let options = ["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"];
    Command::new(micromamba).args(options).arg(prefix).args(packages).run()
}

/// Unpacks the system's `package`, but not its dependencies, into `prefix`, which appears whole or not at all.
fn from_apt(package: &str, prefix: &Path) -> Result<()> {
    eprintln!("Unpacking the system's {package} package into {}", prefix.display());
    unpack_deb(package, None, prefix)
}

/// `source` is a line of `sources.list` to use in place of the system's.
fn unpack_deb(package: &str, source: Option<&str>, prefix: &Path) -> Result<()> {
    let apt_get = on_path("apt-get").context("apt-get is not installed")?;
    let cache = prefix.parent().context("the cache folder has no parent")?;
    fs::create_dir_all(cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let scratch = tempfile::tempdir_in(cache)?;
    let [lists, download, unpacked] = ["lists", "download", "unpacked"].map(|name| scratch.path().join(name));
    fs::create_dir_all(lists.join("partial"))?;
    fs::create_dir(&download)?;

    // The system's package lists may be empty or stale, and only root can update them, so we fetch our own.
    let mut options =
        vec![format!("-oDir::State::Lists={}", lists.display()), format!("-oDir::Cache={}", lists.display())];
    if let Some(source) = source {
        let list = scratch.path().join("sources.list");
        fs::write(&list, source)?;
        options.push(format!("-oDir::Etc::SourceList={}", list.display()));
        options.push(format!("-oDir::Etc::SourceParts={}", download.display()));
    }
    for verb in [&["update"][..], &["download", package]] {
        Command::new(&apt_get).current_dir(&download).arg("-qq").args(&options).args(verb).run()?;
    }
    let archive = fs::read_dir(&download)?.next().context("apt-get downloaded nothing")??.path();
    Command::new("dpkg").arg("-x").arg(archive).arg(&unpacked).run()?;
    fs::rename(&unpacked, prefix).with_context(|| format!("cannot create {}", prefix.display()))
}
