//! Servers as people configure them: nothing is lost in silence, and a route that is stuck says why.
//!
//! A test in a module `since_2_N` or `before_2_N` needs such a server, and `cargo xtask test` leaves it out on others.

mod buckets;
mod clusters;
mod consumers;
mod inputs;
mod leaves;
mod limits;
mod listeners;
mod names;
mod neighbours;
mod outputs;
mod twins;

use sandpost_tests::{Host, Message, Server};
use serde_json::{Value, json};

use crate::operations::admin::Admin;
use crate::stage::Stage;

async fn server_with(config: &str) -> Server {
    Server::stopped().config(config).started().await
}

/// A host on a stage, with its admin address.
struct Watched {
    stage: Stage,
    host: Host,
    admin: Admin,
}

impl Watched {
    /// The host may never become ready.
    async fn start(stage: Stage) -> Self {
        let (host, admin) = Admin::spawn(stage.sandpost(&["run"])).await;
        Self { stage, host, admin }
    }

    async fn ready(stage: Stage) -> Self {
        let (host, admin) = Admin::run(stage.sandpost(&["run"])).await;
        Self { stage, host, admin }
    }

    /// Asserts that the route gives this cause in `/readyz`, the log, the console's state and `status`.
    async fn says_why(&self, route: &str, cause: &str) {
        self.admin.readiness_becomes(503, cause).await;
        self.host.wait_for_log(&[route, cause]).await;
        let is_cause = |why: &Value| why.as_str().is_some_and(|why| why.contains(cause));
        let shown = async || {
            let state: Value = serde_json::from_str(&self.admin.get("/state").await.body).unwrap();
            state["routes"].as_array().unwrap().iter().any(|it| it["path"] == route && is_cause(&it["why"]))
        };
        sandpost_tests::until("the console to say why", shown).await;
        let told = async || self.stage.sandpost(&["status"]).output().await.stdout.contains(cause);
        sandpost_tests::until("`status` to say why", told).await;
    }

    async fn recovers(&self) {
        self.admin.readiness_becomes(200, "ready").await;
    }
}

/// Acts that post one empty message, beside the report.
fn post_to(subject: &str) -> Value {
    json!([{"post": {"subject": subject}}])
}

/// Asserts that a host exits at its start, and names these words.
async fn is_refused(stage: &Stage, words: &[&str]) {
    let output = stage.sandpost(&["run"]).output().await.exits(1);
    assert!(words.iter().all(|word| output.stderr.contains(word)), "no {words:?} in {output:?}");
}

fn event(subject: &str) -> Message {
    Message::new(subject, "[]")
}
