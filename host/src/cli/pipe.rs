//! `sandpost pipe`: the manifest's routes on the memory broker, from standard input to standard output.

use std::{
    cell::{Cell, RefCell},
    io::{self, BufWriter, StdoutLock, Write},
    rc::Rc,
    sync::Arc,
};

use sandpost_core::{event::Post, line::Line, subject};

use super::{Project, Succeeded, lines::Lines, output};
use crate::{
    adapters::memory::Buckets,
    clock::Clock,
    observe::{journal, repeats},
    trial::{Setting, Simulation},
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

struct Printer {
    out: RefCell<BufWriter<StdoutLock<'static>>>,
    /// Whether no line was refused and no event has failed.
    all_well: Cell<bool>,
    written: RefCell<io::Result<()>>,
}

impl Printer {
    fn print(&self, post: &Post) {
        // Nothing but a dead letter can be published there.
        if subject::is_ours(&post.subject) {
            self.all_well.set(false);
        }
        if let Err(error) = output::json_line(&mut *self.out.borrow_mut(), &Line::from(post)) {
            *self.written.borrow_mut() = Err(error);
        }
    }
}

impl Pipe {
    pub async fn run(self, project: &Project) -> anyhow::Result<Succeeded> {
        let clock = Clock::simulated();
        let (manifest, mut library) = project.library(&clock)?;
        Project::require(&library, manifest.plugins.iter().map(|plugin| &plugin.name))?;
        let (snapshot, _) = library.snapshot(&manifest, false);
        let printer = Rc::new(Printer {
            out: RefCell::new(BufWriter::new(io::stdout().lock())),
            all_well: Cell::new(true),
            written: RefCell::new(Ok(())),
        });
        let printing = printer.clone();
        let setting = Setting {
            clock,
            state: Arc::new(Buckets::default()),
            web: Arc::new(PooledClient::default()),
            replies: Vec::new(),
            observers: vec![Rc::new(journal::Log)],
            stand_ins: Default::default(),
        };
        let simulation = Simulation::new(snapshot, setting, move |post| printing.print(post));
        let mut lines = Lines::new(io::stdin().lock());
        while let Some(line) = lines.next()? {
            match line {
                Ok(message) => _ = simulation.publish(message).await,
                Err(why) => {
                    eprintln!("line {}: {why}", lines.number);
                    printer.all_well.set(false);
                }
            }
            printer.written.replace(Ok(()))?;
            if lines.would_block() {
                printer.out.borrow_mut().flush()?;
            }
        }
        let mut waits_left = self.max_waits.unwrap_or(10_000 + 100 * lines.number);
        while waits_left > 0 && simulation.advance(u64::MAX).await {
            waits_left -= 1;
            printer.written.replace(Ok(()))?;
        }
        printer.out.borrow_mut().flush()?;
        repeats::summarise(true);
        if waits_left == 0 && simulation.is_waiting() {
            eprintln!(
                "stopped with retries or delayed messages still waiting; raise --max-waits to follow them further"
            );
        }
        Ok(Succeeded(printer.all_well.get() && !simulation.has_unfinished_events()))
    }
}
