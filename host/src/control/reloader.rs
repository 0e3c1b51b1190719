//! Brings the project's files into service: at the start, and whenever they change.

use std::{rc::Rc, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sandpost_core::{manifest::Manifest, route::Subscription};

use super::{Host, reporter::Reporter};
use crate::{
    adapters::nats::{
        Nats,
        admin::{self, ProvisionError},
        client::{ApiError, Settings},
    },
    observe::{hindrances::Hindrance, repeats},
    reload::{Hint, Library, ManifestFile, News, Snapshot, Watcher},
    sandbox::Sandbox,
};

/// The server can refuse because another host is doing the same thing, so a refusal is believed only after this many.
const REFUSALS_BELIEVED: u32 = 5;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{0}")]
    Refused(String),
    #[error("cannot watch the project's files: {0}")]
    Watch(#[from] std::io::Error),
}

/// A project whose manifest has been read.
pub struct Files {
    pub file: ManifestFile,
    pub manifest: Manifest,
    pub settings: Settings,
    pub sandbox: Arc<Sandbox>,
}

pub struct Reloader {
    pub sandbox: Arc<Sandbox>,
    watcher: Watcher,
    /// Shared with the blocking thread that reads and compiles.
    disk: Arc<Mutex<(ManifestFile, Library)>>,
    /// A manifest that is valid, but that the server could not yet be asked about.
    pending: Option<Arc<Manifest>>,
}

impl Files {
    /// Compiles while it connects, and makes all that the manifest needs on the server.
    pub(super) async fn start(self) -> Result<(Reloader, Nats, Arc<Snapshot>), StartError> {
        let Self { file, manifest, settings, sandbox } = self;
        let folder = file.folder().join(&manifest.plugins_folder);
        let manifest = Arc::new(manifest);
        let watcher = Watcher::new(file.path(), &folder)?;
        let library = Library::new(sandbox.clone(), folder);
        let reloader = Reloader { sandbox, watcher, disk: Arc::new(Mutex::new((file, library))), pending: None };
        let compiling = async {
            let (snapshot, news) = reloader.snapshot(manifest.clone(), false).await;
            for news in news {
                news.log();
            }
            Ok::<_, StartError>(snapshot)
        };
        let connecting = async {
            let nats = Nats::connect(manifest.names.clone(), settings).await;
            nats.client.set_manifest(&manifest);
            let mut hindrance = Hindrance::default();
            while !provision(&nats, &manifest, |_| true, || {}, &mut hindrance).await.map_err(StartError::Refused)? {
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
            Ok(nats)
        };
        let (snapshot, nats) = tokio::try_join!(compiling, connecting)?;
        Ok((reloader, nats, snapshot))
    }
}

impl Reloader {
    pub async fn keep_current(&mut self, host: &Rc<Host>, reporter: &Reporter) {
        loop {
            let thorough = self.watcher.next().await == Hint::Asked;
            if thorough {
                host.nats().client.accept_lost_streams().await;
            }
            let serving = host.config().snapshot.clone();
            let read = self.read_manifest(thorough).await;
            let reloading = if matches!(read, Ok(Some(_))) { Some(host.reloading.write().await) } else { None };
            let manifest = match read {
                Ok(Some(manifest)) => self.prepare_server(host, &serving.manifest, manifest).await,
                other => other,
            };
            let manifest =
                manifest.inspect_err(|why| reporter.tell(&News::ManifestRefused(why.clone()))).ok().flatten();
            let (snapshot, news) =
                self.snapshot(manifest.clone().unwrap_or_else(|| serving.manifest.clone()), thorough).await;
            // Routes may have been stopped for a manifest that then did not come.
            if !Arc::ptr_eq(&snapshot, &serving) || reloading.is_some() {
                host.adopt(snapshot);
                drop(reloading);
                host.routes_begun().await;
            }
            for news in news.into_iter().chain(manifest.map(|_| News::ManifestLoaded)) {
                reporter.tell(&news);
            }
        }
    }

    /// A changed manifest, with its plugins compiled. Fails with why one is refused.
    async fn read_manifest(&mut self, thorough: bool) -> Result<Option<Arc<Manifest>>, String> {
        let pending = self.pending.take();
        self.on_disk(move |(file, library)| {
            let manifest =
                file.changed(thorough).transpose().map_err(|bad| bad.file.to_string())?.map(Arc::new).or(pending);
            // Now, so that a route's consumer is not migrated long before the route can follow.
            if let Some(manifest) = &manifest {
                library.prepare(manifest);
            }
            Ok(manifest)
        })
        .await
    }

    /// Returns the manifest once the server is prepared for it. Fails with why it is refused.
    async fn prepare_server(
        &mut self,
        host: &Host,
        serving: &Manifest,
        manifest: Arc<Manifest>,
    ) -> Result<Option<Arc<Manifest>>, String> {
        if let Some(key) = manifest.needs_restart(serving) {
            return Err(format!("a change of `{key}` needs a restart"));
        }
        // An edit to one route must not undo the migration that a newer host has made of another.
        let is_changed = |route: &Subscription| !serving.subscriptions.iter().any(|old| old.reads_like(route));
        if host.nats().client.is_connected()
            && provision(
                host.nats(),
                &manifest,
                is_changed,
                || host.stop_migrating_routes(&manifest),
                &mut Hindrance::default(),
            )
            .await?
        {
            return Ok(Some(manifest));
        }
        self.pending = Some(manifest);
        Ok(None)
    }

    async fn snapshot(&self, manifest: Arc<Manifest>, thorough: bool) -> (Arc<Snapshot>, Vec<News>) {
        self.on_disk(move |(_, library)| library.snapshot(&manifest, thorough)).await
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut (ManifestFile, Library)) -> T + Send + 'static,
    ) -> T {
        let disk = self.disk.clone();
        tokio::task::spawn_blocking(move || work(&mut disk.lock()))
            .await
            .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}

/// Returns false if the server cannot be asked just now, and fails if it will not serve the manifest.
async fn provision(
    nats: &Nats,
    manifest: &Manifest,
    may_migrate: impl Fn(&Subscription) -> bool,
    before_migrating: impl Fn(),
    hindrance: &mut Hindrance,
) -> Result<bool, String> {
    for tries in 1.. {
        match admin::provision(&nats.admin, manifest, &may_migrate, &before_migrating).await {
            // A route that has to wait says so itself.
            Ok(waiting) => {
                for (what, why) in waiting.iter().filter(|(what, _)| !what.starts_with("route")) {
                    repeats::warn(what, why);
                }
                return Ok(true);
            }
            Err(ProvisionError::Refused(why)) => return Err(why),
            Err(ProvisionError::Transient(ApiError::Refused(refused))) if refused.code != 503 => match tries {
                REFUSALS_BELIEVED => {
                    return Err(format!("the server will not make what the manifest needs: {refused}"));
                }
                _ => tokio::time::sleep(Duration::from_millis(fastrand::u64(20..200))).await,
            },
            Err(error) => {
                hindrance.set(None, format_args!("waiting for the server: {error}"));
                break;
            }
        }
    }
    Ok(false)
}
