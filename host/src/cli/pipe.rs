//! `sandpost pipe`: the manifest's routes on the memory broker, from standard input to standard output.

use std::{
    cell::{Cell, RefCell},
    io::{self, BufWriter, Write},
    rc::Rc,
    sync::Arc,
};

use sandpost_core::{event::Post, line::Line, subject};

use super::{Project, Succeeded, lines::Lines, output};
use crate::{
    broker::memory::{Buckets, Setting, Simulation},
    clock::Clock,
    observe::{journal, repeats},
    web::PooledClient,
};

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
        let (sandbox, manifest, mut library) = project.library(&clock)?;
        Project::require(&library, manifest.plugins.iter().map(|plugin| &plugin.name))?;
        let (snapshot, _) = library.snapshot(&manifest, false);
        let (out, all_well, written) =
            (RefCell::new(BufWriter::new(io::stdout().lock())), Cell::new(true), RefCell::new(Ok(())));
        let print = |post: &Post| {
            // Nothing but a failed entry can be posted there.
            all_well.set(all_well.get() && !subject::is_ours(&post.subject));
            if let Err(error) = output::json_line(&mut *out.borrow_mut(), &Line::from(post)) {
                *written.borrow_mut() = Err(error);
            }
        };
        let setting = Setting {
            clock,
            state: Arc::new(Buckets::default()),
            web: Arc::new(PooledClient::default()),
            replies: Vec::new(),
            witnesses: vec![Rc::new(journal::Log)],
            stand_ins: Default::default(),
        };
        let simulation = Simulation::new(&sandbox, snapshot, setting, print);
        let mut lines = Lines::new(io::stdin().lock());
        while let Some(line) = lines.next()? {
            match line {
                Ok(message) => _ = simulation.publish(message).await,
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
        while waits_left > 0 && simulation.advance(u64::MAX).await {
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
