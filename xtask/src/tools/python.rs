//! componentize-py, and Python's linter and type checker, in a virtual environment.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::Run;
use crate::layout::Layout;

const PACKAGES: [&str; 3] = ["componentize-py==0.25.1", "mypy==2.5.0", "ruff==0.17.8"];

pub fn set_up(layout: &Layout) -> Result<Option<PathBuf>> {
    let prefix = super::install_once(layout, "python-tools", &PACKAGES, |prefix| {
        Command::new("python3").args(["-m", "venv"]).arg(prefix).run().context("Python 3.10 or later is needed")?;
        Command::new(prefix.join("bin/pip"))
            .args(["install", "--quiet", "--disable-pip-version-check"])
            .args(PACKAGES)
            .run()
    })?;
    Ok(Some(prefix.join("bin")))
}
