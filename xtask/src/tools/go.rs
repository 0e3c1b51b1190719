//! A Go toolchain that can export functions from WebAssembly.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::Run;
use crate::layout::Layout;

const PACKAGE: &str = "go-nocgo=1.26.3";

pub fn set_up(layout: &Layout) -> Result<Option<PathBuf>> {
    let releases = Command::new("go").args(["list", "-f", "{{context.ReleaseTags}}", "runtime"]).read();
    if releases.is_ok_and(|releases| releases.contains("go1.24")) {
        return Ok(None);
    }
    let prefix =
        super::install_once(layout, "go", &[PACKAGE], |prefix| super::from_conda_forge(&[PACKAGE.into()], prefix));
    Ok(Some(prefix.context("cannot install Go; put 1.24 or later on PATH")?.join("bin")))
}
