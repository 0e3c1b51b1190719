//! Sets up the log on standard error.

use std::io::IsTerminal;

use tracing_subscriber::{EnvFilter, filter::FilterFn, fmt, prelude::*};

use super::{log_queue, panics};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// `level` applies unless `RUST_LOG` is set.
pub fn start(format: Format, level: tracing::Level) {
    let wanted = EnvFilter::builder().with_default_directive(level.into()).from_env_lossy();
    let wanted = wanted.add_directive(panics::LOG_DIRECTIVE.parse().expect("a module's path is a valid target"));
    // Below warnings, libraries log payloads and credentials, so no setting turns that on.
    let ours = FilterFn::new(|line| {
        line.target().starts_with("sandpost") || line.target() == "plugin" || *line.level() == tracing::Level::ERROR
    });
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines = fmt::layer().with_writer(log_queue::Stderr).with_target(false).log_internal_errors(false);
    let lines = match format {
        Format::Text => lines.with_ansi(colour).boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(wanted).with(ours).with(lines).init();
}
