//! Builds, tests and lints the SDKs and guests that are not in Rust.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::command::Run;
use crate::guests::Guests;
use crate::layout::Layout;
use crate::tools::{c, go, javascript, python};

/// Makes sure of a language's tools, and returns their folder unless they are on PATH already.
type SetUp = fn(&Layout) -> Result<Option<PathBuf>>;

pub const ALL: &[SetUp] = &[python::set_up, javascript::set_up, go::set_up, c::set_up];
/// The languages that `plugins/` has examples in.
pub const OF_EXAMPLES: &[SetUp] = &[python::set_up, javascript::set_up];

const CONFORMANCE: &str = "tests/conformance";
const SOURCES: [&str; 5] = ["guest-sdk", "plugins", "examples", CONFORMANCE, "host/templates"];

pub struct Languages<'a> {
    layout: &'a Layout,
    guests: &'a Guests<'a>,
    /// A PATH with every tool on it, Rust's included.
    path: OsString,
}

impl<'a> Languages<'a> {
    pub fn set_up(layout: &'a Layout, guests: &'a Guests<'a>, languages: &[SetUp]) -> Result<Self> {
        let folders = languages.iter().map(|set_up| set_up(layout)).collect::<Result<Vec<_>>>()?;
        let path = env::join_paths(folders.into_iter().flatten().chain(guests.search_path()))?;
        Ok(Self { layout, guests, path })
    }

    /// Builds the examples that `Guests::build_plugins` does not.
    pub fn build_examples(&self, host: &Path) -> Result<()> {
        self.sandpost_build(host, "").args(["price-js", "price-py"]).run()
    }

    /// Builds the conformance guests, and tells the tests that build their own where the tools are.
    pub fn prepare_tests(&self, host: &Path) -> Result<()> {
        self.sandpost_build(host, CONFORMANCE).run()?;
        Ok(fs::write(self.guests.target().join("tool-path"), self.path.as_encoded_bytes())?)
    }

    pub fn test_natively(&self) -> Result<()> {
        self.command("python3", "guest-sdk/python").args(["-m", "unittest", "discover", "-s", "tests"]).run()?;
        self.command("node", "guest-sdk/js").args(["--test", "--test-reporter=spec"]).run()?;
        self.command("go", "guest-sdk/go").args(["test", "./..."]).run()
    }

    pub fn lint(&self) -> Result<()> {
        self.lint_python()?;
        self.command("biome", "").args(["check", "--error-on-warnings"]).args(SOURCES).run()?;
        self.command("tsc", "guest-sdk/js").run()?;
        self.lint_go()?;
        self.lint_c()
    }

    fn lint_python(&self) -> Result<()> {
        for check in [&["check"][..], &["format", "--check"]] {
            self.command("ruff", "").args(check).args(["--no-cache", "--quiet"]).args(SOURCES).run()?;
        }
        // The runtime is checked against the real bindings, which differ by world.
        for (role, other) in [("handler", "interceptor"), ("interceptor", "handler")] {
            let bindings = tempfile::tempdir()?;
            let world = format!("--world={role}-plugin");
            self.command("componentize-py", "").args(["-qd", "wit", &world, "bindings"]).arg(bindings.path()).run()?;
            let mut mypy = self.command("mypy", "");
            mypy.env("MYPYPATH", bindings.path()).arg("--cache-dir").arg(self.layout.target.join("mypy").join(role));
            mypy.args(["--strict", "--follow-imports=silent", "--exclude", &format!("_runtime/{other}.py")]);
            mypy.args(["guest-sdk/python/sandpost", &format!("host/templates/python/{role}/{role}.py")]).run()?;
        }
        let mut mypy = self.command("mypy", "");
        mypy.env("MYPYPATH", "guest-sdk/python").arg("--cache-dir").arg(self.layout.target.join("mypy/examples"));
        mypy.args(["--strict", "--follow-imports=silent", "examples/orders/plugins/charge/handler.py"]).run()
    }

    fn lint_go(&self) -> Result<()> {
        let untidy = self.command("gofmt", "").arg("-l").args(SOURCES).read()?;
        ensure!(untidy.is_empty(), "run `gofmt -w` on\n{untidy}");
        for module in ["guest-sdk/go", "tests/conformance/plugins/go"] {
            let mut go = self.command("go", module);
            go.envs([("GOOS", "wasip1"), ("GOARCH", "wasm")]);
            go.args(["vet", "-tags=sandpost_handler,sandpost_interceptor", "./..."]).run()?;
        }
        Ok(())
    }

    fn lint_c(&self) -> Result<()> {
        let mut clang = c::clang()?;
        clang.current_dir(&self.layout.root).args(["-Iguest-sdk/c", "-DSP_HANDLER", "-DSP_INTERCEPTOR"]);
        clang.args(["-fsyntax-only", "-Werror", "-Wall", "-Wextra", "-Wconversion", "-Wshadow"]);
        for folder in ["guest-sdk/c/src", "tests/conformance/plugins/c"] {
            for entry in fs::read_dir(self.layout.root.join(folder))? {
                clang.arg(entry?.path());
            }
        }
        clang.run()
    }

    fn sandpost_build(&self, host: &Path, project: &str) -> Command {
        let mut sandpost = self.command(host, project);
        self.guests.select(&mut sandpost);
        sandpost.env("PATH", &self.path).arg("build");
        sandpost
    }

    fn command(&self, program: impl AsRef<Path>, folder: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        // The host carries the SDKs' folders, and should find nothing else in them.
        command.current_dir(self.layout.root.join(folder)).env("PATH", &self.path).env("PYTHONDONTWRITEBYTECODE", "1");
        command
    }
}
