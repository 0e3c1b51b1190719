//! `sandpost new`: adds a plugin's source, its route and its test to a project.

use std::{
    fs,
    io::{self, Write},
};

use anyhow::{Context, ensure};
use sandpost_core::{manifest::Name, route::Role};
use toml_edit::DocumentMut;

use super::{Project, Succeeded, build::plugins_folder};
use crate::toolchain::{self, Language, Template, about};

#[derive(clap::Args)]
pub struct New {
    /// The name of the plugin and of its route
    name: Name,
    /// The language to write it in
    #[arg(long, value_enum)]
    lang: Language,
    /// Make an interceptor, with a small handler to try it on
    #[arg(long)]
    interceptor: bool,
}

impl New {
    pub fn run(self, project: &Project) -> anyhow::Result<Succeeded> {
        let Name(name) = &self.name;
        let plugins = plugins_folder(project)?;
        let folder = plugins.join(name);
        let tests = project.manifest.with_file_name("tests");
        let cases = tests.join(format!("{name}.toml"));
        for taken in [&folder, &folder.with_added_extension("wasm"), &cases] {
            ensure!(!taken.exists(), "{} is already there; choose another name", taken.display());
        }
        let template = Template::new(name, self.lang, if self.interceptor { Role::Interceptor } else { Role::Handler });
        let addition = addition(&fs::read_to_string(&project.manifest)?, name, &template.route)?;

        toolchain::unpack_sdk(&plugins, self.lang)?;
        template.write(&folder)?;
        fs::create_dir_all(&tests).and_then(|()| fs::write(&cases, &template.cases)).map_err(about(&cases))?;
        // Appended, so that every byte of what the author wrote stays as it is.
        let manifest = fs::OpenOptions::new().append(true).open(&project.manifest);
        manifest.and_then(|mut file| file.write_all(addition.as_bytes())).map_err(about(&project.manifest))?;

        let folder = folder.display();
        let cases = cases.display();
        let next = "sandpost build && sandpost test\n  sandpost dev";
        writeln!(io::stdout(), "Made {folder}, {cases} and the route `{name}`. Try them:\n\n  {next}")?;
        Ok(Succeeded(true))
    }
}

/// What to put at the end of the manifest to give it the route.
fn addition(manifest: &str, name: &str, route: &str) -> anyhow::Result<String> {
    let routes = manifest.parse::<DocumentMut>()?.remove("route").unwrap_or_default();
    ensure!(routes.get(name).is_none(), "the manifest already has a route `{name}`; choose another name");
    let addition = format!("{}\n{route}", if manifest.ends_with('\n') { "" } else { "\n" });
    let fits = format!("{manifest}{addition}").parse::<DocumentMut>().ok();
    fits.context("no route can be added to `route = { … }`; write the routes as `[route.NAME]` tables")?;
    Ok(addition)
}
