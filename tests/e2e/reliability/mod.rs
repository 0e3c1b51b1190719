//! Nothing is lost, and outputs are stored once: each mechanism alone. `faults` tries them together.

mod batches;
mod delays;
mod failed_commands;
mod failed_queue;
mod hops;
mod moves;
mod order;
mod recovery;
mod retries;
mod shedding;
mod shutdown;
mod unparseable;
mod upkeep;
