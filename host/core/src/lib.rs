//! Sandpost's logic without I/O: what the host decides, apart from how it talks to the world.

pub mod baggage;
pub mod event;
pub mod explain;
pub mod expression;
pub mod facts;
pub mod grants;
pub mod header;
pub mod ids;
pub mod job;
pub mod lanes;
pub mod line;
pub mod manifest;
pub mod matching;
pub mod names;
pub mod outcome;
pub mod output;
pub mod record;
pub mod retry;
pub mod route;
pub mod secrets;
pub mod steps;
pub mod subject;
pub mod text;
pub mod transform;
