//! The demo: price some orders, swap the plugin, and price them again.

mod client;
mod process;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use self::client::Client;
use self::process::Process;
use crate::command::Run;
use crate::guests::{Guests, deploy};
use crate::layout::Layout;
use crate::tasks::{self, Profile};
use crate::tools::nats;

const INPUT: &str = "orders.created";
const OUTPUT: &str = "priced.orders";
const ORDERS: [&str; 2] = [
    r#"{"id":"A-1","items":[{"sku":"book","qty":2,"cents":1999}]}"#,
    r#"{"id":"A-2","items":[{"sku":"pen","qty":10,"cents":150},{"sku":"bag","qty":1,"cents":4500}]}"#,
];

/// A copy of the demo project, so that the swap leaves the checkout as it was.
struct Project {
    folder: TempDir,
    host: PathBuf,
}

pub fn run(layout: &Layout) -> Result<()> {
    let server = nats::preferred(layout).map(|server| server.path);
    Guests::set_up(layout)?.build_plugins()?;
    let project = Project::copy(&layout.root, tasks::host(layout, Profile::Dev)?)?;
    match server {
        Ok(server) => on_server(&project, &server),
        Err(error) => {
            heading(&format!("There is no nats-server ({error:#}), so this runs in memory, on `sandpost pipe`"));
            on_pipe(&project)
        }
    }
}

fn on_server(project: &Project, server: &Path) -> Result<()> {
    heading("Starting a private nats-server");
    let (_server, address) = start_server(server, &project.path("store"))?;
    println!("Listening on {address}");

    heading("Starting `sandpost run`");
    let mut host = Process::start(project.sandpost("run").args(["--nats", &format!("nats://{address}")]))?.echoed();
    host.wait_for(&["ready"])?;

    let mut client = Client::subscribe(&address, OUTPUT)?;
    post_orders(&mut client)?;
    host.skip_to_now();
    project.swap()?;
    host.wait_for(&["loaded", "plugin=price"])?;
    post_orders(&mut client)?;
    heading("One host process priced all of them, with no restart");
    Ok(())
}

fn start_server(server: &Path, store: &Path) -> Result<(Process, String)> {
    let options = ["--addr", "127.0.0.1", "--port", "-1", "--jetstream", "--store_dir"];
    let mut server = Process::start(Command::new(server).args(options).arg(store))?;
    let line = server.wait_for(&["Listening", "client"])?;
    let address = line.split_whitespace().last().context("the server did not give its address")?;
    Ok((server, address.to_owned()))
}

fn post_orders(client: &mut Client) -> Result<()> {
    heading("Posting orders");
    for order in ORDERS {
        println!("-> {INPUT} {order}");
        client.publish(INPUT, order)?;
        println!("<- {OUTPUT}  {}", client.next_payload()?);
    }
    Ok(())
}

fn on_pipe(project: &Project) -> Result<()> {
    let lines = ORDERS.map(|order| format!("{{\"subject\":\"{INPUT}\",\"data\":{order}}}\n"));
    let input = project.path("orders.jsonl");
    fs::write(&input, lines.concat())?;
    let pipe = || -> Result<()> {
        heading("Piping orders");
        for line in &lines {
            print!("-> {line}");
        }
        let posted = project.sandpost("pipe").stdin(File::open(&input)?).read()?;
        for line in posted.lines() {
            println!("<- {line}");
        }
        Ok(())
    };
    pipe()?;
    project.swap()?;
    pipe()
}

fn heading(text: &str) {
    println!("\n== {text}");
}

impl Project {
    fn copy(root: &Path, host: PathBuf) -> Result<Self> {
        let project = Self { folder: tempfile::tempdir()?, host };
        fs::copy(root.join("sandpost.toml"), project.path("sandpost.toml")).context("cannot copy sandpost.toml")?;
        fs::create_dir(project.path("plugins"))?;
        for entry in fs::read_dir(root.join("plugins"))? {
            let entry = entry?;
            if entry.path().extension().is_some_and(|extension| extension == "wasm") {
                deploy(&entry.path(), &project.path("plugins").join(entry.file_name()))?;
            }
        }
        Ok(project)
    }

    fn swap(&self) -> Result<()> {
        heading("Replacing plugins/price.wasm with a version that takes a tenth off");
        deploy(&self.path("plugins/discount.wasm"), &self.path("plugins/price.wasm"))
    }

    fn sandpost(&self, verb: &str) -> Command {
        let mut command = Command::new(&self.host);
        // The demo follows the host's log, so the user's own filter must not thin it out.
        command.current_dir(&self.folder).arg(verb).env_remove("RUST_LOG");
        command
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}
