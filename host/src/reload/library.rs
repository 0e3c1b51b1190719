//! The plugins folder: compiles what has changed, and keeps the last good version of what has broken.

use std::{
    collections::{BTreeSet, HashMap},
    fmt, io,
    path::PathBuf,
    sync::Arc,
};

use sandpost_core::{
    manifest::{Manifest, PluginSpec},
    route::{Role, Route},
    text::one_line,
};

use super::{RouteState, Snapshot, watched::Watched};
use crate::{
    clock::Clock,
    observe::stats::{ByName, PluginStats, RouteStats},
    sandbox::{LoadError, MAX_MODULE_BYTES, Module, Plugin, Sandbox},
};

pub struct Library {
    sandbox: Arc<Sandbox>,
    pub folder: PathBuf,
    files: HashMap<String, File>,
    shelved: HashMap<String, Shelved>,
    latest: Option<Arc<Snapshot>>,
    /// Whether a file has changed since `latest` was made.
    changed: bool,
    route_stats: ByName<RouteStats>,
    plugin_stats: ByName<PluginStats>,
}

struct File {
    watched: Watched,
    /// Rises with each new content, so that each is refused once.
    edition: u64,
    module: Result<Arc<Module>, Why>,
}

/// What stands under one plugin's name.
#[derive(Default)]
struct Shelved {
    serving: Option<Arc<Plugin>>,
    /// Why the file's present edition is not what serves.
    trouble: Option<(u64, Why)>,
}

/// Why a plugin's file cannot serve.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Why {
    Missing(PathBuf),
    Broken(String),
    WrongRole(Role),
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(path) => write!(f, "{} is missing", path.display()),
            Self::Broken(cause) => f.write_str(&one_line(cause)),
            Self::WrongRole(role) => {
                write!(f, "the manifest uses it as {0}, a role that it does not export", role.as_str())
            }
        }
    }
}

/// A change in what serves, to be told once it has taken effect.
#[derive(Debug)]
pub enum News {
    Loaded { plugin: String, hash: String },
    Refused { plugin: String, why: Why, old_serves: bool },
    Removed { plugin: String },
}

impl Library {
    pub fn new(sandbox: Arc<Sandbox>, folder: PathBuf) -> Self {
        let (files, shelved, latest, changed, route_stats, plugin_stats) = Default::default();
        Self { sandbox, folder, files, shelved, latest, changed, route_stats, plugin_stats }
    }

    /// Why a plugin's file is not what serves under its name, if it is not.
    pub fn trouble(&self, plugin: &str) -> Option<&Why> {
        self.shelved.get(plugin)?.trouble.as_ref().map(|(_, why)| why)
    }

    /// Compiles what `manifest` will need, ahead of its snapshot.
    pub fn prepare(&mut self, manifest: &Manifest) {
        manifest.plugins.iter().for_each(|spec| self.look_at(&spec.file, false));
    }

    /// Looks at the files, which blocks while any is compiled. Returns the same snapshot if nothing has changed.
    pub fn snapshot(&mut self, manifest: &Arc<Manifest>, thorough: bool) -> (Arc<Snapshot>, Vec<News>) {
        let same_manifest = self.latest.clone().filter(|latest| Arc::ptr_eq(&latest.manifest, manifest));
        let wanted: BTreeSet<_> = manifest.plugins.iter().map(|spec| &spec.file).collect();
        self.files.retain(|name, _| wanted.contains(name));
        wanted.into_iter().for_each(|name| self.look_at(name, thorough));
        if let (Some(latest), false) = (&same_manifest, std::mem::take(&mut self.changed)) {
            return (latest.clone(), Vec::new());
        }
        let mut roles = vec![BTreeSet::new(); manifest.plugins.len()];
        manifest.leaves().flat_map(Route::plugins).for_each(|(plugin, role)| _ = roles[plugin.index].insert(role));
        let (mut before, mut news) = (std::mem::take(&mut self.shelved), Vec::new());
        for (spec, roles) in manifest.plugins.iter().zip(&roles) {
            let shelved = self.shelve(manifest, spec, roles, before.remove(&spec.name).unwrap_or_default(), &mut news);
            self.shelved.insert(spec.name.clone(), shelved);
        }
        let snapshot = Arc::new(Snapshot {
            manifest: manifest.clone(),
            manifest_since_ms: same_manifest
                .map_or_else(|| Clock::system().now_ms(), |latest| latest.manifest_since_ms),
            plugins: manifest.plugins.iter().map(|spec| self.shelved[&spec.name].serving.clone()).collect(),
            routes: manifest
                .routes()
                .map(|route| RouteState { stats: self.route_stats.get(&route.path), lacks: self.lacks(route) })
                .collect(),
        });
        self.latest = Some(snapshot.clone());
        self.route_stats.tidy();
        self.plugin_stats.tidy();
        (snapshot, news)
    }

