//! Keeps a shard reading its consumers whatever happens to them: finds them, watches them, and starts again when they
//! are deleted, replaced or drained.

use std::{rc::Rc, time::Duration};

use tokio::{sync::Notify, time::sleep};
use tokio_util::sync::CancellationToken;

use super::Host;
use crate::{
    adapters::nats::{
        Nats, NatsAck,
        admin::{ProvisionError, RouteConsumer},
        source::{EventSource, Reading, RecordSource, check_permissions},
    },
    engine::{Order, Shard, Sources, Stop, ports::Source},
};

const CHECK_IDLE: Duration = Duration::from_secs(5);
const CHECK_BUSY: Duration = Duration::from_secs(1);
const CHECK_MIGRATING: Duration = Duration::from_millis(100);
const CHECK_TROUBLED: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct Consumers {
    pub events: Option<RouteConsumer>,
    pub records: Option<RouteConsumer>,
}

/// Says which consumers a shard should read.
pub trait Finder {
    async fn find(&self, last: &Consumers) -> Result<Consumers, ProvisionError>;
    /// Is told the outcome of each look at the server.
    fn report(&self, error: Option<&ProvisionError>);
}

/// One stretch of reading the same consumers.
pub struct Session {
    pub consumers: Consumers,
    pub stop: Stop,
    /// The sources notify it when a consumer seems to be gone.
    pub trouble: Rc<Notify>,
}

impl Session {
    pub async fn read(&self, shard: &Shard<Nats>) {
        let open = async |order| {
            let sources = self.stop.ending.run_until_cancelled(self.open_sources(shard, order)).await;
            Sources::new(sources.unwrap_or_default())
        };
        shard.read(open, &self.stop).await;
    }

    /// Every stored source of a shard is opened here.
    async fn open_sources(&self, shard: &Shard<Nats>, order: Order) -> Vec<Box<dyn Source<NatsAck>>> {
        let engine = &shard.engine;
        let reading = |consumer| Reading {
            consumer,
            window: shard.admission.window(),
            stop: &self.stop.ending,
            trouble: self.trouble.clone(),
        };
        let mut sources: Vec<Box<dyn Source<NatsAck>>> = Vec::new();
        if let Some(events) = &self.consumers.events {
            sources.push(Box::new(EventSource::open(&engine.broker, reading(events), order).await));
        }
        if let Some(records) = &self.consumers.records {
            sources.push(Box::new(RecordSource::open(&engine.broker, reading(records), &engine.clock).await));
        }
        sources
    }
}

pub async fn keep_reading(host: &Host, shard: &Shard<Nats>, stop: &CancellationToken, finder: impl Finder) {
    let client = &host.nats().client;
    let mut consumers = Consumers::default();
    let mut changes = client.changes();
    let find = async |last: &Consumers| {
        let found = finder.find(last).await?;
        for consumer in found.events.iter().chain(&found.records) {
            check_permissions(client, consumer).await?;
        }
        Ok(found)
    };
    while let Some(found) = stop.run_until_cancelled(find(&consumers)).await {
        finder.report(found.as_ref().err());
        let Ok(found) = found else {
            let pause =
                if matches!(found, Err(ProvisionError::Transient(_))) { CHECK_TROUBLED } else { CHECK_BUSY * 2 };
            stop.run_until_cancelled(async {
                let _ = tokio::time::timeout(pause, changes()).await;
                // If this fails, so will the next look, which says why.
                let _ = client.refresh().await;
            })
            .await;
            continue;
        };
        consumers = found;
        let stop =
            Stop { ending: stop.child_token(), hurry: host.stop.child_token(), finishing_time: host.finishing_time };
        let session = Session { consumers: consumers.clone(), stop, trouble: Rc::default() };
        let watching = async {
            let watch = watch(host, &finder, &session.trouble, &mut consumers, &mut changes);
            if session.stop.ending.run_until_cancelled(watch).await.is_some() {
                session.stop.ending.cancel();
                // The route cannot go on until what is running has finished.
                session.stop.hurry.cancel();
            }
        };
        tokio::join!(biased; session.read(shard), watching);
    }
}

/// Returns when the session can no longer go on as it is. Until then it keeps `consumers` up to date.
async fn watch(
    host: &Host,
    finder: &impl Finder,
    trouble: &Notify,
    consumers: &mut Consumers,
    changes: &mut impl AsyncFnMut(),
) {
    let mut pause = CHECK_BUSY;
    while !consumers.events.as_ref().is_some_and(RouteConsumer::is_drained) {
        let is_migrating = consumers.events.as_ref().is_some_and(|events| events.until.is_some());
        tokio::select! {
            () = trouble.notified() => drop(tokio::join!(sleep(CHECK_MIGRATING), host.nats().client.refresh())),
            () = changes() => {}
            () = sleep(if is_migrating { CHECK_MIGRATING } else { pause }) => {}
        }
        let found = finder.find(consumers).await;
        finder.report(found.as_ref().err());
        match found {
            Ok(now) if is_same(&now.events, &consumers.events) && is_same(&now.records, &consumers.records) => {
                let is_busy =
                    now.events.iter().zip(&consumers.events).any(|(now, before)| now.has_advanced_from(before));
                pause = if is_busy { CHECK_BUSY } else { CHECK_IDLE };
                *consumers = now;
            }
            Ok(now) => return *consumers = now,
            Err(ProvisionError::Transient(_)) => {
                pause = CHECK_TROUBLED;
                trouble.notify_one();
                sleep(CHECK_TROUBLED).await;
            }
            Err(_) => return,
        }
    }
}

fn is_same(now: &Option<RouteConsumer>, before: &Option<RouteConsumer>) -> bool {
    match (now, before) {
        (Some(now), Some(before)) => now.is_same(before),
        (now, before) => now.is_none() && before.is_none(),
    }
}
