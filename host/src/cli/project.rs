//! The options that every command takes, and opening what they name.

use std::{path::PathBuf, sync::Arc};

use anyhow::bail;
use sandpost_core::manifest::Manifest;

use crate::{
    broker::nats::{Nats, Settings},
    clock::Clock,
    reload::{Library, ManifestFile, Snapshot},
    sandbox::{DEFAULT_GUEST_MEMORY, Sandbox},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Project {
    /// The project's manifest
    #[arg(long, global = true, value_name = "PATH", default_value = "sandpost.toml")]
    pub manifest: PathBuf,
    /// The server, in place of the manifest's or NATS_URL; several are separated by commas
    #[arg(long, global = true, value_name = "URL")]
    pub nats: Option<String>,
}

impl Project {
    pub fn open(&self) -> anyhow::Result<(ManifestFile, Manifest)> {
        Ok(ManifestFile::open(&self.manifest)?)
    }

    pub fn settings(&self, file: &ManifestFile, manifest: &Manifest) -> anyhow::Result<Settings> {
        Ok(Settings::new(&manifest.nats, file.folder(), self.nats.as_deref())?)
    }

    pub async fn connect(&self) -> anyhow::Result<(Nats, Manifest)> {
        self.connect_with(|_| {}).await
    }

    /// `provision = false` binds hosts, not the operator who manages the server for them.
    pub async fn connect_to_manage(&self) -> anyhow::Result<(Nats, Manifest)> {
        self.connect_with(|settings| settings.provision = true).await
    }

    async fn connect_with(&self, adjust: impl FnOnce(&mut Settings)) -> anyhow::Result<(Nats, Manifest)> {
        let (file, manifest) = self.open()?;
        let mut settings = self.settings(&file, &manifest)?;
        adjust(&mut settings);
        Ok((Nats::connect_now(manifest.names.clone(), settings).await?, manifest))
    }

    /// Loads the manifest and every plugin, for a run with no server, in which nothing can arrive later.
    pub fn load(&self, clock: &Clock) -> anyhow::Result<(Arc<Sandbox>, Arc<Snapshot>)> {
        let ((file, manifest), sandbox) = (self.open()?, Sandbox::new(DEFAULT_GUEST_MEMORY, clock.clone())?);
        let mut library = Library::new(sandbox.clone(), file.folder().join(&manifest.plugins_folder));
        let (snapshot, _) = library.snapshot(&Arc::new(manifest), false);
        let trouble = |name| Some(format!("plugin `{name}`: {}", library.trouble(name)?));
        let troubles: Vec<_> = snapshot.manifest.plugins.iter().filter_map(|plugin| trouble(&plugin.name)).collect();
        if !troubles.is_empty() {
            bail!("{}", troubles.join("\n"));
        }
        Ok((sandbox, snapshot))
    }
}
