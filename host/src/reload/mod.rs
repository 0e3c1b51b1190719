//! From a project's files to a snapshot that can serve, and noticing when they change.
//!
//! A reload builds a whole new snapshot beside the old one, so there is nothing to roll back.

mod library;
mod manifest_file;
mod news;
mod text_file;
mod watch;
mod watched;

use std::sync::Arc;

use sandpost_core::manifest::Manifest;

pub use self::{
    library::Library,
    manifest_file::{ManifestFile, Process},
    news::{News, Why},
    text_file::{BadToml, read_text},
    watch::{Hint, Watcher},
};
use crate::sandbox::Plugin;

/// A manifest and its plugins at one moment. An event finishes on the snapshot that it began with.
pub struct Snapshot {
    pub manifest: Arc<Manifest>,
    /// When this host first served the manifest.
    pub manifest_since_ms: u64,
    /// By the index of a `PluginRef`. None while it is missing or has never loaded.
    pub plugins: Vec<Option<Arc<Plugin>>>,
    /// By the index of a `Route`: why it cannot run, if it cannot.
    pub lacks: Vec<Option<String>>,
}
