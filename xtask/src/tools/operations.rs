//! What the tests of the console, the metrics and the clock need: a browser, Prometheus and libfaketime. Also lints the
//! console.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{Run, on_path};
use crate::layout::{Layout, path_from_env};

const PACKAGE: &str = "tests/console";
const BROWSERS: [&str; 3] = ["google-chrome", "chromium", "chromium-browser"];

/// Returns the variables that name the tools to the tests. One that is already set is kept.
pub fn set_up(layout: &Layout) -> Result<Vec<(&'static str, PathBuf)>> {
    let tool = |variable, find: fn(&Layout) -> Result<PathBuf>| -> Result<_> {
        let found = path_from_env(variable)?.map_or_else(|| find(layout), Ok);
        Ok((variable, found.with_context(|| format!("install it yourself, and name it in {variable}"))?))
    };
    install_packages(layout)?;
    let mut tools = vec![tool("CHROMIUM", browser)?, tool("PROMETHEUS", prometheus)?];
    if cfg!(target_os = "linux") {
        tools.push(tool("LIBFAKETIME", super::faketime::library)?);
    }
    Ok(tools)
}

/// Checks the console's types, style and formatting.
pub fn lint_console(layout: &Layout) -> Result<()> {
    install_packages(layout)?;
    in_package(layout, "npm").args(["run", "--silent", "lint"]).run()
}

fn in_package(layout: &Layout, program: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(layout.root.join(PACKAGE));
    command
}

fn install_packages(layout: &Layout) -> Result<()> {
    let changed = |file| fs::metadata(layout.root.join(PACKAGE).join(file)).and_then(|it| it.modified()).ok();
    if changed("node_modules/.package-lock.json") >= changed("package-lock.json") {
        return Ok(());
    }
    eprintln!("Installing the packages of {PACKAGE}");
    in_package(layout, "npm").args(["ci", "--no-audit", "--no-fund"]).run().context("Node.js 20 or later is needed")
}

/// A browser needs many libraries, so root gets the system's package. Anyone else gets Playwright's build.
fn browser(layout: &Layout) -> Result<PathBuf> {
    if let Some(found) = BROWSERS.into_iter().find_map(on_path) {
        return Ok(found);
    }
    if on_path("apt-get").is_some() && Command::new("id").arg("-u").read()?.trim() == "0" {
        eprintln!("Installing the system's chromium package");
        for verb in [&["update"][..], &["install", "--no-install-recommends", "chromium"]] {
            Command::new("apt-get").env("DEBIAN_FRONTEND", "noninteractive").arg("-qq").args(verb).run()?;
        }
        return on_path("chromium").context("the package holds no chromium");
    }
    in_package(layout, "npm").args(["exec", "--", "playwright-core", "install", "--no-shell", "chromium"]).run()?;
    let ask = ["--print", "require('playwright-core').chromium.executablePath()"];
    Ok(in_package(layout, "node").args(ask).read()?.trim().into())
}

fn prometheus(layout: &Layout) -> Result<PathBuf> {
    const NAME: &str = "prometheus";
    let prefix = layout.cache.join(NAME);
    let find = || on_path(NAME).or_else(|| Some(prefix.join("usr/bin").join(NAME)).filter(|file| file.is_file()));
    if find().is_none() {
        super::from_apt(NAME, &prefix).context("cannot install Prometheus")?;
    }
    find().context("the package holds no prometheus")
}
