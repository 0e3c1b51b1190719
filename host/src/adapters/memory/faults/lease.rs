//! Leases that the server expires unless they are renewed.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};

use super::{
    Bug, Connection, Entry, HostId, Server,
    connection::NO_ANSWER,
    link::{Link, Risks},
};
use crate::engine::ports::{Lease, Leases};

/// How long the server keeps a lease.
pub const LEASE_TERM: Duration = Duration::from_millis(700);
/// How long its holder acts on it, counted from before it was asked for.
const TRUSTED: Duration = Duration::from_millis(500);
const RENEW_EVERY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct LeaseTable {
    by_name: RefCell<BTreeMap<Rc<str>, Grant>>,
    grants: Cell<u64>,
}

struct Grant {
    host: HostId,
    /// Tells it from earlier grants to the same host.
    serial: u64,
    expires_at: Duration,
}

pub struct FaultyLease {
    link: Rc<Link>,
    name: Rc<str>,
    serial: u64,
    trusted_until: Duration,
}

impl LeaseTable {
    pub fn is_held_by(&self, host: HostId, now: Duration) -> bool {
        self.by_name.borrow().values().any(|grant| grant.host == host && now < grant.expires_at)
    }

    /// Returns the grant's serial, unless the lease is held.
    fn grant(&self, name: Rc<str>, host: HostId, now: Duration) -> Option<u64> {
        let mut by_name = self.by_name.borrow_mut();
        if by_name.get(&name).is_some_and(|grant| now < grant.expires_at) {
            return None;
        }
        self.grants.update(|grants| grants + 1);
        by_name.insert(name, Grant { host, serial: self.grants.get(), expires_at: now + LEASE_TERM });
        Some(self.grants.get())
    }

    /// Has a grant expire `term` from now. Returns false if it has expired already.
    fn renew(&self, name: &str, serial: u64, now: Duration, term: Duration) -> bool {
        let mut by_name = self.by_name.borrow_mut();
        let current = by_name.get_mut(name).filter(|grant| grant.serial == serial && now < grant.expires_at);
        current.map(|grant| grant.expires_at = now + term).is_some()
    }
}

impl Leases for Connection {
    type Lease = FaultyLease;

    async fn try_lease(&self, name: &str) -> Result<Option<FaultyLease>, String> {
        let link = &self.link;
        let host = link.host;
        let name = Rc::<str>::from(name);
        let wanted = name.clone();
        let trusted_until = link.server.clock.steady() + TRUSTED;
        let grant = move |server: &Server| {
            let serial = server.leases.grant(wanted, host, server.clock.steady())?;
            server.journal.note(Entry::Leased { host });
            Some(serial)
        };
        let serial = link.ask(Risks::OF_OTHERS, grant).await.ok_or(NO_ANSWER)?;
        Ok(serial.map(|serial| FaultyLease { link: link.clone(), name, serial, trusted_until }))
    }
}

impl FaultyLease {
    /// None if no answer came.
    async fn renew(&self, term: Duration) -> Option<bool> {
        let name = self.name.clone();
        let serial = self.serial;
        let renew = move |server: &Server| server.leases.renew(&name, serial, server.clock.steady(), term);
        self.link.ask(Risks::OF_OTHERS, renew).await
    }
}

impl Lease for FaultyLease {
    async fn hold(&mut self) {
        let clock = &self.link.server.clock;
        let minds_the_time = !self.link.server.has_bug(Bug::TrustsLapsedLease);
        while clock.steady() < self.trusted_until || !minds_the_time {
            let renewal = async {
                clock.sleep(RENEW_EVERY).await;
                (clock.steady(), self.renew(LEASE_TERM).await)
            };
            let (asked_at, answer) = tokio::select! {
                biased;
                () = clock.sleep_until(self.trusted_until), if minds_the_time => return,
                renewal = renewal => renewal,
            };
            match answer {
                Some(true) => self.trusted_until = asked_at + TRUSTED,
                Some(false) => return,
                None => {}
            }
        }
    }

    /// If this is lost, the lease runs out.
    async fn release(self) {
        self.renew(Duration::ZERO).await;
    }
}
