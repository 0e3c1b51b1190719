//! A real nats-server for one test.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::{Bus, Port, paths, until};

/// Keeps its port and its store across restarts. Killed on drop.
pub struct Server {
    port: Port,
    folder: TempDir,
    jetstream: bool,
    process: Option<Child>,
}

impl Server {
    /// A running server with JetStream.
    pub async fn start() -> Self {
        Self::stopped().started().await
    }

    /// A server with JetStream that has its port but does not run yet.
    pub fn stopped() -> Self {
        Self { port: Port::reserve(), folder: TempDir::new().unwrap(), jetstream: true, process: None }.config("")
    }

    /// Sets the text of the configuration file, for the next start.
    pub fn config(self, text: &str) -> Self {
        self.write_config(text);
        self
    }

    fn write_config(&self, text: &str) {
        // An empty file is an error to newer servers.
        fs::write(self.folder.path().join("server.conf"), format!("logtime: true\n{text}")).unwrap();
    }

    pub fn without_jetstream(mut self) -> Self {
        self.jetstream = false;
        self
    }

    pub async fn started(mut self) -> Self {
        self.restart().await;
        self
    }

    /// Kills the server if it runs, starts it, and waits until it greets clients.
    pub async fn restart(&mut self) {
        self.kill();
        let address = self.address();
        let is_silent = fs::read_to_string(self.folder.path().join("server.conf")).unwrap().contains("handshake_first");
        let process = self.command().spawn().expect("cannot start nats-server; set NATS_SERVER to its path");
        let process = self.process.insert(process);
        until("the server to start", async || {
            assert_eq!(process.try_wait().unwrap(), None, "the server exited");
            // One that wants the TLS handshake first says nothing to a plain client.
            if is_silent { TcpStream::connect(address).await.is_ok() } else { greets(address).await }
        })
        .await;
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// Lets it write all that it knows and exit.
    pub fn stop(&mut self) {
        let mut process = self.process.take().expect("the server is not running");
        kill_process(Pid::from_child(&process), Signal::INT).unwrap();
        process.wait().unwrap();
    }

    /// Puts it in lame duck mode, in which it gives up what it leads and sends its clients away, and waits for its exit.
    pub async fn retire(&mut self) {
        let process = self.process.as_mut().expect("the server is not running");
        kill_process(Pid::from_child(process), Signal::USR2).unwrap();
        until("the lame duck to exit", async || process.try_wait().unwrap().is_some()).await;
        self.process = None;
    }

    /// Has the running server take this configuration.
    pub async fn reload(&self, text: &str) {
        self.write_config(text);
        let reloads = || self.log().matches("Reloaded server configuration").count();
        let before = reloads();
        kill_process(Pid::from_child(self.process.as_ref().expect("the server is not running")), Signal::HUP).unwrap();
        until("the server to reload", async || reloads() > before).await;
    }

    /// The file in which it keeps what a consumer has delivered.
    pub fn consumer_state(&self, stream: &str, consumer: &str) -> PathBuf {
        self.folder.path().join(format!("jetstream/$G/streams/{stream}/obs/{consumer}/o.dat"))
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn url(&self) -> String {
        self.port.nats_url()
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the server is not running").id()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("server.log")).unwrap_or_default()
    }

    /// A new connection, without credentials.
    pub async fn bus(&self) -> Bus {
        Bus::new(async_nats::connect(self.url()).await.unwrap())
    }

    fn command(&self) -> Command {
        let mut command = Command::new(paths::server_binary());
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command.args(["--config", "server.conf", "--log", "server.log", "--addr", "127.0.0.1", "--port"]);
        command.arg(self.address().port().to_string());
        if self.jetstream {
            command.arg("--jetstream").arg("--store_dir").arg(self.folder.path());
        }
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let trouble = log.lines().filter(|line| !line.contains("[INF]"));
            trouble.for_each(|line| eprintln!("nats-server: {line}"));
        }
    }
}

async fn greets(address: SocketAddr) -> bool {
    let Ok(mut socket) = TcpStream::connect(address).await else { return false };
    socket.read_u8().await.is_ok()
}
