//! The harness that the end-to-end tests and the benchmark drive the `sandpost` binary with.
//!
//! ```text
//! let rig = Rig::new(Project::new(MANIFEST).with("echo", guest("script"))).await;
//! let _host = rig.run().await;
//! rig.bus.publish(Message::new("in.a", "hello")).await;
//! assert_eq!(rig.outputs(1).await[0].text(), "hello");
//! ```
//!
//! Everything panics on failure, waits on a condition for at most [`PATIENCE`], listens on
//! loopback only, and is stopped or deleted when dropped.

mod bus;
mod cluster;
mod command;
mod host;
mod leaf;
mod message;
mod mock;
mod panics;
mod paths;
mod port;
mod project;
mod proxy;
mod raw;
mod rig;
mod server;
mod wait;

pub use bus::{Bus, Subscription};
pub use cluster::Cluster;
pub use command::{Output, Sandpost};
pub use host::Host;
pub use leaf::LeafPort;
pub use message::Message;
pub use mock::{Call, Mock};
pub use paths::{
    conformance_guest, example, guest, guests_target, repository, sandpost_binary, server_binary, tool_path,
};
pub use port::Port;
pub use project::{Project, module_hash};
pub use proxy::Proxy;
pub use raw::RawClient;
pub use rig::Rig;
pub use rustix::process::Signal;
pub use server::Server;
pub use wait::{PATIENCE, eventually, in_time, until};
