//! A project in a temporary folder: a manifest and its plugins.

use std::fs;
use std::path::PathBuf;

use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::{Message, Output, Port, Sandpost};

pub struct Project {
    folder: TempDir,
    /// Where a command goes that was given no server, instead of a developer's own on port 4222.
    nowhere: Port,
}

impl Project {
    pub fn new(manifest: &str) -> Self {
        let project = Self { folder: TempDir::new().unwrap(), nowhere: Port::reserve() };
        fs::create_dir(project.path("plugins")).unwrap();
        project.set_manifest(manifest);
        project
    }

    /// Adds `plugins/NAME.wasm`.
    pub fn with(self, name: &str, module: impl AsRef<[u8]>) -> Self {
        self.install(name, module);
        self
    }

    /// Adds or replaces `plugins/NAME.wasm`, and returns its hash as the log shows it.
    pub fn install(&self, name: &str, module: impl AsRef<[u8]>) -> String {
        self.write(&format!("plugins/{name}.wasm"), &module);
        module_hash(module)
    }

    pub fn set_manifest(&self, text: &str) {
        self.write("sandpost.toml", text);
    }

    /// Puts a whole file in place by renaming, so that no host sees half of it.
    pub fn write(&self, relative: &str, contents: impl AsRef<[u8]>) {
        let (staged, path) = (self.path(".staged"), self.path(relative));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&staged, contents).unwrap();
        fs::rename(staged, path).unwrap();
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// A command to be run in the project's folder.
    pub fn sandpost(&self, arguments: &[&str]) -> Sandpost {
        self.sandpost_at(&crate::sandpost_binary(), arguments)
    }

    /// The same, with another build of the host.
    pub fn sandpost_at(&self, binary: &std::path::Path, arguments: &[&str]) -> Sandpost {
        Sandpost::new(binary, self.folder.path()).env("NATS_URL", &self.nowhere.nats_url()).args(arguments)
    }

    /// Runs `sandpost pipe` on these events.
    pub async fn pipe(&self, events: &[Message]) -> Output {
        let lines: String = events.iter().map(|event| event.to_line() + "\n").collect();
        self.sandpost(&["pipe"]).stdin(lines).output().await
    }
}

/// A module's hash as the log shows it.
pub fn module_hash(module: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(module))[..12].to_owned()
}
