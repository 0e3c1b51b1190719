//! `sandpost schema` and `sandpost completions`: what editors and shells need to help with typing.

use std::io::Write;

use clap::CommandFactory;
use clap_complete::Shell;
use sandpost_core::manifest::Manifest;

use super::{Cli, Succeeded};

pub fn schema() -> anyhow::Result<Succeeded> {
    writeln!(std::io::stdout(), "{:#}", Manifest::schema())?;
    Ok(Succeeded(true))
}

pub fn completions(shell: Shell) -> anyhow::Result<Succeeded> {
    // Written through a buffer, because the generator panics if its reader has gone.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "sandpost", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(Succeeded(true))
}
