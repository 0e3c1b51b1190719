//! The host's chores: what earlier manifests left on the server, idle instances, and summaries of the log.

use std::{collections::HashSet, rc::Rc, time::Duration};

use futures_util::future::join_all;
use sandpost_core::manifest::Manifest;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    Host,
    dispatch::{finish_within, work_through},
    stored::{queue_retry, settle},
};
use crate::{
    broker::nats::{Feed, PlaceError, Reading, Shelf},
    observe::repeats,
};

/// Long enough for a removed route's last pull to have ended.
const AFTER_A_RELOAD: Duration = Duration::from_secs(2);
const SWEEP_EVERY: Duration = Duration::from_secs(30);
const LEASE_WAIT: Duration = Duration::from_secs(8);
const RELEASE_IDLE_EVERY: Duration = Duration::from_secs(5);

pub async fn summarise_logs() {
    loop {
        sleep(Duration::from_secs(2)).await;
        repeats::summarise(false);
    }
}

pub async fn release_idle(host: Rc<Host>) {
    loop {
        sleep(RELEASE_IDLE_EVERY).await;
        host.sandbox.release_idle();
    }
}

pub async fn look_after_leftovers(host: Rc<Host>) {
    let (mut snapshots, mut reported, mut is_new) = (host.snapshot.subscribe(), HashSet::new(), true);
    while host.stop.run_until_cancelled(sleep(AFTER_A_RELOAD)).await.is_some() {
        let (snapshot, round) = (host.snapshot(), host.stop.child_token());
        let (manifest, since_ms) = (snapshot.manifest.clone(), snapshot.manifest_since_ms);
        drop(snapshot);
        let sweeping = async {
            match round.run_until_cancelled(sweep(&host, &manifest, is_new, &mut reported)).await {
                Some(Ok(orphans)) => {
                    drop(join_all(orphans.iter().map(|consumer| read_orphans(&host, consumer, since_ms, &round))).await)
                }
                Some(Err(error)) => repeats::warn("cannot look for what earlier manifests left on the server", error),
                None => {}
            }
        };
        let waiting = async {
            let reloaded = snapshots.wait_for(|now| now.manifest_since_ms != since_ms);
            let reloaded = round
                .run_until_cancelled(tokio::time::timeout(SWEEP_EVERY, reloaded))
                .await
                .is_some_and(|waited| waited.is_ok());
            round.cancel();
            reloaded
        };
        is_new = tokio::join!(sweeping, waiting).1;
    }
}

/// Returns the consumers of removed routes that still have retries waiting.
async fn sweep(
    host: &Host,
    manifest: &Manifest,
    is_new: bool,
    reported: &mut HashSet<(String, String)>,
) -> Result<Vec<String>, PlaceError> {
    let nats = host.nats();
    if !nats.has_jetstream() {
        return Ok(Vec::new());
    }
    clear_stray_shelves(host, manifest).await?;
    let mut unused = nats.unused(manifest).await?;
    // Only just after a change. Later, a subject that nobody reads may be a newer host's, which is restarting.
    if is_new {
        let _no_reload = host.reloading.read().await;
        nats.release_unused_subjects(&host.snapshot().manifest, &unused).await?;
    }
    unused.retain(|unused| !unused.in_use);
    for it in
        unused.iter().filter(|it| it.retries_of.is_none() && reported.insert((it.stream.clone(), it.consumer.clone())))
    {
        tracing::warn!(stream = %it.stream, consumer = %it.consumer, owed = it.owed, "unused consumer; `sandpost prune` removes it");
    }
    Ok(unused.into_iter().filter(|unused| unused.owed > 0).filter_map(|unused| unused.retries_of).collect())
}

/// Turns the held events of routes that are no longer ordered into ordinary retries.
async fn clear_stray_shelves(host: &Host, manifest: &Manifest) -> Result<(), PlaceError> {
    let (nats, shelves) = (host.nats(), host.nats().shelves("*").await?.into_iter().collect::<Vec<_>>());
    for shelves in shelves.chunk_by(|a, b| a.0 == b.0) {
        let consumer = &shelves[0].0;
        if manifest.subscriptions.iter().any(|route| route.consumer == *consumer && route.order_by.is_some()) {
            continue;
        }
        // This host may be just letting go of it. If another has it, the route is still ordered there.
        let Ok(lease) = tokio::time::timeout(LEASE_WAIT, nats.wait_for_lease(consumer)).await else { continue };
        let mut lease = lease?;
        nats.place_retries(consumer).await?;
        let clearing = async {
            let shelf = Shelf { nats, consumer };
            for (_, key) in shelves {
                while let Some((job, slot)) = shelf.first(key).await {
                    queue_retry(host, consumer, job.moved_from(slot.sequence)).await;
                    shelf.remove(slot).await;
                }
            }
        };
        tokio::select! {
            biased;
            () = lease.hold() => {}
            () = clearing => lease.release().await,
        }
    }
    Ok(())
}

async fn read_orphans(host: &Host, consumer: &str, since_ms: u64, round: &CancellationToken) {
    let open = async {
        Some(
            Feed::open(
                host.nats(),
                &host.nats().place_retries(consumer).await.ok()?,
                Reading::Records,
                round,
                Rc::default(),
            )
            .await,
        )
    };
    let Some(Some(mut feed)) = round.run_until_cancelled(open).await else { return };
    let work = async |delivery| {
        if let Some((job, receipt)) = host.nats().open_when_due(delivery, &host.pipeline.clock).await {
            settle(host, consumer, host.pipeline.orphaned(&job, consumer, since_ms).await, receipt).await;
        }
    };
    finish_within(round, host.finishing_time, work_through(&mut feed, None, &work)).await;
    feed.close().await;
}
