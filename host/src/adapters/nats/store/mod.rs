//! What the host keeps in JetStream: records, parked events, dead letters, leases and plugins' state.

mod buckets;
mod dead_letters;
pub(super) mod lease;
pub mod parked;
mod plugin_connection;
pub(super) mod records;
mod sweep;

pub use self::{
    dead_letters::{DeadLetter, DeadLetters},
    plugin_connection::plugin_buses,
    sweep::PartsSweeper,
};
