//! `sandpost dev`: a private server, plugins rebuilt on save, and each event's journey printed.

mod journey;
pub mod note;
mod rebuild;
mod server;

use std::rc::Rc;

use tokio::signal::unix::SignalKind;

use self::note::Note;
use super::{Project, Succeeded, run::Run};
use crate::adapters::nats::client::Settings;

#[derive(clap::Args)]
pub struct Dev {
    #[command(flatten)]
    run: Run,
}

impl Dev {
    pub async fn run(mut self, project: &Project) -> anyhow::Result<Succeeded> {
        let (file, manifest) = project.open()?;
        let mut note = Note::claim(&project.dev_note())?;
        // Before anything serves, so that no event meets a stale module.
        let _rebuilding =
            crate::task::spawn_owned(rebuild::now_and_on_save(file.folder().join(&manifest.plugins_folder)).await?);
        // Code that is being written must never meet a real server by accident, so only `--nats` can name one.
        let (settings, _server) = match project.nats {
            Some(_) => (project.settings(&file, &manifest)?, None),
            None => {
                let server = server::Private::start().await?;
                note.write(&server.url)?;
                (Settings::private(&server.url)?, Some(server))
            }
        };
        self.run.admin.get_or_insert_with(|| "127.0.0.1:0".into());
        // A closed terminal must take the server with it.
        let signals = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()];
        self.run.serve(file, manifest, settings, Rc::new(journey::Printer), &signals).await
    }
}
