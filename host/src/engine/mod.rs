//! Takes every event along one path, whatever broker carries it:
//!
//! `source → window → key → admission → process → commit → ack`
//!
//! [`shard`] tells that story. The engine lives on one thread, and reaches its broker only through [`ports`].

pub mod admission;
pub mod commit;
mod config;
mod dispatch;
mod due;
mod keys;
pub mod ports;
mod process;
mod shard;
mod sources;
mod status;

use std::{collections::HashMap, rc::Rc};

use sandpost_core::event::Event;
use tokio::sync::Notify;

use self::admission::HostBudget;
pub use self::{
    config::{Assignment, Config, RouteConfig},
    due::DueTimes,
    process::StandIn,
    shard::Shard,
    sources::{Order, Sources, Stop},
    status::Status,
};
use crate::{
    capabilities::Capabilities,
    clock::Clock,
    observe::{
        observer::{Observer, Occurrence},
        trace::Tracer,
    },
};

/// What all of a host's shards share.
pub struct Engine<B> {
    pub broker: B,
    pub clock: Clock,
    pub capabilities: Capabilities,
    pub budget: Rc<HostBudget>,
    pub tracer: Tracer,
    pub observers: Vec<Rc<dyn Observer>>,
    /// What answers in place of a plugin in a test, by the plugin's name.
    pub stand_ins: HashMap<String, Rc<dyn StandIn>>,
    /// Is notified when a shard's [`Status`] changes.
    pub status_changed: Notify,
    /// Whether such a change is logged, which only a running host wants.
    pub logs_status: bool,
}

impl<B> Engine<B> {
    pub fn new(broker: B, clock: Clock, capabilities: Capabilities) -> Self {
        Self {
            broker,
            clock,
            capabilities,
            budget: Rc::default(),
            tracer: Tracer::default(),
            observers: Vec::new(),
            stand_ins: HashMap::new(),
            status_changed: Notify::new(),
            logs_status: false,
        }
    }

    fn announce(&self, event: &Event, occurrence: Occurrence<'_>) {
        for observer in &self.observers {
            observer.observe(event, occurrence);
        }
    }
}
