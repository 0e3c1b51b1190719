//! Says when to look at the files again. A file event is only a hint: some mounts send none, and a watch follows
//! an inode that a save or a deploy may have replaced.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use notify::{RecommendedWatcher, RecursiveMode, Watcher as _};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::watched::QUIET;
use crate::observe::repeats;

const RESCAN_EVERY: Duration = Duration::from_secs(2);
/// One file that is never quiet must not keep the others from being looked at.
const LONGEST_WAIT_FOR_QUIET: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    Maybe,
    /// SIGHUP: read everything, whatever the file times say.
    Asked,
}

pub struct Watcher {
    folders: [PathBuf; 2],
    watcher: Option<RecommendedWatcher>,
    file_changed: Arc<Notify>,
    hangup: Signal,
}

impl Watcher {
    pub fn new(manifest: &Path, plugins: &Path) -> std::io::Result<Self> {
        let manifest = std::path::absolute(manifest)?;
        let plugins = std::path::absolute(plugins)?;
        let folders = [manifest.parent().unwrap_or(&manifest).to_owned(), plugins.clone()];
        // Logs and build output may be written beside the manifest. Kubernetes' own names begin with two dots.
        let matters = move |path: &PathBuf| {
            *path == manifest
                || path.starts_with(&plugins)
                || path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".."))
        };
        let file_changed = Arc::new(Notify::new());
        let for_events = file_changed.clone();
        let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            if event
                .is_ok_and(|event| event.need_rescan() || (!event.kind.is_access() && event.paths.iter().any(&matters)))
            {
                for_events.notify_one();
            }
        });
        let watcher = watcher
            .inspect_err(|error| repeats::warn("no file events, so changes are found by rescanning", error))
            .ok();
        let mut watcher = Self { folders, watcher, file_changed, hangup: signal(SignalKind::hangup())? };
        watcher.renew();
        Ok(watcher)
    }

    pub async fn next(&mut self) -> Hint {
        let hint = tokio::select! {
            _ = self.hangup.recv() => Hint::Asked,
            () = sleep(RESCAN_EVERY) => Hint::Maybe,
            () = self.file_changed.notified() => {
                let began = Instant::now();
                while began.elapsed() < LONGEST_WAIT_FOR_QUIET {
                    if timeout(QUIET, self.file_changed.notified()).await.is_err() {
                        break;
                    }
                }
                Hint::Maybe
            }
        };
        self.renew();
        hint
    }

    fn renew(&mut self) {
        let Some(watcher) = &mut self.watcher else { return };
        for folder in &self.folders {
            // A folder that is missing now is watched when it has appeared, and rescanned until then.
            let _ = watcher.watch(folder, RecursiveMode::NonRecursive);
        }
    }
}
