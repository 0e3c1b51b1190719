//! The SDKs and templates that the binary carries.
//!
//! A file's `.in` ending is dropped. The ending hides a file from cargo, which packages no folder that has a
//! Cargo.toml.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use include_dir::{Dir, DirEntry, include_dir};
use sandpost_core::route::Role;

use super::{HOME, Language, about, lock};

static SDKS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/sdk");
static TEMPLATES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/templates");

/// Writes this binary's copy of the language's SDK into the plugins folder, and returns the folder of all SDKs.
pub fn unpack_sdk(plugins_folder: &Path, language: Language) -> io::Result<PathBuf> {
    let home = plugins_folder.join(HOME);
    let _one_at_a_time = lock(&home)?;
    fs::write(home.join(".gitignore"), "*\n")?;
    let sdk = if language == Language::Ts { Language::Js } else { language };
    for name in [sdk.name(), "wit"] {
        let folder = home.join(name);
        let files = files(&SDKS, name);
        let is_current = |(path, text): &(PathBuf, &[u8])| fs::read(folder.join(path)).is_ok_and(|it| it == *text);
        // An SDK that is current is not rewritten, because cargo rebuilds whatever has a new timestamp.
        if !files.iter().all(is_current) {
            remove_folder(&folder)?;
            for (path, text) in &files {
                write(&folder.join(path), text)?;
            }
        }
    }
    Ok(home)
}

/// The first version of a plugin.
pub struct Template {
    files: BTreeMap<PathBuf, String>,
    /// To add to the manifest.
    pub route: String,
    /// For `sandpost test`.
    pub cases: String,
}

impl Template {
    /// An interceptor's files are added to a handler's, so that it has something to wrap.
    pub fn new(name: &str, language: Language, role: Role) -> Self {
        let fill = |text: &[u8]| String::from_utf8_lossy(text).replace("{{name}}", name);
        let mut all = BTreeMap::<_, String>::new();
        for layer in [Role::Handler, Role::Interceptor].into_iter().filter(|layer| *layer <= role) {
            for (path, text) in files(&TEMPLATES, &format!("{}/{}", language.name(), layer.as_str())) {
                all.entry(path).or_default().push_str(&fill(text));
            }
        }
        let shared = |kind: &str| {
            let file = TEMPLATES.get_file(format!("{kind}/{}.toml", role.as_str()));
            fill(file.expect("it is carried").contents())
        };
        Self { files: all, route: shared("route"), cases: shared("cases") }
    }

    pub fn write(&self, folder: &Path) -> io::Result<()> {
        for (path, text) in &self.files {
            write(&folder.join(path), text.as_bytes())?;
        }
        Ok(())
    }
}

/// Every file under `folder`, by its path from there.
fn files(root: &Dir<'static>, folder: &str) -> Vec<(PathBuf, &'static [u8])> {
    let mut pending = Vec::from_iter(root.get_dir(folder).expect("it is carried").entries());
    let mut files = Vec::new();
    while let Some(entry) = pending.pop() {
        let path = entry.path().strip_prefix(folder).expect("it was found there");
        match entry {
            // Left by a test run in the checkout that this binary was built from.
            DirEntry::Dir(_) if path.ends_with("__pycache__") => {}
            DirEntry::Dir(inner) => pending.extend(inner.entries()),
            DirEntry::File(file) if path.extension().is_some_and(|ending| ending == "in") => {
                files.push((path.with_extension(""), file.contents()));
            }
            DirEntry::File(file) => files.push((path.to_owned(), file.contents())),
        }
    }
    files
}

pub(super) fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, contents)).map_err(about(path))
}

pub(super) fn remove_folder(folder: &Path) -> io::Result<()> {
    if folder.exists() { fs::remove_dir_all(folder).map_err(about(folder)) } else { Ok(()) }
}
