//! Running a host in production: logging in, health, logs, metrics, traces, status and the console.

pub mod admin;
mod browser;
mod connections;
mod console;
mod deploy;
mod footprint;
mod health;
mod log_readers;
mod logins;
mod logs;
mod metrics;
mod prometheus;
mod status;
mod tls;
mod traces;

use sandpost_tests::{Project, Sandpost, Server};

use crate::cast::cast;

/// A durable route, whose handler is `h`.
const DURABLE: &str = "[route.in]\nsubject = 'in'\nhandler = 'h'\nemits = ['out.*']\n";
/// A core route, whose handler is `desk`.
const CORE: &str = "[route.desk]\nsubject = 'desk'\ndelivery = 'core'\nhandler = 'desk'\n";

/// A project with both routes, and these lines in `[nats]`.
fn project_with(nats: &str) -> Project {
    cast(&format!("[nats]\n{nats}\n{DURABLE}{CORE}"), "h desk=reply", "")
}

async fn server_with(config: &str) -> Server {
    Server::stopped().config(config).started().await
}

/// Gives a command whatever it connects with, beyond the manifest.
trait Connect: Fn(Sandpost) -> Sandpost {}
impl<F: Fn(Sandpost) -> Sandpost> Connect for F {}

/// Asserts that a host of [`project_with`] serves and that a command reaches it. Returns all that both logged.
async fn serves(project: &Project, connect: impl Connect) -> String {
    let command = |arguments| connect(project.sandpost(arguments)).env("RUST_LOG", "trace");
    let mut host = command(&["run"]).spawn().ready().await;
    let reply = command(&["post", "desk", "knock", "--request", "--timeout", "90s"]).output().await.exits(0);
    assert!(reply.stdout.contains("knock"), "{reply:?}");
    host.stop().await;
    host.log() + &reply.stderr
}

/// Asserts that a host waits, unready, and that a command fails, both naming `cause`. Returns all that both logged.
async fn is_refused(project: &Project, cause: &str, connect: impl Connect) -> String {
    let command = |arguments| connect(project.sandpost(arguments)).env("RUST_LOG", "trace");
    let (host, admin) = admin::Admin::spawn(command(&["run"])).await;
    let line = host.wait_for_log(&["waiting for the server"]).await;
    assert!(line.to_lowercase().contains(cause), "{line}");
    assert_eq!(admin.get("/readyz").await.status, 503);
    let output = command(&["status"]).output().await.exits(1);
    assert!(output.stderr.to_lowercase().contains(cause), "{output:?}");
    host.log() + &output.stderr
}

/// The program that `cargo xtask test` has put in this variable.
pub fn tool(variable: &str) -> std::ffi::OsString {
    std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set; `cargo xtask test` sets it"))
}
