//! Builds a Python plugin with componentize-py, which runs its imports and takes a snapshot of the interpreter.

use std::{fs, path::Path};

use sandpost_core::route::Role;

use super::{BuildError, Job, carried, tool::Tool};

const COMPONENTIZE: Tool = Tool { name: "componentize-py", install: "pip install componentize-py==0.25.1" };
const PYTHON: Tool =
    Tool { name: "python3", install: "apt install python3-pip (or see https://www.python.org/downloads)" };

const REQUIREMENTS: &str = "requirements.txt";
const APP: &str = "sandpost_app";

pub fn build(job: &Job) -> Result<(), BuildError> {
    let app = job.scratch.join("app");
    let packages = job.scratch.join("packages");
    job.install_once(&[REQUIREMENTS], &packages, || install(job, &packages))?;
    carried::write(&app.join(format!("{APP}.py")), app_source(&job.roles).as_bytes())?;
    let wit = job.write_world("", "")?;
    COMPONENTIZE.run(job, |command| {
        // The tool's Rust backtrace would bury the traceback of an exception in the plugin.
        command.env("RUST_BACKTRACE", "0").args(["--quiet", "--world", "plugin", "--wit-path"]).arg(wit);
        command.args(["componentize", APP, "--output"]).arg(&job.output);
        for folder in [&app, &job.sdks.join("python"), &job.folder, &packages] {
            command.arg("--python-path").arg(folder);
        }
        command
    })
}

fn install(job: &Job, packages: &Path) -> Result<(), BuildError> {
    carried::remove_folder(packages)?;
    fs::create_dir(packages)?;
    if !job.folder.join(REQUIREMENTS).is_file() {
        return Ok(());
    }
    PYTHON.run(job, |python| {
        python.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]);
        python.args(["--requirement", REQUIREMENTS, "--target"]).arg(packages)
    })
}

/// componentize-py looks in this module for a class that is named after each exported interface.
fn app_source(roles: &[Role]) -> String {
    let exports = roles.iter().map(|role| match role {
        Role::Handler => "from sandpost._runtime.handler import Handler\n",
        Role::Interceptor => "from sandpost._runtime.interceptor import Interceptor\n",
    });
    let exports: String = exports.collect();
    format!(
        "import sys\nsys.dont_write_bytecode = True\nfrom sandpost._runtime import snapshot\n{exports}snapshot.prepare()\n"
    )
}
