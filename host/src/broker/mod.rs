//! The seam between the pipeline and whatever carries its messages.
//!
//! The pipeline posts and stores through [`Broker`]. Each broker's own driver receives events, hands them to the
//! pipeline, and settles them as the pipeline says.

pub mod memory;
pub mod nats;

use sandpost_core::{event::Post, names::Queue, output::Checked, record::Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assurance {
    /// One try: the event came by core NATS and cannot come again.
    Once,
    /// Return only once the server has accepted it, however long that takes.
    Confirmed,
    /// One try, confirmed. The caller will come back if it fails.
    OrLater,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Waiting would not help.
    Final(String),
    /// It may work later, but waiting here would hold up others. It could even deadlock, if the host's own stream is
    /// full and the waiting event is part of what fills it.
    NotNow,
}

pub trait Broker {
    fn max_payload(&self) -> usize;

    /// Checks for what would refuse one of a call's outputs, before any of them is posted.
    fn admit(&self, outputs: &Checked) -> Result<(), String>;

    /// `consumer` names the route that is held up if this has to wait.
    async fn post(&self, posts: Vec<Post>, assurance: Assurance, consumer: Option<&str>) -> Result<(), Refusal>;

    /// With [`Assurance::Confirmed`] it never gives up.
    async fn store(&self, record: &Record, queue: Queue<'_>, assurance: Assurance) -> Result<(), Refusal>;
}
