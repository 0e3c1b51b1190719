//! The engine's sources on NATS: a stream's events, stored records, and a core subscription.

mod consumer;
mod core;
mod events;
mod in_flight;
mod inbox;
mod listener;
mod order;
mod orphans;
mod permissions;
mod puller;
mod records;
mod unparseable;

pub use self::{
    consumer::Reading, core::CoreSources, events::EventSource, listener::Listener, permissions::check_permissions,
    records::RecordSource,
};
pub(super) use self::{in_flight::AckHandle, inbox::PullConnection};
