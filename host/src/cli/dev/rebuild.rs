//! Builds every plugin's source once, and again whenever it is saved. The host reloads each new module.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Context;
use notify::{RecursiveMode, Watcher};
use tokio::sync::mpsc;

use crate::{
    cli::style::{BAD, GOOD},
    toolchain,
};

/// How long to wait for more changes before building, since an editor's save is several writes.
const QUIET: Duration = Duration::from_millis(100);

pub async fn now_and_on_save(plugins: PathBuf) -> anyhow::Result<impl Future<Output = ()>> {
    std::fs::create_dir_all(&plugins).with_context(|| format!("cannot create {}", plugins.display()))?;
    let plugins = plugins.canonicalize()?;
    let (saving, mut saved) = mpsc::unbounded_channel();

    let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        let paths = event.into_iter().filter(|event| !event.kind.is_access()).flat_map(|event| event.paths);
        for path in paths.filter(|path| !toolchain::is_build_output(path)) {
            let _ = saving.send(path);
        }
    })?;
    watcher.watch(&plugins, RecursiveMode::Recursive).with_context(|| format!("cannot watch {}", plugins.display()))?;
    build(&plugins, None).await;
    Ok(async move {
        let _watching = watcher;
        while let Some(first) = saved.recv().await {
            let mut paths = vec![first];
            while let Ok(Some(next)) = tokio::time::timeout(QUIET, saved.recv()).await {
                paths.push(next);
            }
            build(&plugins, Some(&paths)).await;
        }
    })
}

/// Builds the sources that these paths are in, or all of them.
async fn build(plugins: &std::path::Path, saved: Option<&[PathBuf]>) {
    let sources =
        toolchain::sources(plugins).inspect_err(|error| tracing::warn!("cannot read {}: {error}", plugins.display()));
    let mut sources = sources.unwrap_or_default();
    // A file in a folder that is no plugin's may be a library that any of them uses.
    let is_shared = |path: &PathBuf| {
        path.parent() != Some(plugins) && path != plugins && !sources.iter().any(|it| path.starts_with(&it.folder))
    };
    if let Some(saved) = saved.filter(|saved| !saved.iter().any(is_shared)) {
        sources.retain(|source| saved.iter().any(|path| path.starts_with(&source.folder)));
    }
    for source in sources {
        let name = source.name.clone();
        let began = Instant::now();
        eprintln!("building {name}");
        match tokio::task::spawn_blocking(move || source.build())
            .await
            .map_err(anyhow::Error::from)
            .and_then(|built| Ok(built?))
        {
            Ok(()) => anstream::eprintln!("{GOOD}built{GOOD:#} {name} in {:.1?}", began.elapsed()),
            Err(error) => {
                anstream::eprintln!("{BAD}{name} did not build{BAD:#}, so the old version, if any, runs on: {error:#}")
            }
        }
    }
}
