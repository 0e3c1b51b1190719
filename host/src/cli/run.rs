//! `sandpost run`: the host.

use std::time::Duration;

use sandpost_core::manifest::Size;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{Project, Succeeded};
use crate::{
    clock::Clock,
    sandbox::{DEFAULT_GUEST_MEMORY, Sandbox},
    serve::{self, Files},
};

#[derive(clap::Args)]
pub struct Run {
    /// The memory that all guests together may hold; calls wait for more [default: 1GiB]
    #[arg(long, value_name = "SIZE", env = "SANDPOST_GUEST_MEMORY")]
    guest_memory: Option<Size>,
    /// How long stopping may take after SIGTERM or SIGINT
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = humantime::parse_duration)]
    grace: Duration,
}

impl Run {
    pub async fn run(self, project: &Project) -> anyhow::Result<Succeeded> {
        let stop = CancellationToken::new();
        let signals = on_signals(stop.clone())?;
        let (file, manifest) = project.open()?;
        let settings = project.settings(&file, &manifest)?;
        let sandbox = Sandbox::new(self.guest_memory.map_or(DEFAULT_GUEST_MEMORY, |size| size.0), Clock::system())?;
        tracing::info!(name = %manifest.names.0, server = %settings.describe(), "starting Sandpost {}", env!("CARGO_PKG_VERSION"));
        tokio::select! {
            served = serve::run(Files { file, manifest, settings, sandbox }, stop, self.grace) => served?,
            () = signals => anyhow::bail!("stopped at once by a second signal; unfinished events will be delivered again"),
        }
        Ok(Succeeded(true))
    }
}

/// Cancels `stop` at the first signal, and returns at the second.
fn on_signals(stop: CancellationToken) -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        for _ in 0..2 {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            stop.cancel();
        }
    })
}
