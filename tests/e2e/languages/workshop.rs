//! A project that `sandpost init` made outside the checkout, and the toolchains to build it with.

use std::ffi::OsStr;
use std::fs;
use std::time::Duration;

use sandpost_tests::{Output, Project, guests_target, repository, sandpost_binary, tool_path};
use tokio::process::Command;
use tokio::sync::Mutex;

/// A compiler with a cold cache takes longer than anything else that tests wait for.
const BUILD_PATIENCE: Duration = Duration::from_secs(900);

/// Each toolchain uses every core, and several at once would starve the other tests.
static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

pub struct Workshop {
    pub project: Project,
}

impl Workshop {
    pub async fn init() -> Self {
        let project = Project::new("");
        fs::remove_file(project.path("sandpost.toml")).unwrap();
        fs::remove_dir(project.path("plugins")).unwrap();
        project.sandpost(&["init"]).output().await.exits(0);
        Self { project }
    }

    pub async fn add(&self, name: &str, language: &str, options: &[&str]) {
        self.project.sandpost(&["new", name, "--lang", language]).args(options).output().await.exits(0);
        if language == "rust" {
            // The same versions as the examples have, so that they are compiled already.
            self.project.write(&format!("plugins/{name}/Cargo.lock"), read("plugins/Cargo.lock"));
        }
    }

    pub async fn build(&self, names: &[&str]) -> Output {
        self.run("", sandpost_binary(), &[&["build"], names].concat()).await
    }

    /// Runs a plugin's unit tests with its language's own runner.
    pub async fn unit_test(&self, name: &str, language: &str) {
        let (command, passed) = match language {
            "rust" => ("cargo test --release", "ok. 1 passed"),
            "python" => ("PYTHONPATH=../.sandpost/python python3 -m unittest 2>&1", "Ran 1 test"),
            "js" => ("npm test", "pass 1"),
            "ts" => ("npm run check && npm test", "pass 1"),
            "go" => ("go vet && go test -v", "--- PASS"),
            other => panic!("{other} has no runner"),
        };
        let output = self.run(&format!("plugins/{name}"), "sh", &["-c", command]).await.exits(0);
        assert!(output.stdout.contains(passed), "{output:?}");
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.project.path(relative)).unwrap()
    }

    async fn run(&self, folder: &str, program: impl AsRef<OsStr>, arguments: &[&str]) -> Output {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.project.path(folder)).kill_on_drop(true);
        command.env("PATH", tool_path()).env("CARGO_TARGET_DIR", guests_target()).env_remove("CARGO");
        let _turn = ONE_AT_A_TIME.lock().await;
        let output = tokio::time::timeout(BUILD_PATIENCE, command.output()).await.expect("it hung").unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

/// A file of the checkout.
pub fn read(relative: &str) -> String {
    fs::read_to_string(repository().join(relative)).unwrap()
}
