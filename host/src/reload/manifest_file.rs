//! The manifest on disk, with the files that it takes values from.

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

use sandpost_core::{
    manifest::{MAX_MANIFEST_BYTES, Manifest, Problem, Surroundings},
    text::one_line,
};

use super::watched::Watched;

pub struct ManifestFile {
    file: Watched,
    /// Those named by `${file:…}`. A secret that is rotated is a change of the manifest.
    included: Vec<Watched>,
    pub text: String,
}

#[derive(Debug)]
pub struct BadManifest {
    pub path: PathBuf,
    pub text: String,
    pub problems: Vec<Problem>,
    pub salvaged: Option<Box<Manifest>>,
}

impl ManifestFile {
    pub fn open(path: &Path) -> Result<(Self, Manifest), BadManifest> {
        let mut file = Self {
            file: Watched::new(path.to_owned(), MAX_MANIFEST_BYTES as u64),
            included: Vec::new(),
            text: String::new(),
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

    /// Parses it again if it, or a file that it includes, has changed.
    pub fn changed(&mut self, thorough: bool) -> Option<Result<Manifest, BadManifest>> {
        let included = self.included.iter_mut().filter_map(|file| file.changed(thorough)).count();
        match self.file.changed(thorough).map(|read| read.and_then(|content| decode(content.bytes))) {
            Some(Ok(text)) => self.text = text,
            Some(Err(error)) => {
                (self.text, self.included) = Default::default();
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
        let mut surroundings = Process { folder: self.folder().to_owned(), read: Vec::new() };
        let parsed = Manifest::parse(&self.text, &mut surroundings);
        self.included = surroundings.read;
        Some(parsed.map_err(|refused| self.bad(refused.problems, refused.salvaged)))
    }

    fn bad(&self, problems: Vec<Problem>, salvaged: Option<Box<Manifest>>) -> BadManifest {
        BadManifest { path: self.path().to_owned(), text: self.text.clone(), problems, salvaged }
    }
}

fn decode(bytes: Vec<u8>) -> io::Result<String> {
    if bytes.len() > MAX_MANIFEST_BYTES {
        return Err(io::Error::other("it is larger than the limit of 1 MiB"));
    }
    let text =
        String::from_utf8(bytes).map_err(|error| io::Error::other(format!("it must be saved as UTF-8 ({error})")))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

struct Process {
    folder: PathBuf,
    read: Vec<Watched>,
}

impl Surroundings for Process {
    fn variable(&mut self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }

    fn file(&mut self, path: &str) -> io::Result<String> {
        let mut file = Watched::new(self.folder.join(path), MAX_MANIFEST_BYTES as u64);
        let content = file.changed(false).expect("a first look always has news");
        self.read.push(file);
        decode(content?.bytes)
    }
}

impl BadManifest {
    /// `path:line:column`, or the path alone.
    pub fn place(&self, problem: &Problem) -> String {
        let Some(before) = problem.span.as_ref().and_then(|span| self.text.get(..span.start)) else {
            return self.path.display().to_string();
        };
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        format!("{}:{}:{column}", self.path.display(), before.matches('\n').count() + 1)
    }
}

/// One line for a log. It quotes none of the file, which may hold config.
impl fmt::Display for BadManifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let problems: Vec<_> =
            self.problems.iter().map(|problem| format!("{}: {}", self.place(problem), problem.message)).collect();
        f.write_str(&one_line(&problems.join(" | ")))
    }
}

impl std::error::Error for BadManifest {}
