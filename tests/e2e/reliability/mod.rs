//! Nothing is lost, and outputs are stored once: each mechanism alone. `faults` tries them together.

mod batches;
mod busy_keys;
mod clock;
mod delays;
mod failed_commands;
mod failed_queue;
mod full_storage;
mod hops;
mod lost_acks;
mod memory_bounds;
mod moves;
mod order;
mod orphaned_parts;
mod recovery;
mod recovery_cost;
mod retries;
mod shedding;
mod shutdown;
mod unparseable;
mod upkeep;
