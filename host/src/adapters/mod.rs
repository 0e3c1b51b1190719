//! The brokers that the engine can run on. Each implements [`crate::engine::ports`].

pub mod memory;
pub mod nats;
