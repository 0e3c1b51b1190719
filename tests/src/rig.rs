//! What most tests need together: a project, a server, a connection and a stream for outputs.

use crate::{Bus, Host, Message, Project, Sandpost, Server};

/// Its helpers expect a manifest with `name = "shop"` whose routes post under `out.`.
pub struct Rig {
    pub project: Project,
    pub bus: Bus,
    pub server: Server,
}

impl Rig {
    /// The stream that captures `out.>`.
    pub const OUTPUTS: &str = "OUT";
    /// The host's own stream, for subjects that no other covers.
    pub const EVENTS: &str = "shop-events";
    pub const FAILED: &str = "shop-failed";

    pub async fn new(project: Project) -> Self {
        Self::on(Server::start().await, project).await
    }

    pub async fn on(server: Server, project: Project) -> Self {
        let bus = server.bus().await;
        bus.create_stream(Self::OUTPUTS, &["out.>"]).await;
        Self { project, bus, server }
    }

    /// A host that has logged `ready`.
    pub async fn run(&self) -> Host {
        self.start().ready().await
    }

    /// A host that has only just been started.
    pub fn start(&self) -> Host {
        self.sandpost(&["run"]).spawn()
    }

    /// A command in the project's folder, pointed at the server.
    pub fn sandpost(&self, arguments: &[&str]) -> Sandpost {
        self.project.sandpost(arguments).on(&self.server)
    }

    /// Waits for at least `count` outputs, and returns all so far.
    pub async fn outputs(&self, count: usize) -> Vec<Message> {
        self.bus.wait_for(Self::OUTPUTS, count).await
    }

    /// Waits for at least `count` entries in the failed queue, and returns all so far.
    pub async fn failed(&self, count: usize) -> Vec<Message> {
        self.bus.wait_for(Self::FAILED, count).await
    }
}
