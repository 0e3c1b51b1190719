//! The options that every command takes, and opening what they name.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::bail;
use sandpost_core::{manifest::Manifest, names::Names};

use super::dev::note::Note;
use crate::{
    adapters::nats::{Nats, client::Settings},
    clock::Clock,
    reload::{Library, ManifestFile},
    sandbox::{Sandbox, default_guest_memory},
};

const DEFAULT_MANIFEST: &str = "sandpost.toml";

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Project {
    /// The project's manifest
    #[arg(long, global = true, value_name = "PATH", default_value = DEFAULT_MANIFEST)]
    pub manifest: PathBuf,
    /// The server, in place of the manifest's or NATS_URL; several are separated by commas
    #[arg(long, global = true, value_name = "URL")]
    pub nats: Option<String>,
}

impl Project {
    pub fn open(&self) -> anyhow::Result<(ManifestFile, Manifest)> {
        Ok(ManifestFile::open(&self.manifest).map_err(|bad| bad.file)?)
    }

    /// For a command that runs no plugin, and so should not need the plugins' secrets.
    pub fn open_without_config(&self) -> anyhow::Result<(ManifestFile, Manifest)> {
        Ok(ManifestFile::open_with(&self.manifest, false).map_err(|bad| bad.file)?)
    }

    pub fn settings(&self, file: &ManifestFile, manifest: &Manifest) -> anyhow::Result<Settings> {
        Ok(Settings::new(&manifest.nats, file.folder(), self.nats.as_deref())?)
    }

    pub async fn connect(&self) -> anyhow::Result<(Nats, Manifest)> {
        self.connect_with(|_| {}).await
    }

    /// Works outside a project too.
    pub async fn connect_anywhere(&self) -> anyhow::Result<Nats> {
        if self.manifest.exists() || self.manifest != Path::new(DEFAULT_MANIFEST) {
            return Ok(self.connect().await?.0);
        }
        let settings = Settings::new(&Default::default(), Path::new(""), self.nats.as_deref())?;
        Ok(Nats::connect_now(Names("post".into()), settings).await?)
    }

    /// `provision = false` binds hosts, not the operator who manages the server for them.
    pub async fn connect_to_manage(&self) -> anyhow::Result<(Nats, Manifest)> {
        self.connect_with(|settings| settings.provision = true).await
    }

    async fn connect_with(&self, adjust: impl FnOnce(&mut Settings)) -> anyhow::Result<(Nats, Manifest)> {
        let (file, manifest) = self.open_without_config()?;
        let mut settings = match if self.nats.is_none() { Note::read(&self.dev_note())? } else { None } {
            Some(url) => {
                eprintln!("using the server of `sandpost dev`, at {url}");
                Settings::private(&url)?
            }
            None => self.settings(&file, &manifest)?,
        };
        adjust(&mut settings);
        Ok((Nats::connect_now(manifest.names.clone(), settings).await?, manifest))
    }

    pub fn dev_note(&self) -> PathBuf {
        self.manifest.with_file_name(".sandpost").join("dev-server")
    }

    /// Loads the manifest and its plugins, for a run with no server.
    pub fn library(&self, clock: &Clock) -> anyhow::Result<(Arc<Manifest>, Library)> {
        let (file, manifest) = self.open()?;
        let sandbox = Sandbox::new(default_guest_memory(), clock.clone())?;
        let mut library = Library::new(sandbox, file.folder().join(&manifest.plugins_folder));
        let manifest = Arc::new(manifest);
        library.snapshot(&manifest, false);
        Ok((manifest, library))
    }

    /// Fails unless these plugins have loaded: with no server, nothing can wait for them to arrive.
    pub fn require<'a>(library: &Library, plugins: impl Iterator<Item = &'a String>) -> anyhow::Result<()> {
        let troubles: BTreeSet<_> =
            plugins.filter_map(|name| Some(format!("plugin `{name}`: {}", library.trouble(name)?))).collect();
        if !troubles.is_empty() {
            bail!("{}", Vec::from_iter(troubles).join("\n"));
        }
        Ok(())
    }
}
