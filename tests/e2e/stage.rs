//! The fixture for tests that direct the `errand` guest: a rig, an HTTP mock, and a manifest to vary line by line.

use std::ops::Deref;
use std::time::Duration;

use async_nats::Request;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::stream;
use sandpost_tests::{Bus, Host, Message, Mock, Project, Rig, Server, guest, until};
use serde_json::{Value, json};

/// A durable route and a core one. A call may take longer than any test waits, so the mock can hold it.
const MANIFEST: &str = r#"
name = "shop"
route.main.subject = "in.>"
route.main.handler = "errand"
route.main.emits = ["out.>"]
route.main.retry = { attempts = 1 }
route.desk.subject = "desk"
route.desk.delivery = "core"
route.desk.handler = "errand"
plugin.errand.timeout = "10m"
plugin.errand.allow.http = ["MOCK"]
"#;

pub const CONSUMER: &str = "shop-main";
pub const WORK: &str = "shop-work";
/// The server's default `max_payload`.
pub const MAX_PAYLOAD: usize = 1 << 20;
pub const HOUR_MS: u64 = 3_600_000;

pub struct Stage {
    pub rig: Rig,
    pub mock: Mock,
}

impl Deref for Stage {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Stage {
    pub async fn new(settings: &[&str]) -> Self {
        Self::on(Server::start().await, settings).await
    }

    pub async fn on(server: Server, settings: &[&str]) -> Self {
        let stage = Self { rig: Rig::on(server, project("")).await, mock: Mock::start().await };
        stage.project.set_manifest(&stage.manifest(settings));
        stage
    }

    /// A stage with a host that is ready.
    pub async fn running(settings: &[&str]) -> (Self, Host) {
        let stage = Self::new(settings).await;
        let host = stage.run().await;
        (stage, host)
    }

    /// Each setting is a line that is added, or takes the place of the one with its key. A key alone removes its line.
    /// `MOCK` is the mock's origin.
    pub fn manifest(&self, settings: &[&str]) -> String {
        manifest(settings).replace("MOCK", &self.mock.origin())
    }

    /// Replaces the manifest, and waits until the host serves it.
    pub async fn reload(&self, host: &Host, settings: &[&str]) {
        let before = host.lines(&["loaded manifest"]).len();
        self.project.set_manifest(&self.manifest(settings));
        host.wait_for_nth_log(before + 1, &["loaded manifest"]).await;
    }

    /// Sends acts to the durable route.
    pub async fn send(&self, acts: Value) {
        self.bus.publish(Message::json("in.a", acts)).await;
    }

    pub async fn send_many(&self, count: usize, acts: Value) {
        self.bus.publish_all(vec![Message::json("in.a", acts); count]).await;
    }

    /// Runs acts on the core route, and returns its report.
    pub async fn ask(&self, acts: Value) -> Value {
        let reply = self.bus.request(Message::json("desk", acts)).await;
        assert_eq!(reply.header("Nats-Service-Error"), None);
        reply.data()
    }

    /// Runs one act on the core route, and returns what it came to.
    pub async fn perform(&self, act: Value) -> Value {
        self.ask(json!([act])).await["results"][0].take()
    }

    /// Waits for at least `count` outputs, and returns the reports among all so far.
    pub async fn reports(&self, count: usize) -> Vec<Value> {
        self.outputs(count).await.iter().filter(|output| output.subject == "out.report").map(Message::data).collect()
    }

    /// Waits for the `nth` failed entry, counting from 1, and asserts its kind and a word of its error.
    pub async fn expect_failure(&self, nth: usize, kind: &str, word: &str) -> Message {
        let entry = self.failed(nth).await.swap_remove(nth - 1);
        assert_eq!(entry.header("Sandpost-Error-Kind"), Some(kind), "{entry:?}");
        assert!(entry.header("Sandpost-Error").unwrap().contains(word), "no `{word}` in {entry:?}");
        entry
    }

