//! `sandpost run`: the host.

use std::{rc::Rc, time::Duration};

use anyhow::Context;
use futures_util::future::select_all;
use sandpost_core::manifest::{Manifest, Size};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

use super::{Project, Succeeded};
use crate::{
    adapters::nats::client::Settings,
    clock::Clock,
    control::{self, Files, Options},
    observe::observer::Observer,
    observe::{journal, trace::Tracer},
    reload::ManifestFile,
    sandbox::{self, Sandbox},
};

#[derive(clap::Args)]
pub struct Run {
    /// Serve /healthz, /readyz, /metrics and the console on this address, such as 127.0.0.1:9090
    #[arg(long, value_name = "ADDR", env = "SANDPOST_ADMIN")]
    pub admin: Option<String>,
    /// The memory that all guests together may hold; calls wait for more [default: 1GiB, or half a container's limit]
    #[arg(long, value_name = "SIZE", env = "SANDPOST_GUEST_MEMORY")]
    guest_memory: Option<Size>,
    /// How long stopping may take after SIGTERM or SIGINT
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = humantime::parse_duration)]
    grace: Duration,
}

impl Run {
    pub async fn run(self, project: &Project) -> anyhow::Result<Succeeded> {
        let (file, manifest) = project.open()?;
        let settings = project.settings(&file, &manifest)?;
        self.serve(file, manifest, settings, Rc::new(journal::Log), &[SignalKind::terminate(), SignalKind::interrupt()])
            .await
    }

    /// Serves until one of `signals` arrives.
    pub async fn serve(
        self,
        file: ManifestFile,
        manifest: Manifest,
        settings: Settings,
        observer: Rc<dyn Observer>,
        signals: &[SignalKind],
    ) -> anyhow::Result<Succeeded> {
        let stop = CancellationToken::new();
        let name = manifest.names.0.clone();
        let second_signal = on_signals(signals, stop.clone())?;
        tracing::info!(%name, server = %settings.describe(), "starting Sandpost {}", env!("CARGO_PKG_VERSION"));
        let admin = match &self.admin {
            Some(address) => {
                Some(listen(address).await.with_context(|| format!("cannot serve `--admin` on `{address}`"))?)
            }
            None => None,
        };
        let sandbox =
            Sandbox::new(self.guest_memory.map_or_else(sandbox::default_guest_memory, |size| size.0), Clock::system())?;
        let tracer = tokio::task::spawn_blocking(move || Tracer::from_environment(&name)).await??;
        let options = Options { stop, grace: self.grace, admin, tracer: tracer.clone(), observer };
        tokio::select! {
            served = control::run(Files { file, manifest, settings, sandbox }, options) => served?,
            () = second_signal => anyhow::bail!("stopped at once by a second signal; unfinished events will be delivered again"),
        }
        tokio::task::spawn_blocking(move || tracer.finish()).await?;
        Ok(Succeeded(true))
    }
}

async fn listen(address: &str) -> std::io::Result<TcpListener> {
    let listener = TcpListener::bind(address).await?;
    tracing::info!("the console and metrics are at http://{}/", listener.local_addr()?);
    Ok(listener)
}

/// Cancels `stop` at the first signal, and returns at the second.
fn on_signals(kinds: &[SignalKind], stop: CancellationToken) -> std::io::Result<impl Future<Output = ()> + use<>> {
    let mut signals = kinds.iter().map(|kind| signal(*kind)).collect::<Result<Vec<_>, _>>()?;
    Ok(async move {
        for _ in 0..2 {
            select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
            stop.cancel();
        }
    })
}
