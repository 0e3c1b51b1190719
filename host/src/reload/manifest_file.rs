//! The manifest on disk, with the files that it takes values from.

use std::{
    io,
    path::{Path, PathBuf},
};

use sandpost_core::manifest::{MAX_MANIFEST_BYTES, Manifest, Problem, Surroundings};

use super::{
    text_file::{BadToml, decode},
    watched::Watched,
};

pub struct ManifestFile {
    file: Watched,
    /// The files named by `${file:…}`. A secret that is rotated is a change of the manifest.
    included: Vec<Watched>,
    pub text: String,
    with_config: bool,
}

#[derive(Debug)]
pub struct BadManifest {
    pub file: BadToml,
    /// The manifest without its faulty keys, if that much could be read.
    pub salvaged: Option<Box<Manifest>>,
}

impl ManifestFile {
    pub fn open(path: &Path) -> Result<(Self, Manifest), BadManifest> {
        Self::open_with(path, true)
    }

    pub fn open_with(path: &Path, with_config: bool) -> Result<(Self, Manifest), BadManifest> {
        let mut file = Self {
            file: Watched::new(path.to_owned(), MAX_MANIFEST_BYTES as u64),
            included: Vec::new(),
            text: String::new(),
            with_config,
        };
        let manifest = file.changed(false).expect("a first look always has news")?;
        Ok((file, manifest))
    }

    pub fn path(&self) -> &Path {
        &self.file.path
    }

    pub fn folder(&self) -> &Path {
        self.path().parent().unwrap_or(Path::new(""))
    }

    /// Parses the manifest again if its file, or one that it includes, has changed.
    pub fn changed(&mut self, thorough: bool) -> Option<Result<Manifest, BadManifest>> {
        let included = self.included.iter_mut().filter_map(|file| file.changed(thorough)).count();
        match self.file.changed(thorough).map(|read| read.and_then(|content| decode(content.bytes, MAX_MANIFEST_BYTES)))
        {
            Some(Ok(text)) => self.text = text,
            Some(Err(error)) => {
                self.text.clear();
                self.included.clear();
                let hint = if error.kind() == io::ErrorKind::NotFound {
                    "; name one with `--manifest`, or make one with `sandpost init`"
                } else {
                    ""
                };
                return Some(Err(
                    self.bad(vec![Problem { message: format!("cannot read it: {error}{hint}"), span: None }], None)
                ));
            }
            None if included == 0 => return None,
            None => {}
        }
        let mut surroundings = Process { with_config: self.with_config, ..Process::at(self.folder()) };
        let parsed = Manifest::parse(&self.text, &mut surroundings);
        self.included = surroundings.read;
        Some(parsed.map_err(|refused| self.bad(refused.problems, refused.salvaged)))
    }

    fn bad(&self, problems: Vec<Problem>, salvaged: Option<Box<Manifest>>) -> BadManifest {
        BadManifest { file: BadToml { path: self.path().to_owned(), text: self.text.clone(), problems }, salvaged }
    }
}

/// The variables and files that a manifest takes values from.
pub struct Process {
    folder: PathBuf,
    read: Vec<Watched>,
    with_config: bool,
}

impl Process {
    pub fn at(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), read: Vec::new(), with_config: true }
    }
}

impl Surroundings for Process {
    fn expands_config(&self) -> bool {
        self.with_config
    }

    fn variable(&mut self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }

    fn file(&mut self, path: &str) -> io::Result<String> {
        let mut file = Watched::new(self.folder.join(path), MAX_MANIFEST_BYTES as u64);
        let content = file.changed(false).expect("a first look always has news");
        self.read.push(file);
        decode(content?.bytes, MAX_MANIFEST_BYTES)
    }
}
