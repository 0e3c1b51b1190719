//! Printing, shared by the commands: JSON lines, tables, diagnostics, questions and progress.

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
    time::{Duration, Instant},
};

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use sandpost_core::{manifest::Problem, text::one_line};
use serde::Serialize;

use super::style::{BAD, GOOD};
use crate::{
    observe::{log_queue, logs},
    reload::BadToml,
};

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

/// Prints aligned columns. Cells are escaped, since they may hold untrusted text.
pub fn table<const N: usize>(titles: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let mut out = tabwriter::TabWriter::new(io::BufWriter::new(io::stdout().lock()));
    writeln!(out, "{}", titles.join("\t"))?;
    for row in rows {
        writeln!(out, "{}", row.each_ref().map(|cell| one_line(cell)).join("\t"))?;
    }
    out.flush()
}

/// Renders a problem with only its own line of the file, since the lines around it may hold secrets.
pub fn diagnostic(source: &BadToml, problem: &Problem, level: Level<'_>) -> String {
    let title = level.primary_title(one_line(&problem.message));
    let path = source.path.display().to_string();
    let group = match &problem.span {
        Some(span) => {
            let line_end = source.text[span.start..].find(['\r', '\n']).map_or(span.end, |at| span.start + at);
            let mark = AnnotationKind::Primary.span(span.start..span.end.min(line_end));
            title.element(Snippet::source(&source.text).path(path).annotation(mark))
        }
        None => title.element(Origin::path(path)),
    };
    Renderer::styled().render(&[group]) + "\n"
}

/// Prints indented text, with the lines that a diff took away or added in colour.
pub fn diff(out: &mut impl Write, text: &str) -> io::Result<()> {
    for line in text.lines() {
        let style = if line.starts_with("- ") {
            BAD
        } else if line.starts_with("+ ") {
            GOOD
        } else {
            anstyle::Style::new()
        };
        writeln!(out, "      {style}{line}{style:#}")?;
    }
    Ok(())
}

pub fn report(error: &anyhow::Error, format: logs::Format) -> ExitCode {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        // Whoever was reading has seen enough, but the job is unfinished. This is the status that SIGPIPE would give.
        return ExitCode::from(141);
    }
    match error.downcast_ref::<BadToml>() {
        _ if format == logs::Format::Json => tracing::error!("{}", with_causes(error)),
        Some(bad) if io::stderr().is_terminal() => {
            log_queue::flush();
            for problem in &bad.problems {
                anstream::eprintln!("{}", diagnostic(bad, problem, Level::ERROR));
            }
        }
        // Standard error may be going to a log, so none of the file is quoted.
        Some(bad) => {
            for line in bad.lines() {
                log_queue::print(&format!("error: {line}"));
            }
        }
        _ => log_queue::print(&format!("error: {}", with_causes(error))),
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

/// Joins an error and its causes, leaving out a cause that the text already ends with.
fn with_causes(error: &anyhow::Error) -> String {
    let causes = error.chain().map(ToString::to_string);
    causes
        .reduce(|text, cause| if text.ends_with(&cause) { text } else { format!("{text}: {cause}") })
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_cause_is_said_once() {
        let error = anyhow::anyhow!("no answer").context("cannot ask: no answer").context("cannot list");
        assert_eq!(super::with_causes(&error), "cannot list: cannot ask: no answer");
    }
}
