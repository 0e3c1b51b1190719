//! Builds, tests and lints the Rust code that runs inside the sandbox.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use anyhow::{Context, Result};

use crate::command::{self, Run, clippy};
use crate::layout::Layout;
use crate::tools::rust::{TARGET, Toolchain};

const SDK: &str = "guest-sdk/rust";
const PLUGINS: &str = "plugins";
const TEST_GUESTS: &str = "tests/guests";
const CONFORMANCE: &str = "tests/conformance/plugins/rust";
pub const WORKSPACES: [&str; 4] = [SDK, PLUGINS, TEST_GUESTS, CONFORMANCE];

/// The toolchain for guests in Rust, ready to use.
pub struct Guests<'a> {
    layout: &'a Layout,
    rust: Toolchain,
}

impl<'a> Guests<'a> {
    pub fn set_up(layout: &'a Layout) -> Result<Self> {
        Ok(Self { layout, rust: Toolchain::set_up(layout)? })
    }

    /// Where cargo leaves every guest's module.
    pub fn modules(&self) -> PathBuf {
        self.target().join(TARGET).join("release")
    }

    /// Builds each `plugins/NAME/` that is in Rust into `plugins/NAME.wasm`.
    pub fn build_plugins(&self) -> Result<()> {
        self.build(PLUGINS)?;
        for entry in fs::read_dir(self.layout.root.join(PLUGINS))? {
            let entry = entry?;
            if entry.path().join("Cargo.toml").is_file() {
                let built = format!("{}.wasm", entry.file_name().to_string_lossy().replace('-', "_"));
                deploy(&self.modules().join(built), &entry.path().with_added_extension("wasm"))?;
            }
        }
        Ok(())
    }

    pub fn build_all(&self) -> Result<()> {
        self.build_plugins()?;
        self.build(TEST_GUESTS)
    }

    pub fn test_natively(&self) -> Result<()> {
        for workspace in [SDK, PLUGINS] {
            self.cargo(workspace).args(["test", "--workspace"]).run()?;
        }
        Ok(())
    }

    /// Lints twice, because the SDK talks to the host in one build and to its fakes in the other.
    pub fn clippy(&self) -> Result<()> {
        for workspace in WORKSPACES {
            clippy(self.cargo(workspace), &["--all-targets"])?;
            clippy(self.cargo(workspace), &["--target", TARGET])?;
        }
        Ok(())
    }

    fn build(&self, workspace: &str) -> Result<()> {
        self.cargo(workspace).args(["build", "--workspace", "--release", "--target", TARGET]).run()
    }

    fn cargo(&self, workspace: &str) -> Command {
        let mut cargo = command::cargo(&self.layout.root.join(workspace), &self.target());
        self.rust.select(&mut cargo);
        cargo
    }

    /// Makes a program that runs cargo build as we do.
    pub fn select(&self, program: &mut Command) {
        self.rust.select(program.env("CARGO_TARGET_DIR", self.target()));
    }

    pub fn search_path(&self) -> Vec<PathBuf> {
        self.rust.search_path()
    }

    pub fn target(&self) -> PathBuf {
        self.layout.target.join("guests")
    }
}

/// Puts a module in place by rename, so that a running host never sees half of it.
pub fn deploy(module: &Path, destination: &Path) -> Result<()> {
    let staged = destination.with_added_extension(format!("{}.tmp", process::id()));
    fs::copy(module, &staged)
        .and_then(|_| fs::rename(&staged, destination))
        .with_context(|| format!("cannot copy {} to {}", module.display(), destination.display()))
}
