//! Where the sources, the builds and the installed tools are.

use std::env;
use std::path::{self, PathBuf};

use anyhow::{Context, Result};

pub struct Layout {
    pub root: PathBuf,
    pub target: PathBuf,
    /// Tools that we install go here, shared by all checkouts.
    pub cache: PathBuf,
}

impl Layout {
    pub fn from_env() -> Result<Self> {
        // Read now and not when compiled, because several checkouts may share one target folder.
        let mut root = path_from_env("CARGO_MANIFEST_DIR")?.context("run this as `cargo xtask`")?;
        root.pop();
        let target = path_from_env("CARGO_TARGET_DIR")?.unwrap_or_else(|| root.join("target"));
        let cache = path_from_env("XDG_CACHE_HOME")?.or_else(|| Some(env::home_dir()?.join(".cache")));
        let cache = cache.context("there is no home folder; set XDG_CACHE_HOME")?.join("sandpost-dev");
        Ok(Self { root, target, cache })
    }
}

/// Made absolute, since tasks run commands in other folders.
pub fn path_from_env(name: &str) -> Result<Option<PathBuf>> {
    let value = env::var_os(name).filter(|value| !value.is_empty());
    value.map(path::absolute).transpose().with_context(|| format!("cannot resolve {name}"))
}
