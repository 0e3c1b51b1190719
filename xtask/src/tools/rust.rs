//! A Rust toolchain that can build for WebAssembly.

use std::env;
use std::ffi::OsString;
use std::iter;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::{Run, search_path};
use crate::layout::Layout;

pub const TARGET: &str = "wasm32-unknown-unknown";
const CONDA_VERSION: &str = "1.96.0";

pub enum Toolchain {
    /// The one that is running this task.
    Installed,
    /// Our own, with the PATH that selects it.
    Cached(OsString),
}

impl Toolchain {
    pub fn set_up(layout: &Layout) -> Result<Self> {
        if has_target(Path::new("rustc")) {
            return Ok(Self::Installed);
        }
        let prefix = layout.cache.join(format!("rust-{CONDA_VERSION}"));
        let bin = prefix.join("bin");
        // Looked for before asking rustup, which has already failed once if this is there.
        if !has_target(&bin.join("rustc")) {
            match add_with_rustup() {
                Ok(()) => return Ok(Self::Installed),
                Err(error) => eprintln!("{error:#}"),
            }
            let packages = [format!("rust={CONDA_VERSION}"), format!("rust-std-{TARGET}={CONDA_VERSION}")];
            super::from_conda_forge(&packages, &prefix)
                .with_context(|| format!("cannot get Rust's {TARGET} target from rustup or from conda-forge"))?;
        }
        Ok(Self::Cached(env::join_paths(iter::once(bin).chain(search_path()))?))
    }

    /// The folders of a PATH that selects this toolchain.
    pub fn search_path(&self) -> Vec<PathBuf> {
        match self {
            Self::Installed => search_path(),
            Self::Cached(path) => env::split_paths(path).collect(),
        }
    }

    /// Makes a cargo command use this toolchain.
    pub fn select(&self, cargo: &mut Command) {
        if let Self::Cached(path) = self {
            cargo.env("PATH", path).env_remove("CARGO").env_remove("RUSTC").env_remove("RUSTUP_TOOLCHAIN");
        }
    }
}

fn add_with_rustup() -> Result<()> {
    eprintln!("Installing Rust's {TARGET} target with rustup");
    Command::new("rustup").args(["target", "add", TARGET]).run()?;
    ensure!(has_target(Path::new("rustc")), "the rustc on PATH is not rustup's");
    Ok(())
}

fn has_target(rustc: &Path) -> bool {
    let folder = Command::new(rustc).args(["--print", "target-libdir", "--target", TARGET]).read();
    folder.is_ok_and(|folder| Path::new(folder.trim()).is_dir())
}
