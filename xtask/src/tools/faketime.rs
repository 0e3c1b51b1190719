//! libfaketime, with which tests step a host's wall clock.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::layout::Layout;

const PACKAGE: &str = "libfaketime";
/// The build for programs with threads.
const LIBRARY: &str = "faketime/libfaketimeMT.so.1";

pub fn library(layout: &Layout) -> Result<PathBuf> {
    let prefix = layout.cache.join(PACKAGE);
    let find = || find_under(Path::new("/")).or_else(|| find_under(&prefix));
    if find().is_none() {
        super::from_apt(PACKAGE, &prefix).context("cannot install libfaketime")?;
    }
    find().context("the package holds no libfaketime")
}

/// Debian keeps it in a folder that is named for the architecture.
fn find_under(root: &Path) -> Option<PathBuf> {
    let folders = fs::read_dir(root.join("usr/lib")).ok()?;
    folders.flatten().map(|folder| folder.path().join(LIBRARY)).find(|file| file.is_file())
}
