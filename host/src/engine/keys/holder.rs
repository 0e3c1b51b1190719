//! Reads an ordered route only while this host holds its lease.

use std::time::Duration;

use super::Driver;
use crate::{
    engine::{
        Order, Shard, Sources, Status, Stop,
        ports::{Broker, Lease},
    },
    observe::repeats,
};

const ASK_FOR_LEASE_EVERY: Duration = Duration::from_millis(250);

pub async fn read_under_lease<B: Broker>(
    shard: &Shard<B>,
    consumer: &str,
    open: impl AsyncFn(Order) -> Sources<B::Ack>,
    stop: &Stop,
) {
    let engine = &shard.engine;
    while let Some(asked) = stop.ending.run_until_cancelled(engine.broker.try_lease(consumer)).await {
        match asked {
            Ok(Some(mut lease)) => {
                let read = async {
                    while !stop.ending.is_cancelled() {
                        read_without_break(shard, consumer, &open, stop).await;
                    }
                };
                // The lease is looked at first, and losing it drops all that is running before any of it can publish.
                tokio::select! {
                    biased;
                    () = lease.hold() => {}
                    () = read => return lease.release().await,
                }
                if let Some(route) = shard.route() {
                    tracing::warn!(route = %route.subscription().route.path, "lost the lease");
                    route.stats().keys_waiting.set(0);
                }
            }
            Ok(None) => shard.set_status(Status::StandsBy),
            Err(why) => shard.set_status(Status::Waits(format!("cannot ask for its lease: {why}"))),
        }
        stop.ending.run_until_cancelled(engine.clock.sleep(ASK_FOR_LEASE_EVERY)).await;
    }
}

/// Returns when told to stop, or when the broker and this host no longer agree on what is acknowledged.
async fn read_without_break<B: Broker>(
    shard: &Shard<B>,
    consumer: &str,
    open: impl AsyncFn(Order) -> Sources<B::Ack>,
    stop: &Stop,
) {
    let engine = &shard.engine;
    let driver = Driver::new(shard, consumer);
    let mut restarts = engine.broker.restarts();
    // Parked events come before any that the stream still has.
    let Some(()) = stop.ending.run_until_cancelled(driver.find_parked_keys()).await else { return };
    let mut sources = open(Order::OfStream).await;
    shard.set_status(Status::HoldsLease);
    let find_again = async {
        loop {
            restarts().await;
            driver.find_parked_keys().await;
        }
    };
    tokio::select! {
        biased;
        () = driver.keys.broken.notified() => {
            repeats::warn(&format!("consumer `{consumer}` does not confirm an ack"), "its unacknowledged events run again");
        }
        () = find_again => {}
        () = stop.finish(&engine.clock, driver.serve(&mut sources, stop)) => {}
    }
    // This naks the events that wait in lanes, which closing then sends.
    drop(driver);
    sources.close().await;
}