    fn look_at(&mut self, name: &str, thorough: bool) {
        let path = self.folder.join(name);
        let new = || File {
            watched: Watched::new(path.clone(), MAX_MODULE_BYTES),
            edition: 0,
            module: Err(Why::Missing(path.clone())),
        };
        let Some(read) = self.files.entry(name.to_owned()).or_insert_with(new).watched.changed(thorough) else {
            return;
        };
        let module = match read {
            Ok(content) if content.bytes.len() as u64 > MAX_MODULE_BYTES => {
                Err(Why::Broken(LoadError::TooLarge.to_string()))
            }
            Ok(content) => {
                match self.files.values().flat_map(|file| &file.module).find(|module| module.hash == content.hash) {
                    Some(known) => Ok(known.clone()),
                    None => Module::compile(&self.sandbox, &content.bytes, content.hash)
                        .map_err(|error| Why::Broken(error.to_string())),
                }
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Why::Missing(path)),
            Err(error) => Err(Why::Broken(format!("cannot read {}: {error}", path.display()))),
        };
        self.files.entry(name.to_owned()).and_modify(|file| (file.edition, file.module) = (file.edition + 1, module));
        self.changed = true;
    }

    fn shelve(
        &self,
        manifest: &Manifest,
        spec: &PluginSpec,
        roles: &BTreeSet<Role>,
        before: Shelved,
        news: &mut Vec<News>,
    ) -> Shelved {
        let (file, old, plugin) = (&self.files[&spec.file], before.serving, || spec.name.clone());
        let configure = |module: &Arc<Module>| {
            if let Some(role) = roles.iter().find(|role| !module.roles.contains(role)) {
                return Err(Why::WrongRole(*role));
            }
            let unchanged = |old: &&Arc<Plugin>| {
                old.module.hash == module.hash && old.profile.spec == *spec && old.profile.secrets == manifest.secrets
            };
            let new = || {
                Plugin::new(&self.sandbox, module.clone(), spec, &manifest.secrets, self.plugin_stats.get(&spec.name))
            };
            old.as_ref().filter(unchanged).cloned().map_or_else(new, Ok).map_err(|error| Why::Broken(error.to_string()))
        };
        let why = match file.module.clone().and_then(|module| configure(&module)) {
            Ok(serving) => {
                if before.trouble.is_some() || old.is_none_or(|old| old.module.hash != serving.module.hash) {
                    news.push(News::Loaded { plugin: plugin(), hash: serving.module.short_hash().to_owned() });
                }
                return Shelved { serving: Some(serving), trouble: None };
            }
            Err(why) => why,
        };
        // The old module serves on under the new settings if it can, so that a grant is withdrawn all the same.
        let keep = |old: &Arc<Plugin>| match configure(&old.module) {
            Err(Why::WrongRole(_)) => None,
            configured => Some(configured.unwrap_or_else(|_| old.clone())),
        };
        let serving = old.as_ref().filter(|_| !matches!(why, Why::Missing(_))).and_then(keep);
        let trouble = Some((file.edition, why.clone()));
        match why {
            Why::Missing(_) => news.extend(old.is_some().then(|| News::Removed { plugin: plugin() })),
            why if trouble != before.trouble => {
                news.push(News::Refused { plugin: plugin(), why, old_serves: serving.is_some() })
            }
            _ => {}
        }
        Shelved { serving, trouble }
    }

    fn lacks(&self, route: &Route) -> Option<String> {
        let absent = |name: &str| self.shelved.get(name).filter(|shelved| shelved.serving.is_none())?.trouble.as_ref();
        let (name, (_, why)) = route
            .plugins()
            .filter(|_| route.children().is_empty())
            .find_map(|(it, _)| Some((&it.name, absent(&it.name)?)))?;
        Some(format!(
            "plugin `{name}` {}",
            if matches!(why, Why::Missing(_)) { "is missing" } else { "could not be loaded" }
        ))
    }
}

impl News {
    pub fn log(&self) {
        match self {
            Self::Loaded { plugin, hash } => tracing::info!(%plugin, %hash, "loaded plugin"),
            Self::Removed { plugin } => tracing::warn!(%plugin, "removed plugin; its routes pause until it is back"),
            Self::Refused { plugin, why, old_serves: true } => {
                tracing::error!(%plugin, "refused plugin, and the old version serves on: {why}")
            }
            Self::Refused { plugin, why, .. } => tracing::error!(%plugin, "refused plugin: {why}"),
        }
    }
}
