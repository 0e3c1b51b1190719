//! `sandpost build`: makes each plugin's module from its source.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
    time::Instant,
};

use anyhow::bail;
use bytesize::ByteSize;

use super::{Project, Succeeded};
use crate::{
    reload::ManifestFile,
    toolchain::{self, Source},
};

const WHAT_A_SOURCE_IS: &str = "a source is a folder with a Cargo.toml, or with a `handler` or an `interceptor` file ending in py, js, ts, go or c";

#[derive(clap::Args)]
pub struct Build {
    /// The plugins to build [default: all that have a source]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
}

impl Build {
    pub fn run(self, project: &Project) -> anyhow::Result<Succeeded> {
        let folder = plugins_folder(project)?;
        let mut sources = toolchain::sources(&folder)?;
        if let Some(unknown) = self.names.iter().find(|name| sources.iter().all(|source| source.name != **name)) {
            let known: Vec<_> = sources.iter().map(|source| source.name.as_str()).collect();
            bail!("{} has no source `{unknown}`, only [{}]; {WHAT_A_SOURCE_IS}", folder.display(), known.join(", "));
        }
        sources.retain(|source| self.names.is_empty() || self.names.contains(&source.name));
        if sources.is_empty() {
            eprintln!("Nothing to build in {}: {WHAT_A_SOURCE_IS}. `sandpost new` makes one.", folder.display());
        }
        // One failure does not keep the others from being built.
        let built = sources.iter().map(build).collect::<io::Result<Vec<bool>>>()?;
        Ok(Succeeded(!built.contains(&false)))
    }
}

fn build(source: &Source) -> io::Result<bool> {
    eprintln!("Building {}", source.name);
    let began = Instant::now();
    if let Err(error) = source.build() {
        eprintln!("error: cannot build `{}`: {error}", source.name);
        return Ok(false);
    }
    let module = source.module();
    let seconds = began.elapsed().as_secs_f32();
    writeln!(
        io::stdout(),
        "Built {} ({}) in {seconds:.1} s",
        module.display(),
        ByteSize(fs::metadata(&module)?.len())
    )?;
    Ok(true)
}

/// Works with a manifest that has problems too, since a build machine rarely has a deployment's variables.
pub fn plugins_folder(project: &Project) -> anyhow::Result<PathBuf> {
    let relative = match ManifestFile::open(&project.manifest) {
        Ok((_, manifest)) => manifest.plugins_folder,
        Err(bad) => bad.salvaged.ok_or(bad.file)?.plugins_folder,
    };
    Ok(project.manifest.with_file_name("").join(relative))
}
