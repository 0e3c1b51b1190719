//! Creates, checks, migrates and removes a deployment's streams and consumers.

mod checks;
mod consumers;
mod create_stream;
mod depths;
mod error;
mod events_stream;
mod filter;
mod inputs;
mod leases;
mod migration;
mod provision;
mod pruner;
mod reconcile;
mod route_consumer;
mod streams;
mod successors;
mod twins;

use std::{cell::Cell, rc::Rc};

use tokio::sync::Mutex;

use self::successors::Successors;
pub use self::{
    consumers::{Consumers, EnsureMode, RETRIES},
    depths::{Depths, depths},
    error::ProvisionError,
    events_stream::EventsStream,
    inputs::Inputs,
    leases::Leases,
    migration::Migration,
    provision::provision,
    pruner::{Pruner, Unused},
    route_consumer::RouteConsumer,
    streams::Streams,
    twins::Twins,
};
use super::client::Client;

/// How the description of every stream and consumer that a deployment creates begins.
const SIGNATURE: &str = "Made by Sandpost for";

/// The state that the administrative jobs share. Each job is a small type that borrows it.
pub struct Admin {
    client: Rc<Client>,
    /// Keeps this host from racing itself when it creates or edits a stream.
    changing: Mutex<()>,
    /// Whether a joined JetStream domain has a deployment of the same name.
    has_twin: Cell<bool>,
}

impl Admin {
    pub fn new(client: Rc<Client>) -> Self {
        Self { client, changing: Mutex::default(), has_twin: Cell::new(false) }
    }

    pub fn streams(&self) -> Streams<'_> {
        Streams { admin: self, client: &self.client }
    }

    pub fn events_stream(&self) -> EventsStream<'_> {
        EventsStream { admin: self, client: &self.client }
    }

    pub fn inputs(&self) -> Inputs<'_> {
        Inputs { admin: self, client: &self.client }
    }

    pub fn consumers(&self) -> Consumers<'_> {
        Consumers { admin: self, client: &self.client }
    }

    pub fn migration(&self) -> Migration<'_> {
        Migration { admin: self, client: &self.client }
    }

    fn successors(&self) -> Successors<'_> {
        Successors { admin: self, client: &self.client }
    }

    pub fn leases(&self) -> Leases<'_> {
        Leases { admin: self, client: &self.client }
    }

    pub fn pruner(&self) -> Pruner<'_> {
        Pruner { admin: self, client: &self.client }
    }

    pub fn twins(&self) -> Twins<'_> {
        Twins { admin: self, client: &self.client }
    }

    /// The description by which the deployment recognises what it created.
    fn signature(&self) -> String {
        format!("{SIGNATURE} `{}`", self.client.names.0)
    }
}
