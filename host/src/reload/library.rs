//! The plugins folder: compiles what has changed, and keeps the last good version of what has broken.

use std::{
    collections::{BTreeSet, HashMap},
    fmt, io,
    path::PathBuf,
    sync::{Arc, atomic::AtomicU64},
};

use sandpost_core::{
    manifest::{Manifest, PluginSpec},
    route::{Role, Route},
};

use super::{News, Snapshot, Why, watched::Watched};
use crate::{
    clock::Clock,
    sandbox::{LoadError, MAX_MODULE_BYTES, Module, Plugin, Sandbox},
};

pub struct Library {
    sandbox: Arc<Sandbox>,
    pub folder: PathBuf,
    files: HashMap<String, File>,
    installed: HashMap<String, Installed>,
    latest: Option<Arc<Snapshot>>,
    /// Whether a file has changed since `latest` was made.
    changed: bool,
}

struct File {
    watched: Watched,
    /// Rises with each new content, so that each is refused once.
    edition: u64,
    module: Result<Arc<Module>, Why>,
}

/// What stands under one plugin's name.
#[derive(Default)]
struct Installed {
    serving: Option<Arc<Plugin>>,
    /// Why the file's present edition is not what serves.
    trouble: Option<(u64, Why)>,
    /// The bytes that the instances of all its versions hold.
    memory: Arc<AtomicU64>,
}

impl Library {
    pub fn new(sandbox: Arc<Sandbox>, folder: PathBuf) -> Self {
        Self { sandbox, folder, files: HashMap::new(), installed: HashMap::new(), latest: None, changed: false }
    }

    /// Why a plugin's file is not what serves under its name, if it is not.
    pub fn trouble(&self, plugin: &str) -> Option<&Why> {
        self.installed.get(plugin)?.trouble.as_ref().map(|(_, why)| why)
    }

    /// Compiles what `manifest` will need, ahead of its snapshot.
    pub fn prepare(&mut self, manifest: &Manifest) {
        for spec in &manifest.plugins {
            self.look_at(&spec.file, false);
        }
    }

    /// Looks at the files, which blocks while any is compiled. Returns the same snapshot if nothing has changed.
    pub fn snapshot(&mut self, manifest: &Arc<Manifest>, thorough: bool) -> (Arc<Snapshot>, Vec<News>) {
        let same_manifest = self.latest.clone().filter(|latest| Arc::ptr_eq(&latest.manifest, manifest));
        let wanted: BTreeSet<_> = manifest.plugins.iter().map(|spec| &spec.file).collect();
        self.files.retain(|name, _| wanted.contains(name));
        for name in wanted {
            self.look_at(name, thorough);
        }
        if let (Some(latest), false) = (&same_manifest, std::mem::take(&mut self.changed)) {
            return (latest.clone(), Vec::new());
        }
        let mut before = std::mem::take(&mut self.installed);
        let mut news = Vec::new();
        for (spec, roles) in manifest.plugins.iter().zip(&roles_of(manifest)) {
            let installed =
                self.install(manifest, spec, roles, before.remove(&spec.name).unwrap_or_default(), &mut news);
            self.installed.insert(spec.name.clone(), installed);
        }
        let snapshot = Arc::new(Snapshot {
            manifest: manifest.clone(),
            manifest_since_ms: same_manifest
                .map_or_else(|| Clock::system().now_ms(), |latest| latest.manifest_since_ms),
            plugins: manifest.plugins.iter().map(|spec| self.installed[&spec.name].serving.clone()).collect(),
            lacks: manifest.routes().map(|route| self.lacks(route)).collect(),
        });
        self.latest = Some(snapshot.clone());
        (snapshot, news)
    }

    /// Where the module of the plugin called `name` is.
    pub fn path_of(&self, manifest: &Manifest, name: &str) -> PathBuf {
        let spec = manifest.plugins.iter().chain(&manifest.unused_plugins).find(|spec| spec.name == name);
        self.folder.join(spec.map_or_else(|| format!("{name}.wasm"), |spec| spec.file.clone()))
    }

