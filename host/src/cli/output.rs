//! Printing, shared by the commands: JSON lines, tables, diagnostics, questions and progress.

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
    time::{Duration, Instant},
};

use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Severity};
use sandpost_core::{manifest::Problem, text::one_line};
use serde::Serialize;

use crate::{observe::logs, reload::BadManifest};

#[derive(Clone, Copy, clap::Args)]
pub struct Json {
    /// Print JSON, one object a line
    #[arg(long)]
    pub json: bool,
}

pub fn json_line(mut out: impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut out, value)?;
    out.write_all(b"\n")
}

/// Prints aligned columns. Cells may be anyone's text.
pub fn table<const N: usize>(titles: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let mut out = tabwriter::TabWriter::new(io::BufWriter::new(io::stdout().lock()));
    writeln!(out, "{}", titles.join("\t"))?;
    for row in rows {
        writeln!(out, "{}", row.each_ref().map(|cell| one_line(cell)).join("\t"))?;
    }
    out.flush()
}

/// A problem with the line that it is in.
pub fn diagnostic(source: &BadManifest, problem: &Problem, severity: Severity, colour: bool) -> String {
    let word = if severity == Severity::Error { "error" } else { "warning" };
    let mut diagnostic =
        MietteDiagnostic::new(format!("{word}: {}", one_line(&problem.message))).with_severity(severity);
    match &problem.span {
        Some(span) => diagnostic = diagnostic.with_label(LabeledSpan::underline(span.clone())),
        None => diagnostic.message = format!("{word}: {}: {}", source.path.display(), one_line(&problem.message)),
    }
    let report = miette::Report::new(diagnostic)
        .with_source_code(NamedSource::new(source.path.display().to_string(), source.text.clone()));
    let theme = if colour && std::env::var_os("NO_COLOR").is_none() {
        GraphicalTheme::unicode()
    } else {
        GraphicalTheme::unicode_nocolor()
    };
    let mut text = String::new();
    // The lines around it are left out because they may hold config.
    let handler = GraphicalReportHandler::new_themed(theme).with_context_lines(0).with_wrap_lines(false);
    handler
        .render_report(&mut text, report.as_ref())
        .map_or_else(|_| format!("{}: {}\n", source.place(problem), problem.message), |()| text)
}

pub fn report(error: &anyhow::Error, format: logs::Format) -> ExitCode {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        // Whoever was reading has seen enough.
        return ExitCode::SUCCESS;
    }
    match error.downcast_ref::<BadManifest>() {
        _ if format == logs::Format::Json => tracing::error!("{error:#}"),
        Some(bad) if io::stderr().is_terminal() => {
            bad.problems.iter().for_each(|it| eprintln!("{}", diagnostic(bad, it, Severity::Error, true)))
        }
        _ => eprintln!("error: {error:#}"),
    }
    ExitCode::FAILURE
}

/// Asks before something that cannot be undone. With nobody to ask, only `--yes` will do.
pub fn confirm(question: &str, yes: bool) -> io::Result<bool> {
    if yes {
        return Ok(true);
    }
    if !io::stdin().is_terminal() {
        eprintln!("{question} Nothing was changed; pass --yes to go ahead.");
        return Ok(false);
    }
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Shows how far bulk work has got: in place on a terminal, and a line now and then elsewhere.
pub struct Progress {
    total: usize,
    shown: Option<Instant>,
}

impl Progress {
    pub fn new(total: usize) -> Self {
        Self { total, shown: None }
    }

    pub fn show(&mut self, done: usize) {
        let live = io::stderr().is_terminal();
        let every = Duration::from_millis(if live { 100 } else { 2_000 });
        if done < self.total && self.shown.is_none_or(|shown| shown.elapsed() > every) {
            self.shown = Some(Instant::now());
            eprint!("{done} of {}{}", self.total, if live { "\r" } else { "\n" });
        } else if done == self.total && live {
            eprint!("\x1b[K");
        }
    }
}
