//! One invocation of the binary, apart from the developer's environment.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fmt};

use serde_json::Value;
use tokio::io::AsyncWriteExt;

use crate::{Host, Message, Server, in_time, panics, paths};

/// Variables with these prefixes would change where the binary connects or what it prints.
const FOREIGN_VARIABLES: [&str; 9] =
    ["NATS_", "SANDPOST_", "OTEL_", "RUST_LOG", "RUST_BACKTRACE", "CLICOLOR", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];

pub struct Sandpost {
    command: Command,
    stdin: Vec<u8>,
}

impl Sandpost {
    pub(crate) fn new(binary: &Path, folder: &Path) -> Self {
        let mut command = Command::new(binary);
        for (name, _) in env::vars_os() {
            if FOREIGN_VARIABLES.iter().any(|prefix| name.to_string_lossy().to_uppercase().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        command.current_dir(folder).env("XDG_CACHE_HOME", paths::cache_home());
        Self { command, stdin: Vec::new() }
    }

    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn on(self, server: &Server) -> Self {
        self.args(&["--nats", &server.url()])
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// Has a shell run `script`, such as a `ulimit`, and then become this command.
    pub fn after_shell(self, script: &str) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("{script}; exec \"$@\""), "sh"]).arg(self.command.get_program());
        shell.args(self.command.get_args()).current_dir(self.command.get_current_dir().unwrap());
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => shell.env(name, value),
                None => shell.env_remove(name),
            };
        }
        Self { command: shell, ..self }
    }

    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = bytes.into();
        self
    }

    /// Leaves the command running.
    pub fn spawn(self) -> Host {
        Host::spawn(self.command)
    }

    /// Runs the command to its end. The test fails if it panics.
    pub async fn output(self) -> Output {
        let mut command = tokio::process::Command::from(self.command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().expect("cannot start sandpost; `cargo xtask test` builds it");
        let mut stdin = child.stdin.take().unwrap();
        // A command may exit without reading its input.
        let feed = async move { stdin.write_all(&self.stdin).await.ok() };
        let (_, output) = in_time("sandpost to exit", async { tokio::join!(feed, child.wait_with_output()) }).await;
        let output = output.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let stderr = text(output.stderr);
        panics::assert_none(stderr.lines());
        Output { code: output.status.code(), stdout: text(output.stdout), stderr }
    }
}

pub struct Output {
    /// None if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Asserts the exit status.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:?}");
        self
    }

    pub fn json_lines(&self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON lines: {self:?}"));
        self.stdout.lines().map(parse).collect()
    }

    /// What `pipe` printed.
    pub fn messages(&self) -> Vec<Message> {
        self.json_lines().iter().map(Message::from_line).collect()
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "exit {:?}\n--- stdout\n{}--- stderr\n{}", self.code, self.stdout, self.stderr)
    }
}
