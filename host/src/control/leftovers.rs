//! Looks after what earlier manifests left on the server: unused consumers, their retries, and parked events.

use std::{collections::HashSet, rc::Rc, time::Duration};

use futures_util::future::join_all;
use sandpost_core::manifest::Manifest;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Host,
    session::{Consumers, Session},
    upkeep::{AFTER_A_RELOAD, next_sweep},
};
use crate::{
    adapters::nats::{admin::ProvisionError, store::parked},
    engine::{Assignment, Shard, Stop, commit::unpark, ports::Lease},
    observe::repeats,
};

const LEASE_WAIT: Duration = Duration::from_secs(8);

pub async fn look_after(host: Rc<Host>) {
    let mut reported = HashSet::new();
    let mut is_new_manifest = true;
    while host.stop.run_until_cancelled(sleep(AFTER_A_RELOAD)).await.is_some() {
        let manifest = host.manifest();
        let since_ms = host.config().snapshot.manifest_since_ms;
        let round = host.stop.child_token();
        let sweeping = async {
            match round.run_until_cancelled(sweep(&host, &manifest, is_new_manifest, &mut reported)).await {
                Some(Ok(removed)) => {
                    join_all(removed.into_iter().map(|consumer| fail_retries(&host, consumer, since_ms, &round))).await;
                }
                Some(Err(error)) => repeats::warn("cannot look for what earlier manifests left on the server", error),
                None => {}
            }
        };
        let waiting = async {
            let was_reloaded = round.run_until_cancelled(next_sweep(&host, since_ms)).await;
            round.cancel();
            was_reloaded.unwrap_or(false)
        };
        is_new_manifest = tokio::join!(sweeping, waiting).1;
    }
}

/// Returns the consumers of removed routes that still have retries waiting.
async fn sweep(
    host: &Host,
    manifest: &Manifest,
    is_new_manifest: bool,
    reported: &mut HashSet<(String, String)>,
) -> Result<Vec<String>, ProvisionError> {
    let nats = host.nats();
    if !nats.client.has_jetstream() {
        return Ok(Vec::new());
    }
    unpark_unordered(host, manifest).await?;
    let mut unused = nats.admin.pruner().find_unused(manifest).await?;
    // Only just after a change. Later, a subject that nobody reads may be a newer host's, which is restarting.
    if is_new_manifest {
        let _no_reload = host.reloading.read().await;
        nats.admin.pruner().release_unused_subjects(&host.manifest(), &unused).await?;
    }
    unused.retain(|unused| !unused.in_use);
    for it in &unused {
        if it.retries_of.is_none() && reported.insert((it.stream.clone(), it.consumer.clone())) {
            tracing::warn!(stream = %it.stream, consumer = %it.consumer, owed = it.owed, "unused consumer; `sandpost prune` removes it");
        }
    }
    Ok(unused.into_iter().filter(|unused| unused.owed > 0).filter_map(|unused| unused.retries_of).collect())
}

/// Turns the parked events of routes that are no longer ordered into ordinary retries.
async fn unpark_unordered(host: &Host, manifest: &Manifest) -> Result<(), ProvisionError> {
    let nats = host.nats();
    let all = Vec::from_iter(parked::keys(&nats.client, "*").await?);
    for keys in all.chunk_by(|a, b| a.0 == b.0) {
        let consumer = &keys[0].0;
        if manifest.subscriptions.iter().any(|route| route.consumer == *consumer && route.order_by.is_some()) {
            continue;
        }
        // This host may be just letting go of the lease. If another has it, the route is still ordered there.
        let Ok(lease) = timeout(LEASE_WAIT, nats.admin.leases().acquire(consumer)).await else { continue };
        let mut lease = lease?;
        nats.admin.consumers().ensure_retries(consumer).await?;
        let unpark_all = async {
            for (_, key) in keys {
                if let Err(why) = unpark(&host.engine, consumer, key).await {
                    repeats::warn(&format!("`{consumer}` is no longer ordered"), why);
                }
            }
        };
        tokio::select! {
            biased;
            () = lease.hold() => {}
            () = unpark_all => lease.release().await,
        }
    }
    Ok(())
}

/// Reads the retries of a route that has been gone since `since_ms`, until `round` is cancelled.
async fn fail_retries(host: &Host, consumer: String, since_ms: u64, round: &CancellationToken) {
    let consumers = host.nats().admin.consumers();
    let Some(Ok(retries)) = round.run_until_cancelled(consumers.ensure_retries(&consumer)).await else { return };
    let session = Session {
        consumers: Consumers { events: None, records: Some(retries) },
        stop: Stop { ending: round.clone(), hurry: round.clone(), finishing_time: host.finishing_time },
        trouble: Rc::default(),
    };
    session.read(&Shard::new(&host.engine, Assignment::RemovedRoute { consumer, since_ms })).await;
}
