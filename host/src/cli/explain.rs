//! `sandpost explain`: which routes would take an event, and why the others would not.

use std::io::Write;

use sandpost_core::{
    event::Event,
    explain::{Verdict, explain},
    text::one_line,
};

use super::{
    Project, Succeeded,
    message::Message,
    output::{self, Json},
};

#[derive(clap::Args)]
pub struct Explain {
    #[command(flatten)]
    message: Message,
    #[command(flatten)]
    output: Json,
}

impl Explain {
    pub fn run(self, project: &Project) -> anyhow::Result<Succeeded> {
        let (_, manifest) = project.open_without_config()?;
        let event = Event::arriving(self.message.read()?, String::new(), 0, None);
        let mut verdicts: Vec<_> =
            manifest.subscriptions.iter().flat_map(|subscription| explain(subscription, &event)).collect();
        for verdict in &mut verdicts {
            if let Some(reason) = &mut verdict.reason {
                *reason = manifest.secrets.redact(reason).into_owned();
            }
        }
        let mut out = std::io::BufWriter::new(std::io::stdout().lock());
        let width = verdicts.iter().map(|verdict| verdict.route.len()).max().unwrap_or(0);
        for verdict in &verdicts {
            if self.output.json { output::json_line(&mut out, verdict)? } else { print(&mut out, verdict, width)? }
        }
        if !self.output.json && !verdicts.iter().any(Verdict::decides) {
            writeln!(out, "\nNo route takes this event.")?;
        }
        out.flush()?;
        Ok(Succeeded(true))
    }
}

fn print(out: &mut impl Write, verdict: &Verdict<'_>, width: usize) -> std::io::Result<()> {
    match &verdict.reason {
        Some(reason) => writeln!(out, "✗ {:width$}  {}", verdict.route, one_line(reason))?,
        None => writeln!(out, "✓ {:width$}  matches", verdict.route)?,
    }
    if !verdict.interceptors.is_empty() {
        writeln!(out, "  {:width$}    interceptors: {}", "", verdict.interceptors.join(" → "))?;
    }
    if !verdict.steps.is_empty() {
        let stages: Vec<_> = verdict.steps.iter().map(|stage| stage.join(" + ")).collect();
        writeln!(out, "  {:width$}    steps: {}", "", stages.join(" → "))?;
    }
    Ok(())
}
