//! `sandpost provision`: creates ahead of time what hosts with `provision = false` will need.

use std::io::Write;

use serde_json::json;

use super::{
    Project, Succeeded,
    output::{self, Json, count},
};
use crate::adapters::nats::admin;

#[derive(clap::Args)]
pub struct Provision {
    #[command(flatten)]
    output: Json,
}

impl Provision {
    pub async fn run(self, project: &Project) -> anyhow::Result<Succeeded> {
        let (nats, manifest) = project.connect_to_manage().await?;
        let mut waiting = admin::provision(&nats.admin, &manifest, |_| true, || {}).await?;
        waiting.extend(nats.admin.migration().finish_all(&manifest).await?);
        let (mut out, routes) = (std::io::stdout(), manifest.subscriptions.len());
        if self.output.json {
            let waiting: Vec<_> = waiting.iter().map(|(what, why)| json!({ "what": what, "why": why })).collect();
            output::json_line(out, &json!({ "routes": routes, "waiting": waiting }))?;
        } else if waiting.is_empty() {
            writeln!(out, "The server has all that `{}` needs for {}.", manifest.names.0, count(routes, "route"))?;
        } else {
            waiting.iter().for_each(|(what, why)| eprintln!("{what}: {why}"));
        }
        Ok(Succeeded(waiting.is_empty()))
    }
}
