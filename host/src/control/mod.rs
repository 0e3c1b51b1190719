//! The running host: it starts a shard for each route on NATS, swaps releases under them, and stops them.

mod core_route;
mod finders;
mod host;
mod leftovers;
mod readiness;
mod reloader;
mod reporter;
mod route_task;
mod session;
mod upkeep;

use std::{rc::Rc, sync::Arc, time::Duration};

use tokio::{
    net::TcpListener,
    sync::{Notify, mpsc},
};
use tokio_util::sync::CancellationToken;

pub use self::reloader::{Files, StartError};
use self::{host::Host, reporter::Reporter};
use crate::{
    adapters::nats::store::plugin_buses,
    capabilities::Capabilities,
    clock::Clock,
    engine::Engine,
    observe::{admin, observer::Observer, trace::Tracer},
    task::spawn_owned,
    web::PooledClient,
};

pub struct Options {
    pub stop: CancellationToken,
    /// How long stopping may take.
    pub grace: Duration,
    pub admin: Option<TcpListener>,
    pub tracer: Tracer,
    pub observer: Rc<dyn Observer>,
}

/// Serves until told to stop.
pub async fn run(files: Files, Options { stop, grace, admin, tracer, observer }: Options) -> Result<(), StartError> {
    let reporter = Reporter::new(&files.manifest.names.0);
    let mut chores = vec![spawn_owned(upkeep::summarise_logs())];
    if let Some(listener) = admin {
        let (asker, questions) = mpsc::channel(64);
        chores.push(spawn_owned(admin::serve(listener, asker)));
        chores.push(spawn_owned(reporter.clone().answer_admin(questions)));
    }
    let Some(started) = stop.run_until_cancelled(files.start()).await else { return Ok(()) };
    let (mut reloader, nats, snapshot) = started?;
    reloader.sandbox.compile_in_background();

    let capabilities = Capabilities::new(Arc::new(PooledClient::default()), plugin_buses(&nats.client));
    let observers = vec![observer, reporter.failures.clone()];
    let engine = Engine { tracer, observers, logs_status: true, ..Engine::new(nats, Clock::system(), capabilities) };
    let host = Host::start(engine, snapshot, stop, grace);
    host.tasks.spawn_local(finders::serve_delays(host.clone()));
    host.tasks.spawn_local(leftovers::look_after(host.clone()));
    reporter.host.get_or_init(|| host.clone());
    chores.extend([
        spawn_owned(upkeep::release_idle(reloader.sandbox.clone())),
        spawn_owned(upkeep::watch_for_twin(host.clone())),
        spawn_owned(upkeep::sweep_parts(host.clone())),
        spawn_owned(make_known(host.clone(), reporter.clone())),
    ]);
    host.stop.run_until_cancelled(reloader.keep_current(&host, &reporter)).await;
    host.shut_down(grace).await;
    Ok(())
}

/// Answers the services API, and says so once the host is ready.
async fn make_known(host: Rc<Host>, reporter: Rc<Reporter>) {
    let listening = Notify::new();
    let announce = async {
        listening.notified().await;
        host.until(|| readiness::why_unready(&host).is_empty()).await;
        let manifest = host.manifest();
        tracing::info!(name = %manifest.names.0, routes = manifest.leaves().count(), "ready");
    };
    tokio::join!(reporter.answer_services(host.clone(), || listening.notify_one()), announce);
}
