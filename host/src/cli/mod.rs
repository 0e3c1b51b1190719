//! The commands, one to a file. The only code that prints.

mod build;
mod check;
mod dev;
mod diff;
mod editors;
mod explain;
mod failed;
mod init;
mod lines;
mod message;
mod new;
mod output;
mod pipe;
mod post;
mod project;
mod provision;
mod prune;
mod run;
mod status;
mod style;
mod test;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use self::project::Project;
use crate::observe::{log_queue, logs, panics};

/// Runs WebAssembly event handlers on NATS.
#[derive(Parser)]
#[command(version, propagate_version = true)]
struct Cli {
    #[command(flatten)]
    project: Project,
    /// How to write the log, which goes to standard error
    #[arg(
        long,
        global = true,
        value_enum,
        default_value_t,
        env = "SANDPOST_LOG_FORMAT",
        help_heading = "Global options"
    )]
    log_format: logs::Format,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make a project
    Init(init::Init),
    /// Add a plugin's source, its route and its test
    New(new::New),
    /// Build plugins from their sources
    Build(build::Build),
    /// Run a private server and a host, rebuild plugins on save, and print each event's journey
    Dev(dev::Dev),
    /// Serve the manifest's routes, reloading plugins and the manifest as they change
    Run(run::Run),
    /// Report every problem in the manifest and its plugins, with no server
    Check(check::Check),
    /// Run JSON lines from standard input through the routes, with no server
    Pipe(pipe::Pipe),
    /// Show which routes would take an event, and why the others would not
    Explain(explain::Explain),
    /// Run test cases through the real manifest and modules, with no server
    Test(test::Test),
    /// Show what would change if a plugin were replaced; nothing is posted, consumed or written
    Diff(diff::Diff),
    /// Look at, retry or drop the events that have failed for good
    #[command(subcommand)]
    Failed(failed::Failed),
    /// Publish an event, or send a request and print the reply
    Post(post::PostCommand),
    /// Show every host of this name
    Status(status::Status),
    /// Show, then remove, the consumers that no route uses
    Prune(prune::Prune),
    /// Create the manifest's streams, consumers and buckets, for hosts that may not
    Provision(provision::Provision),
    /// Print the manifest's JSON Schema, for editors
    Schema,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// Whether a command's job succeeded. If not, the command has already printed why.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Succeeded(bool);

pub fn main() -> ExitCode {
    let Cli { project, log_format, command } = Cli::parse();
    logs::start(
        log_format,
        if matches!(command, Command::Run(_) | Command::Dev(_) | Command::Pipe(_)) {
            tracing::Level::INFO
        } else {
            tracing::Level::WARN
        },
    );
    panics::exit_on_panic();
    let status = match block_on(command.run(&project)) {
        Ok(Succeeded(true)) => ExitCode::SUCCESS,
        Ok(Succeeded(false)) => ExitCode::FAILURE,
        Err(error) => output::report(&error, log_format),
    };
    log_queue::flush();
    status
}

fn block_on(command: impl Future<Output = anyhow::Result<Succeeded>>) -> anyhow::Result<Succeeded> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, command);
    // A compilation or a read of standard input may still be blocking a thread.
    runtime.shutdown_background();
    result
}

impl Command {
    async fn run(self, project: &Project) -> anyhow::Result<Succeeded> {
        match self {
            Self::Init(command) => command.run(project),
            Self::New(command) => command.run(project),
            Self::Dev(command) => command.run(project).await,
            Self::Build(command) => command.run(project),
            Self::Run(command) => {
                log_queue::start()?;
                command.run(project).await
            }
            Self::Check(command) => command.run(project),
            Self::Pipe(command) => command.run(project).await,
            Self::Explain(command) => command.run(project),
            Self::Failed(command) => command.run(project).await,
            Self::Test(command) => command.run(project).await,
            Self::Diff(command) => command.run(project).await,
            Self::Schema => editors::schema(),
            Self::Completions { shell } => editors::completions(shell),
            Self::Post(command) => command.run(project).await,
            Self::Status(command) => command.run(project).await,
            Self::Prune(command) => command.run(project).await,
            Self::Provision(command) => command.run(project).await,
        }
    }
}
