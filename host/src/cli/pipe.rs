//! `sandpost pipe`: the manifest's routes on the memory broker, from standard input to standard output.

use std::{
    cell::{Cell, RefCell},
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    sync::Arc,
};

use sandpost_core::{event::Post, line::Line, output::check_size};

use super::{Project, Succeeded, output};
use crate::{
    broker::memory::{Buckets, MAX_PAYLOAD, Seen, Simulation},
    clock::Clock,
    observe::repeats,
    outside::Outside,
    web::PooledClient,
};

/// Room for the largest message, however it is escaped.
const MAX_LINE_BYTES: usize = 8 * MAX_PAYLOAD;

#[derive(clap::Args)]
pub struct Pipe {
    /// Stop following retries and delays after this many, so that a schedule ends [default: 10000, and 100 a line]
    #[arg(long, value_name = "COUNT")]
    max_waits: Option<usize>,
    /// Has no effect: the output is always JSON, one object a line
    #[arg(long, hide = true)]
    json: bool,
}

impl Pipe {
    pub async fn run(self, project: &Project) -> anyhow::Result<Succeeded> {
        let clock = Clock::simulated();
        let (sandbox, snapshot) = project.load(&clock)?;
        let (out, all_well, written) =
            (RefCell::new(BufWriter::new(io::stdout().lock())), Cell::new(true), RefCell::new(Ok(())));
        let print = |seen: Seen<'_>| {
            let (Seen::Posted(post) | Seen::Failed(_, post)) = seen;
            all_well.set(all_well.get() && matches!(seen, Seen::Posted(_)));
            if let Err(error) = output::json_line(&mut *out.borrow_mut(), &Line::from(post)) {
                *written.borrow_mut() = Err(error);
            }
        };
        let (state, web) = (Arc::new(Buckets::default()), Arc::new(PooledClient::default()));
        let simulation = Simulation::new(
            sandbox,
            snapshot,
            clock,
            |requests| Outside { state, requests, web, counters: Arc::default() },
            print,
        );
        let mut lines = Lines::new(io::stdin().lock());
        while let Some(line) = lines.next()? {
            match line {
                Ok(message) => simulation.publish(message).await,
                Err(why) => {
                    eprintln!("line {}: {why}", lines.number);
                    all_well.set(false);
                }
            }
            written.replace(Ok(()))?;
            if lines.would_block() {
                out.borrow_mut().flush()?;
            }
        }
        let mut waits_left = self.max_waits.unwrap_or(10_000 + 100 * lines.number);
        while waits_left > 0 && simulation.advance().await {
            waits_left -= 1;
            written.replace(Ok(()))?;
        }
        out.borrow_mut().flush()?;
        repeats::summarise(true);
        if waits_left == 0 && simulation.is_waiting() {
            eprintln!(
                "stopped with retries or delayed messages still waiting; raise --max-waits to follow them further"
            );
        }
        Ok(Succeeded(all_well.get() && !simulation.has_unfinished_events()))
    }
}

/// Reads messages from JSON lines.
pub struct Lines<R> {
    input: BufReader<R>,
    pub number: usize,
}

impl<R: Read> Lines<R> {
    pub fn new(input: R) -> Self {
        Self { input: BufReader::with_capacity(64 << 10, input), number: 0 }
    }

    /// The next line that is not blank, as a message or as what is wrong with it.
    pub fn next(&mut self) -> io::Result<Option<Result<Post, String>>> {
        let mut bytes = Vec::new();
        while (&mut self.input).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut bytes)? > 0 {
            self.number += 1;
            if bytes.len() == MAX_LINE_BYTES && !bytes.ends_with(b"\n") {
                self.input.skip_until(b'\n')?;
                return Ok(Some(Err(format!("it is longer than the limit of {} MiB", MAX_LINE_BYTES >> 20))));
            }
            match str::from_utf8(&bytes).map(|text| text.trim_start_matches('\u{feff}').trim()) {
                Ok("") => bytes.clear(),
                Ok(text) => return Ok(Some(parse(text))),
                Err(error) => return Ok(Some(Err(format!("it must be UTF-8 ({error})")))),
            }
        }
        Ok(None)
    }

    fn would_block(&self) -> bool {
        !self.input.buffer().contains(&b'\n')
    }
}

fn parse(text: &str) -> Result<Post, String> {
    let line: Line = serde_json::from_str(text).map_err(|error| {
        let why =
            sandpost_core::text::one_line(&error.to_string().replace(" at line 1 column", " at column")).into_owned();
        format!("{why}; a line looks like {{\"subject\": \"orders.created\", \"data\": {{…}}}}")
    })?;
    let post = Post::try_from(line)?;
    check_size(&post, MAX_PAYLOAD).map_err(|error| error.to_string())?;
    Ok(post)
}
