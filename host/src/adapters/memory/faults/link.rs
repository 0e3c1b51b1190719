//! The wire between one host and the server.
//!
//! Requests arrive in the order in which they were sent, as over TCP. One that is on its way arrives even if its sender
//! has stopped waiting, or has been killed.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::Rc,
    time::Duration,
};

use tokio::sync::{Notify, oneshot};

use super::{Fault, HostId, Server};

const TIMEOUT: Duration = Duration::from_millis(80);

type Request = Box<dyn FnOnce(&Server)>;

pub struct Link {
    pub server: Rc<Server>,
    pub host: HostId,
    /// Each with the steady time before which it cannot arrive.
    under_way: RefCell<VecDeque<(Duration, Request)>>,
    was_sent: Notify,
    down_until: Cell<Duration>,
    cuts: Cell<u32>,
    was_cut: Notify,
}

/// The faults by which one kind of request, and its answer, are lost.
#[derive(Clone, Copy)]
pub struct Risks {
    pub request: Fault,
    pub answer: Fault,
}

impl Risks {
    pub const OF_WRITE: Self = Self { request: Fault::LostWrite, answer: Fault::LostWriteAnswer };
    pub const OF_ACK: Self = Self { request: Fault::LostConfirmedAck, answer: Fault::LostConfirmation };
    pub const OF_OTHERS: Self = Self { request: Fault::LostRequest, answer: Fault::LostAnswer };
}

impl Link {
    pub fn new(server: &Rc<Server>, host: HostId) -> Self {
        Self {
            server: server.clone(),
            host,
            under_way: RefCell::default(),
            was_sent: Notify::new(),
            down_until: Cell::default(),
            cuts: Cell::new(0),
            was_cut: Notify::new(),
        }
    }

    /// Takes requests to the server, for as long as it is polled. It is no task of the host's, since it outlives that.
    pub async fn carry(&self) {
        let clock = &self.server.clock;
        loop {
            let first = self.under_way.borrow().front().map(|(arrives_at, _)| *arrives_at);
            match first {
                None => self.was_sent.notified().await,
                Some(arrives_at) if arrives_at > clock.steady() => clock.sleep_until(arrives_at).await,
                Some(_) => {
                    let (_, request) = self.under_way.borrow_mut().pop_front().expect("it has a first");
                    request(&self.server);
                }
            }
        }
    }

    pub fn cut(&self, outage: Duration) {
        self.under_way.take();
        self.down_until.set(self.server.clock.steady() + outage);
        self.cuts.update(|cuts| cuts + 1);
        self.was_cut.notify_waiters();
    }

    /// Holds up what is on its way, as if it were still in the host's buffers. Returns whether anything is.
    pub fn hold_up(&self, time: Duration) -> bool {
        let mut under_way = self.under_way.borrow_mut();
        let Some((arrives_at, _)) = under_way.front_mut() else { return false };
        *arrives_at = self.server.clock.steady() + time;
        true
    }

    /// The function returns once the link is up again, if it has been cut since the last time.
    pub(super) fn reconnects(&self) -> impl AsyncFnMut() {
        let mut cuts_seen = self.cuts.get();
        async move || {
            while self.cuts.get() == cuts_seen {
                self.was_cut.notified().await;
            }
            self.connected().await;
            cuts_seen = self.cuts.get();
        }
    }

    /// Expects no answer. It is lost if `risk` strikes, or the link is down.
    pub(super) fn send(&self, risk: Fault, request: impl FnOnce(&Server) + 'static) {
        let now = self.server.clock.steady();
        if now >= self.down_until.get() && !self.server.injects(risk) {
            self.under_way.borrow_mut().push_back((now + latency(), Box::new(request)));
            self.was_sent.notify_one();
        }
    }

    /// None if no answer comes, which does not show whether the server had the request.
    pub(super) async fn ask<T: 'static>(
        &self,
        risks: Risks,
        request: impl FnOnce(&Server) -> T + 'static,
    ) -> Option<T> {
        self.connected().await;
        let cuts = self.cuts.get();
        let (answer, answered) = oneshot::channel();
        self.send(risks.request, move |server| drop(answer.send(request(server))));
        let answer = answered.await.ok().filter(|_| !self.server.injects(risks.answer));
        self.server.clock.sleep(if answer.is_some() { latency() } else { TIMEOUT }).await;
        answer.filter(|_| self.cuts.get() == cuts)
    }

    async fn connected(&self) {
        while self.server.clock.steady() < self.down_until.get() {
            self.server.clock.sleep_until(self.down_until.get()).await;
        }
    }
}

/// Now and then it is long enough for several calls to pass it.
fn latency() -> Duration {
    let longest_ms = if fastrand::u8(..16) == 0 { 40 } else { 4 };
    Duration::from_millis(fastrand::u64(..=longest_ms))
}
