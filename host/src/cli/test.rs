//! `sandpost test`: runs cases, written in TOML, through the real manifest and modules with no server.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use sandpost_core::manifest::read_leniently;
use serde_json::json;

use super::{
    Project, Succeeded,
    output::{self, Json},
    style::{BAD, DIM, GOOD},
};
use crate::{
    clock::Clock,
    reload::{BadToml, read_text},
    trial::{Case, CaseFile, runner::Runner},
};

const MAX_FILE_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub struct Test {
    /// Case files, or folders of them [default: tests/ beside the manifest]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Only the cases whose name contains this
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    #[command(flatten)]
    output: Json,
}

impl Test {
    pub async fn run(self, project: &Project) -> anyhow::Result<Succeeded> {
        let cases = self.cases(project)?;
        let clock = Clock::simulated();
        let (manifest, library) = project.library(&clock)?;
        let mut runner = Runner { clock, manifest, library };
        let mut out = anstream::stdout().lock();
        let mut failed = 0;
        for (file, case) in &cases {
            let verdict = runner.run(case, file.parent().unwrap_or(Path::new(""))).await;
            let passed = verdict.complaints.is_empty();
            let name = sandpost_core::text::one_line(&case.name);
            failed += usize::from(!passed);
            if self.output.json {
                let line = json!({ "file": file.display().to_string(), "name": case.name, "passed": passed, "fuel": verdict.fuel, "problems": verdict.complaints });
                output::json_line(&mut out, &line)?;
            } else if passed {
                writeln!(out, "{GOOD}ok{GOOD:#}    {name} {DIM}({}, {} fuel){DIM:#}", file.display(), verdict.fuel)?;
            } else {
                writeln!(out, "{BAD}FAIL{BAD:#}  {name} {DIM}({}){DIM:#}", file.display())?;
                for complaint in &verdict.complaints {
                    output::diff(&mut out, complaint)?;
                }
            }
        }
        if !self.output.json {
            writeln!(out, "\n{} passed, {failed} failed", cases.len() - failed)?;
        }
        Ok(Succeeded(failed == 0))
    }

    fn cases(&self, project: &Project) -> anyhow::Result<Vec<(PathBuf, Case)>> {
        let default = [project.manifest.with_file_name("tests")];
        let mut cases = Vec::new();
        for path in if self.paths.is_empty() { &default[..] } else { &self.paths } {
            for file in files_at(path).with_context(|| format!("cannot read the cases in {}", path.display()))? {
                let text =
                    read_text(&file, MAX_FILE_BYTES).with_context(|| format!("cannot read {}", file.display()))?;
                let read = read_leniently::<CaseFile>(&text).map_err(|problems| BadToml {
                    path: file.clone(),
                    text: text.clone(),
                    problems,
                })?;
                cases.extend(read.case.into_iter().map(|case| (file.clone(), case)));
            }
        }
        cases.retain(|(_, case)| self.filter.as_ref().is_none_or(|filter| case.name.contains(filter)));
        if cases.is_empty() {
            bail!("there is no case to run; a case is a `[[case]]` in a .toml file under tests/");
        }
        Ok(cases)
    }
}

fn files_at(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.metadata()?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = std::fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    // A Rust project keeps a manifest of its own in a folder of this name.
    files.retain(|file| {
        file.extension().is_some_and(|it| it == "toml") && file.file_name().is_some_and(|it| it != "Cargo.toml")
    });
    files.sort();
    Ok(files)
}
