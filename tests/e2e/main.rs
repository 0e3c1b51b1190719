//! The end-to-end suite. It drives the binary and never imports the host's library.

mod harness;
mod brokers;
mod cast;
mod diagnostics;
mod durable;
mod explain;
mod gate;
mod handmade;
mod interceptors;
mod limits;
mod messages;
mod modules;
mod pipe;
mod post;
mod references;
mod reload;
mod requests;
mod routing;
mod routing_manual;
mod startup;
mod steps;
mod subjects;
mod trials;
mod watching;
