//! The chores that a host does by the clock.

use std::{rc::Rc, sync::Arc, time::Duration};

use sandpost_core::names::Queue;
use tokio::time::{sleep, timeout};

use super::Host;
use crate::{adapters::nats::store::PartsSweeper, observe::repeats, sandbox::Sandbox};

/// Long enough for a removed route's last pull to have ended.
pub const AFTER_A_RELOAD: Duration = Duration::from_secs(2);
const SWEEP_EVERY: Duration = Duration::from_secs(30);
const RELEASE_IDLE_EVERY: Duration = Duration::from_secs(5);

pub async fn summarise_logs() {
    loop {
        sleep(Duration::from_secs(2)).await;
        repeats::summarise(false);
    }
}

pub async fn release_idle(sandbox: Arc<Sandbox>) {
    loop {
        sleep(RELEASE_IDLE_EVERY).await;
        sandbox.release_idle();
    }
}

pub async fn watch_for_twin(host: Rc<Host>) {
    host.nats().admin.twins().watch().await;
}

pub async fn sweep_parts(host: Rc<Host>) {
    let client = &host.nats().client;
    let mut sweepers =
        [Queue::Delay, Queue::Failed { route: "" }].map(|queue| PartsSweeper::new(client.names.queue_store(queue)));
    loop {
        sleep(AFTER_A_RELOAD).await;
        let since_ms = host.config().snapshot.manifest_since_ms;
        // If the streams cannot be listed, the routes say so.
        if client.has_jetstream() && client.refresh().await.is_ok() {
            for sweeper in &mut sweepers {
                if let Err(error) = sweeper.sweep(client).await {
                    repeats::warn("cannot look for the parts of records that were never stored", error);
                }
            }
        }
        next_sweep(&host, since_ms).await;
    }
}

/// Waits until the server should be looked over again. Returns whether that is because the host has had another
/// manifest since `since_ms`.
pub async fn next_sweep(host: &Host, since_ms: u64) -> bool {
    let mut configs = host.config.subscribe();
    timeout(SWEEP_EVERY, configs.wait_for(|now| now.snapshot.manifest_since_ms != since_ms)).await.is_ok()
}