    /// Waits until no event is owed on `stream` and no record waits.
    pub async fn settled(&self, stream: &str) {
        self.bus.wait_until_settled(stream, CONSUMER).await;
        self.records_waiting(0).await;
    }

    pub async fn records_waiting(&self, count: usize) {
        until(&format!("{count} records in {WORK}"), async || self.bus.count(WORK).await == count).await;
    }

    /// An act that calls the mock, which is how a test sees a call that posts nothing.
    pub fn visit(&self, path: &str) -> Value {
        json!({"must": {"http": {"to": self.mock.url(path), "timeout_ms": HOUR_MS}}})
    }

    /// Gives the host time to do something that it must not. No condition can show that it never will.
    pub async fn linger(&self) {
        self.perform(json!({"sleep_ms": 500})).await;
    }

    pub fn paths_visited(&self) -> Vec<String> {
        self.mock.calls().into_iter().map(|call| call.path).collect()
    }

    /// Makes the stream `IN` and the durable route's consumer, as an operator might, to choose its ack wait.
    pub async fn set_ack_wait(&self, ack_wait: Duration) -> PullConsumer {
        let (durable_name, filter_subject) = (Some(CONSUMER.into()), "in.>".into());
        let config = pull::Config { durable_name, filter_subject, ack_wait, ..pull::Config::default() };
        self.bus.create_stream("IN", &["in.>"]).await.create_consumer(config).await.unwrap()
    }

    /// Makes a stream refuse new messages once it holds `count`. With -1 it takes them again.
    pub async fn cap_stream(&self, name: &str, count: i64) {
        let config = self.stream_config(name).await;
        let config = stream::Config { max_messages: count, discard: stream::DiscardPolicy::New, ..config };
        self.bus.jetstream.update_stream(config).await.unwrap();
    }

    pub async fn stream_config(&self, name: &str) -> stream::Config {
        self.bus.jetstream.get_stream(name).await.unwrap().cached_info().config.clone()
    }

    /// Kills the server and starts it again. The test gets a new connection.
    pub async fn restart_server(&mut self) {
        self.rig.server.restart().await;
        self.rig.bus = self.server.bus().await;
    }
}

/// A project with the guests that these tests use.
pub fn project(manifest: &str) -> Project {
    ["errand", "script", "version"].iter().fold(Project::new(manifest), |project, name| project.with(name, guest(name)))
}

pub fn manifest(settings: &[&str]) -> String {
    let key = |line: &str| line.split(" = ").next().map(str::to_owned);
    let kept = MANIFEST.lines().filter(|line| settings.iter().all(|setting| key(setting) != key(line)));
    kept.chain(settings.iter().copied().filter(|setting| setting.contains(" = "))).collect::<Vec<_>>().join("\n")
}

/// Asks the core route until it answers. A request may be lost while the host reconnects.
pub async fn desk_answers(bus: &Bus) {
    let request = || Request::new().payload("[]".into()).timeout(Some(Duration::from_secs(1)));
    until("the core route to answer", async || bus.client.send_request("desk", request()).await.is_ok()).await;
}

/// One field of each report.
pub fn column(reports: &[Value], field: &str) -> Vec<Value> {
    reports.iter().map(|report| report[field].clone()).collect()
}

/// Asserts that the host refused an act, with this kind and these words.
#[track_caller]
pub fn assert_refused(result: &Value, kind: &str, words: &str) {
    assert_eq!(result["error"], kind, "{result}");
    assert!(result["message"].as_str().unwrap().replace("\\\"", "\"").contains(words), "no `{words}` in {result}");
}

/// A figure of `/proc/PID/status`, such as `VmRSS`, in MiB.
#[cfg(target_os = "linux")]
pub fn memory_mib(host: &Host, figure: &str) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", host.pid())).unwrap();
    let line = status.lines().find(|line| line.starts_with(figure)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() / 1024
}
