//! A broker in memory that several hosts share, and that injects faults.
//!
//! Each host reaches the one [`Server`] through a [`Connection`] of its own. Every choice is drawn from `fastrand`'s
//! generator for the thread, as the engine's are, so one seed decides a whole run.

mod ack;
mod connection;
mod consumer;
mod injector;
mod journal;
mod lease;
mod link;
mod server;
mod source;

pub use self::{
    connection::Connection,
    injector::{Bug, Fault, Injector},
    journal::{Entry, HostId, Journal, Place},
    lease::LEASE_TERM,
    server::Server,
    source::FaultySource,
};
