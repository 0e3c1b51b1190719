//! What can go wrong, and the dice that decide when it does.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    LostAck,
    /// An ack whose sender waits for a confirmation.
    LostConfirmedAck,
    /// The server has the ack, but its sender does not hear so.
    LostConfirmation,
    /// The server will never confirm this delivery's ack.
    ForgottenDelivery,
    LostWrite,
    /// The write is stored, but its sender does not hear so.
    LostWriteAnswer,
    /// A pull, a lookup, a nak or a request for a lease.
    LostRequest,
    LostAnswer,
    /// The host's own stream has no room for an output.
    FullOutputStream,
    FullStore,
    /// A connection loses all that is under way, and is down for a while.
    Cut,
    /// The server delivers messages again before their ack wait is over.
    EarlyRedelivery,
    Kill,
    GracefulStop,
    /// A lease's holder stands still until the lease has run out, and then goes on.
    StalledHolder,
    /// What a stalled host had sent reaches the server only when the host goes on.
    LateRequests,
    ClockSetForward,
    ClockSetBack,
}

impl Fault {
    /// Those that strike one request.
    pub const OF_REQUESTS: [Self; 9] = [
        Self::LostAck,
        Self::LostConfirmedAck,
        Self::LostConfirmation,
        Self::ForgottenDelivery,
        Self::LostWrite,
        Self::LostWriteAnswer,
        Self::LostRequest,
        Self::LostAnswer,
        Self::FullOutputStream,
    ];
    pub const OTHERS: [Self; 9] = [
        Self::FullStore,
        Self::Cut,
        Self::EarlyRedelivery,
        Self::Kill,
        Self::GracefulStop,
        Self::StalledHolder,
        Self::LateRequests,
        Self::ClockSetForward,
        Self::ClockSetBack,
    ];
}

/// A way for the adapter to break the ports' contracts, which no engine could survive. It shows that a check can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    ConfirmsLostAck,
    ConfirmsLostWrite,
    IgnoresMessageIds,
    TrustsLapsedLease,
    DeliversRecordsEarly,
    WaitsByWallClock,
}

#[derive(Clone, Debug, Default)]
pub struct Injector {
    /// Those of [`Fault::OF_REQUESTS`] that can strike.
    pub enabled: Vec<Fault>,
    pub percent: u8,
    /// The steady time from which none does, so that the hosts can finish.
    pub until: Duration,
    pub bug: Option<Bug>,
}

impl Injector {
    pub(super) fn strikes(&self, fault: Fault, now: Duration) -> bool {
        now < self.until && self.enabled.contains(&fault) && fastrand::u8(..100) < self.percent
    }
}
