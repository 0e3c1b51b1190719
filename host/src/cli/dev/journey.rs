//! Prints what happens to each event, a line for each thing that does.

use std::io::{self, Write};

use sandpost_core::{
    event::{Event, Post},
    outcome::Failure,
    text::{cut, one_line},
};

use crate::{
    cli::style::{BAD, DIM, GOOD, WARY},
    observe::observer::{Observer, Occurrence},
};

const SHOWN_BYTES: usize = 200;
const SHOWN_LINES: usize = 20;

pub struct Printer;

impl Observer for Printer {
    fn observe(&self, event: &Event, occurrence: Occurrence<'_>) {
        // The host carries on even if nobody is reading.
        let _ = print(&mut anstream::stdout().lock(), event, occurrence);
    }
}

fn print(out: &mut impl Write, event: &Event, occurrence: Occurrence<'_>) -> io::Result<()> {
    // Events overlap, so every line says whose it is.
    let number =
        event.sequence.map_or_else(|| event.id.rsplit('-').next().unwrap_or_default().to_owned(), |it| it.to_string());
    let who = format!("{DIM}#{number}{DIM:#} {}", one_line(&event.subject));
    match occurrence {
        Occurrence::Unmatched { route, .. } => writeln!(out, "{who} {WARY}matched nothing in route {route}{WARY:#}"),
        Occurrence::Called { route, plugin, function, attempt, cost } => {
            let again = if attempt > 1 { format!(", attempt {attempt}") } else { String::new() };
            writeln!(
                out,
                "{who} → route {route} → {plugin}.{function} {DIM}({:.1?}, {} fuel{again}){DIM:#}",
                cost.elapsed, cost.fuel
            )
        }
        Occurrence::Publishing(outputs) => {
            let now = outputs.now.iter().map(|post| (format!("posts {}", post.subject), post));
            let later =
                outputs.later.iter().map(|(delay_ms, post)| (format!("posts {} in {delay_ms} ms", post.subject), post));
            let mut all = now.chain(later).chain(outputs.reply.as_deref().map(|post| ("replies".to_owned(), post)));
            all.try_for_each(|(what, post)| writeln!(out, "{who}   {GOOD}{what}{GOOD:#} {}", excerpt(post)))
        }
        Occurrence::Retrying { failure, wait_ms, .. } => {
            write!(out, "{who}   {WARY}will retry in {wait_ms} ms{WARY:#}")?;
            print_failure(out, failure)
        }
        Occurrence::Failed(failed) => {
            write!(out, "{who}   {BAD}failed on route {}{BAD:#}", failed.route)?;
            print_failure(out, &failed.failure)
        }
    }
}

fn print_failure(out: &mut impl Write, failure: &Failure) -> io::Result<()> {
    let mut lines = failure.reason.lines().map(one_line);
    writeln!(out, " ({}): {}", failure.kind, lines.next().unwrap_or_default())?;
    let mut details = lines.chain(failure.backtrace.lines().map(one_line)).take(SHOWN_LINES);
    details.try_for_each(|line| writeln!(out, "      {DIM}{line}{DIM:#}"))
}

fn excerpt(post: &Post) -> String {
    match str::from_utf8(&post.payload) {
        Ok(text) => one_line(&cut(text, SHOWN_BYTES)).into_owned(),
        Err(_) => format!("({} bytes)", post.payload.len()),
    }
}
