//! A nats-server on loopback that lasts as long as `dev` does.

use std::{
    fs::{self, File},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, bail};
use tempfile::TempDir;
use tokio::process::{Child, Command};

const STARTS_WITHIN: Duration = Duration::from_secs(20);

pub struct Private {
    pub url: String,

    _process: Child,
    _store: TempDir,
}

impl Private {
    pub async fn start() -> anyhow::Result<Self> {
        let store = TempDir::with_prefix("sandpost-dev-")?;
        let mut process = spawn(&store)?;
        let url = tokio::time::timeout(STARTS_WITHIN, listening(&mut process, &store))
            .await
            .context("nats-server did not start in time")??;
        tracing::info!("started a private server at {url}; `sandpost post` in this project will find it");
        Ok(Self { url, _process: process, _store: store })
    }
}

fn spawn(store: &TempDir) -> anyhow::Result<Child> {
    let mut command = Command::new(std::env::var_os("NATS_SERVER").unwrap_or_else(|| "nats-server".into()));
    // Debian puts it in /usr/sbin, which is not on an ordinary user's PATH.
    let mut path = std::env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin");
    command.env("PATH", path).args(["--jetstream", "--addr", "127.0.0.1", "--port", "-1"]);
    command.arg("--store_dir").arg(store.path()).arg("--ports_file_dir").arg(store.path());
    // A process group of its own keeps Ctrl-C from stopping the server while the host still needs it.
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(store.path().join("log"))?).process_group(0);
    command.kill_on_drop(true).spawn().context(
        "cannot start nats-server; install it (`apt install nats-server` or `brew install nats-server`), \
         name its binary in NATS_SERVER, or name a running server with `--nats`",
    )
}

/// Waits for the file in which the server says which port it has taken.
async fn listening(process: &mut Child, store: &TempDir) -> anyhow::Result<String> {
    loop {
        let ports =
            fs::read_dir(store)?.flatten().find(|entry| entry.path().extension().is_some_and(|it| it == "ports"));
        let ports =
            ports.and_then(|entry| serde_json::from_slice::<serde_json::Value>(&fs::read(entry.path()).ok()?).ok());
        if let Some(url) = ports.as_ref().and_then(|ports| ports["nats"][0].as_str()) {
            return Ok(url.to_owned());
        }
        if let Some(status) = process.try_wait()? {
            bail!("nats-server ended with {status}:\n{}", fs::read_to_string(store.path().join("log"))?);
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
