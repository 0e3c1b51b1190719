//! One round's own server, mock and project, and the process that is measured on them.

use std::time::{Duration, Instant, SystemTime};

use async_nats::jetstream::stream::State;
use sandpost_tests::{Bus, Host, Message, Mock, PATIENCE, Port, Project, Sandpost, Server, until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Child;

use crate::baseline::Baseline;
use crate::input::{Input, Ledger, ORDER_BYTES};
use crate::setup::{MOCK, Setup};
use crate::usage;

pub const INPUTS: &str = "orders";
pub const OUTPUTS: &str = "priced";
/// The host names the consumer of `route.main` so, and the baselines do likewise.
pub const CONSUMER: &str = "bench-main";

/// What does the job.
#[derive(Clone)]
pub enum Runner {
    Sandpost(Setup),
    Baseline(Baseline),
}

impl From<Setup> for Runner {
    fn from(setup: Setup) -> Self {
        Self::Sandpost(setup)
    }
}

impl From<Baseline> for Runner {
    fn from(baseline: Baseline) -> Self {
        Self::Baseline(baseline)
    }
}

pub struct Stage<'a> {
    process: Option<Process>,
    runner: &'a Runner,
    project: Option<Project>,
    admin: Port,
    mock: Mock,
    pub bus: Bus,
    pub server: Server,
}

enum Process {
    Sandpost(Host),
    Baseline(Child),
}

impl<'a> Stage<'a> {
    pub async fn new(runner: &'a Runner, input: &Input) -> Self {
        let server = Server::start().await;
        let mock = Mock::start().await;
        let project = match runner {
            Runner::Sandpost(setup) => {
                Some(setup.project(&setup.manifest(subject_for(input)).replace(MOCK, &mock.origin())))
            }
            Runner::Baseline(_) => None,
        };
        Self { process: None, runner, project, admin: Port::reserve(), mock, bus: server.bus().await, server }
    }

    /// With file streams for the inputs and the outputs.
    pub async fn with_streams(runner: &'a Runner, input: &Input) -> Self {
        let stage = Self::new(runner, input).await;
        stage.bus.create_stream(INPUTS, &["orders.>"]).await;
        stage.create_outputs().await;
        stage
    }

    pub async fn create_outputs(&self) {
        self.bus.create_stream(OUTPUTS, &["priced.>"]).await;
    }

    /// Starts the runner, and returns how long it took to be ready.
    pub async fn start(&mut self) -> Duration {
        let started = Instant::now();
        self.process = Some(match self.runner {
            Runner::Sandpost(setup) => Process::Sandpost(self.spawn_host(setup).ready().await),
            Runner::Baseline(baseline) => Process::Baseline(baseline.start(&self.server.url()).await),
        });
        let took = started.elapsed();
        eprintln!("    pid {}", self.pid());
        took
    }

    /// Starts a runner with a core route. A baseline's subscription may reach the server after its `ready`.
    pub async fn start_subscribed(&mut self) {
        self.start().await;
        if let Runner::Baseline(_) = self.runner {
            let probe = Input::order(ORDER_BYTES).message(0);
            let mut outputs = self.bus.subscribe("priced.orders").await;
            // Only the probe that finds the subscription is delivered. It is answered, or its output posted.
            let answer = until("a baseline to subscribe", async || self.bus.try_request(probe.clone()).await.is_ok());
            tokio::select! { _ = answer => {}, _ = outputs.next() => {} }
        }
    }

    fn spawn_host(&self, setup: &Setup) -> Host {
        let mut command = self.sandpost(&["run"]);
        if setup.admin {
            command = command.args(&["--admin", &self.admin.address().to_string()]);
        }
        if setup.tracing {
            command = command.env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf");
            command = command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &self.mock.origin());
            // The mock's usual answer is an echo, which no collector would send.
            command = command.env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &self.mock.url("/bytes/0"));
        }
        if setup.cold {
            command = command.env("XDG_CACHE_HOME", self.project().path("cache").to_str().unwrap());
        }
        match setup.cores {
            Some(count) => usage::on_cores(count, || command.spawn()),
            None => command.spawn(),
        }
    }

    pub fn sandpost(&self, arguments: &[&str]) -> Sandpost {
        let command = match self.runner {
            Runner::Sandpost(Setup { binary: Some(binary), .. }) => self.project().sandpost_at(binary, arguments),
            _ => self.project().sandpost(arguments),
        };
        command.on(&self.server)
    }

    pub fn project(&self) -> &Project {
        self.project.as_ref().expect("a baseline has no project")
    }

    pub fn host(&mut self) -> &mut Host {
        let Some(Process::Sandpost(host)) = &mut self.process else { panic!("no host is running") };
        host
    }

    pub fn pid(&self) -> u32 {
        match self.process.as_ref().expect("nothing is running") {
            Process::Sandpost(host) => host.pid(),
            Process::Baseline(child) => child.id().unwrap(),
        }
    }

    pub fn cpu_time(&self) -> Duration {
        usage::cpu_time(self.pid())
    }

    /// Makes sure that what was meant to be on was on.
    pub async fn check_observers(&mut self) {
        let Runner::Sandpost(setup) = self.runner else { return };
        if setup.admin {
            let mut socket = TcpStream::connect(self.admin.address()).await.unwrap();
            let mut page = String::new();
            socket.write_all(b"GET /metrics HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n").await.unwrap();
            socket.read_to_string(&mut page).await.unwrap();
            assert!(page.contains(r#"route="main""#), "the metrics lack the route: {page}");
        }
        if setup.tracing {
            self.host().stop().await;
            assert!(!self.mock.calls().is_empty(), "no spans were exported");
        }
    }

    /// Waits until a stream holds `count` messages, for as long as it keeps growing.
    pub async fn filled(&self, stream: &str, count: usize) -> State {
        let mut seen = 0;
        let mut grew = Instant::now();
        let stream = self.bus.jetstream.get_stream_no_info(stream).await.unwrap();
        loop {
            let state = stream.get_info().await.unwrap().state;
            if state.messages >= count as u64 {
                return state;
            }
            if state.messages > seen {
                seen = state.messages;
                grew = Instant::now();
            }
            assert!(grew.elapsed() < PATIENCE, "a stream stopped at {seen} messages of {count}");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Waits for all the outputs that the ledger is owed, and returns when the first and the last were stored.
    pub async fn stored(&self, ledger: &Ledger<'_>) -> [SystemTime; 2] {
        let state = self.filled(OUTPUTS, ledger.open() * ledger.input.outputs).await;
        [state.first_timestamp.into(), state.last_timestamp.into()]
    }

    /// Checks and removes the stored outputs, and returns their events' numbers in the order of storing.
    pub async fn audit(&self, ledger: &mut Ledger<'_>) -> Vec<usize> {
        let outputs = self.bus.read(OUTPUTS).await;
        let is_marked = |output: &Message| output.header("Nats-Msg-Id").and(output.header("Sandpost-Hops")).is_some();
        assert!(outputs.iter().all(is_marked), "an output lacks its id or its hop count");
        self.bus.jetstream.get_stream(OUTPUTS).await.unwrap().purge().await.unwrap();
        ledger.close(&outputs)
    }
}

/// The subject of `route.main`.
pub fn subject_for(input: &Input) -> &'static str {
    if input.subjects == ["orders.created"] { "orders.created" } else { "orders.*" }
}
