//! `sandpost prune`: shows, then removes, what no route uses.

use std::io::Write;

use sandpost_core::manifest::Manifest;

use super::{
    Project, Succeeded,
    output::{self, Json, count},
};
use crate::adapters::nats::{Nats, admin::Unused};

#[derive(clap::Args)]
pub struct Prune {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    output: Json,
}

impl Prune {
    pub async fn run(self, project: &Project) -> anyhow::Result<Succeeded> {
        let (nats, manifest) = project.connect_to_manage().await?;
        let unused = nats.admin.pruner().find_unused(&manifest).await?;
        self.show(&unused)?;
        let going: Vec<_> = unused.iter().filter(|unused| reason_to_keep(unused).is_none()).collect();
        let (consumers, owed) = (count(going.len(), "consumer"), going.iter().map(|unused| unused.owed as usize).sum());
        let loss =
            if owed > 0 { format!(", giving up {} that they are owed", count(owed, "event")) } else { String::new() };
        if !going.is_empty() && !output::confirm(&format!("Remove {consumers}{loss}?"), self.yes)? {
            return Ok(Succeeded(false));
        }
        // Someone may have taken minutes to answer, and a host may have started meanwhile.
        let now =
            if self.yes || going.is_empty() { None } else { Some(nats.admin.pruner().find_unused(&manifest).await?) };
        let now = now.as_deref().unwrap_or(&unused);
        let was_shown =
            |it: &&Unused| going.iter().any(|shown| (&shown.stream, &shown.consumer) == (&it.stream, &it.consumer));
        let going: Vec<_> = now.iter().filter(|it| reason_to_keep(it).is_none()).filter(was_shown).collect();
        for unused in &going {
            nats.admin.pruner().remove(unused).await?;
        }
        nats.admin.pruner().release_unused_subjects(&manifest, now).await?;
        let consumers = count(going.len(), "consumer");
        if !self.output.json {
            writeln!(
                std::io::stdout(),
                "{}",
                if going.is_empty() { "Nothing to remove.".into() } else { format!("Removed {consumers}.") }
            )?;
        }
        self.give_subjects_back(&nats, &manifest).await
    }

    /// Until their streams are made, nothing stores those subjects, so a host never does this by itself.
    async fn give_subjects_back(&self, nats: &Nats, manifest: &Manifest) -> anyhow::Result<Succeeded> {
        let leaving = nats.admin.pruner().routes_moved_to_other_streams(manifest);
        if leaving.is_empty() {
            return Ok(Succeeded(true));
        }
        let subjects: Vec<_> = leaving.iter().map(|route| route.route.subject.as_str()).collect();
        let own = nats.client.names.events_stream();
        let listed = subjects.join("`, `");
        let question = format!("Have `{own}` give back `{listed}`, so that another stream can be made for it?");
        if !output::confirm(&question, self.yes)? {
            return Ok(Succeeded(false));
        }
        nats.admin.pruner().release_subjects_of(manifest, &leaving).await?;
        if self.output.json {
            output::json_line(std::io::stdout(), &serde_json::json!({ "stream": own, "gave_back": subjects }))?;
        } else {
            writeln!(std::io::stdout(), "Gave back `{listed}`. Nothing stores it until you make its stream.")?;
        }
        Ok(Succeeded(true))
    }

    fn show(&self, unused: &[Unused]) -> std::io::Result<()> {
        if self.output.json || unused.is_empty() {
            return unused.iter().try_for_each(|unused| output::json_line(std::io::stdout(), unused));
        }
        let row = |it: &Unused| {
            [
                it.stream.clone(),
                it.consumer.clone(),
                it.subject.clone(),
                it.owed.to_string(),
                reason_to_keep(it).unwrap_or("remove").to_owned(),
            ]
        };
        output::table(["STREAM", "CONSUMER", "SUBJECT", "OWED", "ACTION"], unused.iter().map(row))
    }
}

fn reason_to_keep(unused: &Unused) -> Option<&'static str> {
    if unused.in_use {
        Some("keep: a running host uses it")
    } else {
        (unused.retries_of.is_some() && unused.owed > 0)
            .then_some("keep: a running host will move its retries to the failed queue")
    }
}
