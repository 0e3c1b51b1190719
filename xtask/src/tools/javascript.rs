//! componentize-qjs and esbuild, and JavaScript's linter and type checker.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::Run;
use crate::layout::Layout;

const PACKAGES: [&str; 4] = ["@biomejs/biome@2.6.12", "componentize-qjs@0.5.0", "esbuild@0.28.2", "typescript@7.1.2"];

pub fn set_up(layout: &Layout) -> Result<Option<PathBuf>> {
    let prefix = super::install_once(layout, "js-tools", &PACKAGES, |prefix| {
        let options = ["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"];
        Command::new("npm").args(options).arg(prefix).args(PACKAGES).run().context("Node.js 20 or later is needed")
    })?;
    Ok(Some(prefix.join("node_modules/.bin")))
}