    /// A snapshot with no warm instances, in which the plugins in `replaced` run other modules under their own
    /// settings. A route that lacks a plugin runs until it calls it. It follows a [`Self::snapshot`] of `manifest`.
    pub fn trial(
        &mut self,
        manifest: &Arc<Manifest>,
        replaced: &HashMap<String, PathBuf>,
    ) -> Result<Arc<Snapshot>, String> {
        let mut plugins = Vec::new();
        for (spec, roles) in manifest.plugins.iter().zip(roles_of(manifest)) {
            let Some(path) = replaced.get(&spec.name) else {
                let serving = self.installed.get(&spec.name).and_then(|installed| installed.serving.as_ref());
                let configure =
                    |plugin: &Arc<Plugin>| self.configure(manifest, spec, &roles, &plugin.module, Arc::default());
                plugins.push(serving.and_then(|plugin| configure(plugin).ok()));
                continue;
            };
            let file = std::path::absolute(path).map_err(|error| error.to_string())?.to_string_lossy().into_owned();
            if !self.files.contains_key(&file) {
                self.look_at(&file, false);
            }
            let configured = self.files[&file]
                .module
                .clone()
                .and_then(|module| self.configure(manifest, spec, &roles, &module, Arc::default()));
            plugins.push(Some(configured.map_err(|why| format!("cannot replace plugin `{}`: {why}", spec.name))?));
        }
        let lacks = manifest.routes().map(|_| None).collect();
        Ok(Arc::new(Snapshot { manifest: manifest.clone(), manifest_since_ms: 0, plugins, lacks }))
    }

    fn configure(
        &self,
        manifest: &Manifest,
        spec: &PluginSpec,
        roles: &BTreeSet<Role>,
        module: &Arc<Module>,
        memory: Arc<AtomicU64>,
    ) -> Result<Arc<Plugin>, Why> {
        if let Some(role) = roles.iter().find(|role| !module.roles.contains(role)) {
            return Err(Why::WrongRole(*role));
        }
        let plugin = Plugin::new(&self.sandbox, module.clone(), spec, &manifest.secrets, memory);
        plugin.map_err(|error| Why::Broken(self.folder.join(&spec.file), error.to_string()))
    }

    /// `name` is that of a file in the folder, or an absolute path.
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
        let broken = |cause: &dyn fmt::Display| Why::Broken(path.clone(), cause.to_string());
        let module = match read {
            Ok(content) if content.bytes.len() as u64 > MAX_MODULE_BYTES => Err(broken(&LoadError::TooLarge)),
            Ok(content) => {
                match self.files.values().flat_map(|file| &file.module).find(|module| module.hash == content.hash) {
                    Some(known) => Ok(known.clone()),
                    None => {
                        Module::compile(&self.sandbox, &content.bytes, content.hash).map_err(|error| broken(&error))
                    }
                }
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Why::Missing(path.clone())),
            Err(error) => Err(broken(&error)),
        };
        if let Some(file) = self.files.get_mut(name) {
            file.edition += 1;
            file.module = module;
        }
        self.changed = true;
    }

    fn install(
        &self,
        manifest: &Manifest,
        spec: &PluginSpec,
        roles: &BTreeSet<Role>,
        before: Installed,
        news: &mut Vec<News>,
    ) -> Installed {
        let file = &self.files[&spec.file];
        let old = before.serving;
        let memory = before.memory;
        let plugin = || spec.name.clone();
        let configure = |module: &Arc<Module>| {
            let new = self.configure(manifest, spec, roles, module, memory.clone())?;
            // One that is the same keeps its warm instances.
            Ok(old
                .clone()
                .filter(|old| {
                    old.module.hash == module.hash
                        && old.profile.spec == *spec
                        && old.profile.secrets == manifest.secrets
                })
                .unwrap_or(new))
        };
        let why = match file.module.clone().and_then(|module| configure(&module)) {
            Ok(serving) => {
                if before.trouble.is_some() || old.is_none_or(|old| old.module.hash != serving.module.hash) {
                    news.push(News::Loaded { plugin: plugin(), hash: serving.module.short_hash().to_owned() });
                }
                return Installed { serving: Some(serving), trouble: None, memory };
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
        Installed { serving, trouble, memory }
    }

    fn lacks(&self, route: &Route) -> Option<String> {
        let absent =
            |name: &str| self.installed.get(name).filter(|installed| installed.serving.is_none())?.trouble.as_ref();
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

/// The roles that each plugin is used in.
fn roles_of(manifest: &Manifest) -> Vec<BTreeSet<Role>> {
    let mut roles = vec![BTreeSet::new(); manifest.plugins.len()];
    for (plugin, role) in manifest.leaves().flat_map(Route::plugins) {
        roles[plugin.index].insert(role);
    }
    roles
}
