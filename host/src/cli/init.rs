//! `sandpost init`: makes a project that has no plugins yet.

use std::{
    fs,
    io::{self, Write},
    path::{self, Path, PathBuf},
};

use anyhow::ensure;
use sandpost_core::manifest::Manifest;

use super::{Project, Succeeded};
use crate::toolchain::about;

const MANIFEST: &str = include_str!("../../templates/project/sandpost.toml.in");
const IGNORED: &str = include_str!("../../templates/project/.gitignore.in");

#[derive(clap::Args)]
pub struct Init {
    /// The project's folder, which is made if need be [default: the current one]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
}

impl Init {
    pub fn run(self, project: &Project) -> anyhow::Result<Succeeded> {
        let manifest = self.folder.clone().unwrap_or_default().join(&project.manifest);
        ensure!(!manifest.exists(), "{} is already there; add a plugin with `sandpost new`", manifest.display());
        let folder = path::absolute(&manifest)?.with_file_name("");
        let plugins = folder.join("plugins");
        fs::create_dir_all(&plugins).map_err(about(&plugins))?;
        if !plugins.join(".gitignore").exists() {
            fs::write(plugins.join(".gitignore"), IGNORED)?;
        }
        fs::write(folder.join("sandpost.schema.json"), format!("{:#}\n", Manifest::schema()))?;
        let name = name_for(&folder.canonicalize()?);
        fs::write(&manifest, MANIFEST.replace("{{name}}", &name)).map_err(about(&manifest))?;

        let enter = self.folder.map(|folder| format!("  cd {}\n", folder.display())).unwrap_or_default();
        let next = "sandpost new hello --lang python    # or rust, js, ts, go, c";
        writeln!(io::stdout(), "Made the project `{name}`. Give it a plugin:\n\n{enter}  {next}")?;
        Ok(Succeeded(true))
    }
}

/// The folder's name, less what names on the server cannot hold.
fn name_for(folder: &Path) -> String {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let words = name.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    name.truncate(64);
    if name.is_empty() { "app".into() } else { name }
}
