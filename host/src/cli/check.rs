//! `sandpost check`: every problem in the manifest and its plugins at once, with no server.

use std::{collections::BTreeSet, io::Write, path::Path, sync::Arc};

use annotate_snippets::Level;
use sandpost_core::{
    manifest::{KeyPath, Manifest, Problem, Remark, Source},
    text::nearest,
};
use serde_json::json;

use super::{
    Project, Succeeded,
    output::{self, Json, count},
};
use crate::{
    adapters::nats::client::Settings,
    clock::Clock,
    reload::{BadToml, Library, ManifestFile, Why},
    sandbox::{Sandbox, default_guest_memory},
};

#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    output: Json,
}

impl Check {
    pub fn run(self, project: &Project) -> anyhow::Result<Succeeded> {
        let path = project.manifest.clone();
        let (mut found, manifest) = match ManifestFile::open(&path) {
            Ok((file, manifest)) => (BadToml { path, text: file.text, problems: Vec::new() }, Some(manifest.into())),
            Err(bad) => (bad.file, bad.salvaged),
        };
        let mut warnings = Vec::new();
        let mut summary = String::new();
        if let Some(manifest) = manifest
            && let Ok(source) = Source::parse(&found.text)
        {
            let manifest = Arc::<Manifest>::from(manifest);
            let folder = found.path.parent().unwrap_or(Path::new(""));
            let plugins = folder.join(&manifest.plugins_folder);
            // A manifest with problems has lost keys, so warnings about it would be guesses.
            if found.problems.is_empty() {
                warnings.extend(
                    manifest
                        .warnings()
                        .into_iter()
                        .chain(unused_files(&manifest, &plugins))
                        .map(|remark| source.locate(remark)),
                );
            }
            let settings = Settings::new(&manifest.nats, folder, project.nats.as_deref()).err();
            let settings =
                settings.map(|error| source.locate(Remark { key: KeyPath::new(["nats"]), message: error.to_string() }));
            found.problems.extend(plugin_problems(&manifest, &plugins, &source)?.into_iter().chain(settings));
            summary = format!(
                "{} and {}, ",
                count(manifest.leaves().count(), "route"),
                count(manifest.plugins.len(), "plugin")
            );
        }
        let mut out = anstream::stdout().lock();
        for (problems, level, word) in
            [(&found.problems, Level::ERROR, "error"), (&warnings, Level::WARNING, "warning")]
        {
            for problem in problems {
                match self.output.json {
                    true => output::json_line(
                        &mut out,
                        &json!({ "severity": word, "place": found.place(problem), "message": problem.message }),
                    )?,
                    false => writeln!(out, "{}", output::diagnostic(&found, problem, level.clone()))?,
                }
            }
        }
        if !self.output.json {
            let counts = [(found.problems.len(), "problem"), (warnings.len(), "warning")]
                .into_iter()
                .filter(|(number, _)| *number > 0);
            let counts: Vec<_> = counts.map(|(number, noun)| count(number, noun)).collect();
            writeln!(
                out,
                "{}: {summary}{}",
                found.path.display(),
                if counts.is_empty() { "all is well".into() } else { counts.join(", ") }
            )?;
        }
        Ok(Succeeded(found.problems.is_empty()))
    }
}

fn plugin_problems(manifest: &Arc<Manifest>, folder: &Path, source: &Source<'_>) -> anyhow::Result<Vec<Problem>> {
    let mut library = Library::new(Sandbox::new(default_guest_memory(), Clock::system())?, folder.to_owned());
    library.snapshot(manifest, false);
    let files = modules_in(folder);
    let problem = |plugin: &sandpost_core::manifest::PluginSpec| {
        let name = &plugin.name;
        let why = library.trouble(name)?;
        let hint = match (why, nearest(name, files.iter().filter_map(|file| file.strip_suffix(".wasm")))) {
            (Why::Missing(_), _) if folder.join(name).is_dir() => "; run `sandpost build`".to_owned(),
            (Why::Missing(_), Some(guess)) if guess != name => format!("; did you mean `{guess}`?"),
            _ => String::new(),
        };
        Some(source.locate_plugin(name, format!("plugin `{name}`: {why}{hint}")))
    };
    Ok(manifest.plugins.iter().filter_map(problem).collect())
}

fn unused_files(manifest: &Manifest, folder: &Path) -> Vec<Remark> {
    let mut files = modules_in(folder);
    for plugin in manifest.plugins.iter().chain(&manifest.unused_plugins) {
        files.remove(&plugin.file);
    }
    let remark = |file| Remark {
        key: KeyPath::default(),
        message: format!("no route uses the plugin in {}", folder.join(file).display()),
    };
    files.into_iter().map(remark).collect()
}

fn modules_in(folder: &Path) -> BTreeSet<String> {
    let names = std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    names.filter(|name| name.ends_with(".wasm") && !name.starts_with('.')).collect()
}
