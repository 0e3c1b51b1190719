//! How a shard is doing.

use sandpost_core::text::one_line;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    Starting,
    Serving,
    HoldsLease,
    /// Another host holds the lease on this ordered route.
    StandsBy,
    Waits(String),
    /// Another host has a newer manifest for this route.
    StandsDown(String),
}

impl Status {
    pub(super) fn log(&self, route: &str) {
        match self {
            Self::Starting => {}
            Self::Serving => tracing::info!(%route, "route is serving"),
            Self::HoldsLease => tracing::info!(%route, "route is serving: route holds the lease"),
            Self::StandsBy => tracing::info!(%route, "route stands by: another host has its lease"),
            Self::Waits(why) => tracing::warn!(%route, "route is waiting: {}", one_line(why)),
            Self::StandsDown(why) => tracing::warn!(%route, "route stands down: {}", one_line(why)),
        }
    }
}
