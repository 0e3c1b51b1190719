//! `sandpost post`: publishes one event, or sends one request.

use std::{
    io::{IsTerminal, Write},
    time::Duration,
};

use anyhow::{Context, bail};
use sandpost_core::{event::Post, header, line::Line, output::check_size, text::one_line};
use serde_json::json;

use super::{
    Project, Succeeded,
    message::Message,
    output::{self, Json},
};
use crate::{
    adapters::nats::{Nats, client::requests},
    engine::commit::publish_once,
};

#[derive(clap::Args)]
pub struct PostCommand {
    #[command(flatten)]
    message: Message,
    /// Wait for a reply, and print it
    #[arg(long)]
    request: bool,
    /// How long to wait for it
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = humantime::parse_duration, requires = "request")]
    timeout: Duration,
    #[command(flatten)]
    output: Json,
}

impl PostCommand {
    pub async fn run(self, project: &Project) -> anyhow::Result<Succeeded> {
        let (post, nats) = (self.message.read()?, project.connect_anywhere().await?);
        check_size(&post, nats.client.max_payload())?;
        // Without JetStream, or the right to list streams, it is posted unacknowledged.
        let _ = nats.client.refresh().await;
        match (self.request, nats.client.stream_for(&post.subject)) {
            (false, stream) => publish(&nats, post, stream, self.output.json).await?,
            (true, Some(stream)) => bail!(
                "stream `{stream}` captures `{}` and would answer in a handler's place; requests need a route with `delivery = \"core\"`",
                post.subject
            ),
            (true, None) => {
                let subject = post.subject.clone();
                let reply = requests::request(&nats.client, post, self.timeout)
                    .await
                    .with_context(|| format!("no reply on `{subject}`"))?;
                return print_reply(&reply, self.output.json);
            }
        }
        Ok(Succeeded(true))
    }
}

async fn publish(nats: &Nats, post: Post, stream: Option<String>, json: bool) -> anyhow::Result<()> {
    let subject = post.subject.clone();
    if let Err(why) = nats.client.connection.confirming(&subject, publish_once(nats, post)).await? {
        bail!(why);
    }
    match (json, &stream) {
        (true, _) => output::json_line(std::io::stdout(), &json!({ "subject": subject, "stream": stream }))?,
        (false, Some(stream)) => writeln!(std::io::stdout(), "posted to {subject}, and stored in {stream}")?,
        (false, None) => writeln!(std::io::stdout(), "posted to {subject}; no stream keeps it")?,
    }
    Ok(())
}

fn print_reply(reply: &Post, json: bool) -> anyhow::Result<Succeeded> {
    let (mut out, error) = (std::io::stdout(), header::first(&reply.headers, header::SERVICE_ERROR));
    if json {
        output::json_line(out, &Line::from(reply))?;
    } else if out.is_terminal() {
        String::from_utf8_lossy(&reply.payload).lines().try_for_each(|line| writeln!(out, "{}", one_line(line)))?;
    } else {
        out.write_all(&reply.payload)?;
        out.flush()?;
    }
    if let Some(error) = error {
        let code = header::first(&reply.headers, header::SERVICE_ERROR_CODE).unwrap_or_default();
        eprintln!("error {}: {}", one_line(code), one_line(error));
    }
    Ok(Succeeded(error.is_none()))
}
