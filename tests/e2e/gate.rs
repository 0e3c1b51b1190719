//! Holds a guest in the middle of a call: cued with `ask gate`, it waits for the test's answer.

use async_nats::{Subject, Subscriber};
use futures_util::{FutureExt, StreamExt};
use sandpost_tests::{Bus, in_time};

/// The keys that a plugin needs to wait here.
pub const GRANT: &str = "allow.request = ['gate']\ntimeout = '80s'";

pub struct Gate {
    bus: Bus,
    requests: Subscriber,
}

/// A call that waits at the gate.
pub struct Held(Subject);

impl Gate {
    pub async fn new(bus: &Bus) -> Self {
        let requests = bus.client.subscribe("gate").await.unwrap();
        bus.round_trip().await;
        Self { bus: bus.clone(), requests }
    }

    pub async fn arrival(&mut self) -> Held {
        Held(in_time("a call to reach the gate", self.requests.next()).await.unwrap().reply.unwrap())
    }

    /// Whether no other call has arrived.
    pub async fn is_clear(&mut self) -> bool {
        self.bus.round_trip().await;
        self.requests.next().now_or_never().is_none()
    }

    pub async fn release(&self, Held(inbox): Held) {
        self.bus.client.publish(inbox, "go".into()).await.unwrap();
    }
}
