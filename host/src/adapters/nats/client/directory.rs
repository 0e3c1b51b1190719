//! The host's view of the server's streams, kept current.

use std::{
    cell::{Cell, Ref, RefCell},
    collections::HashSet,
    rc::Rc,
    time::{Duration, Instant},
};

use async_nats::Subscriber;
use futures_util::{FutureExt, StreamExt, stream::SelectAll};
use sandpost_core::manifest::Manifest;
use tokio::sync::{Mutex, watch};

use super::{
    api::{Api, ApiError, Listing},
    connection::{self, Connection},
    destination::{Destinations, LostSubject},
    info::StreamInfo,
};

const RELIST_EVERY: Duration = Duration::from_secs(30);
/// A 2.9 server keeps trying to remove a deleted stream's folder for a second.
const DELETING_TAKES: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Directory {
    /// The name of the deployment's events stream.
    own: String,
    streams: RefCell<Vec<Rc<StreamInfo>>>,
    destinations: RefCell<Destinations>,
    pub has_jetstream: Cell<bool>,
    /// Whether JetStream runs on a cluster older than 2.10.
    pub is_old_cluster: Cell<bool>,
    /// Whether some stream did not answer the latest listing.
    is_partial: Cell<bool>,
    /// When the latest listing that succeeded was begun.
    listed: Mutex<Option<Instant>>,
    /// When a stream on a 2.9 server was last found to be gone.
    latest_deletion: Cell<Option<Instant>>,
    pub changes: watch::Sender<()>,
}

struct Listed {
    streams: Vec<StreamInfo>,
    /// Describes a stream that has been down since the host started, so that its subjects are unknown.
    unseen: Option<String>,
}

/// Subscribes to the advisories that say that a stream has changed.
pub async fn subscribe(connection: &Connection) -> SelectAll<Subscriber> {
    let mut advisories = SelectAll::new();
    for change in ["CREATED", "UPDATED", "DELETED"] {
        advisories
            .push(connection::subscribe(&connection.raw, format!("$JS.EVENT.ADVISORY.STREAM.{change}.*"), None).await);
    }
    advisories
}

impl Directory {
    pub fn new(own: String) -> Self {
        Self { own, ..Self::default() }
    }

    pub fn streams(&self) -> Vec<Rc<StreamInfo>> {
        self.streams.borrow().clone()
    }

    pub fn named(&self, name: &str) -> Option<Rc<StreamInfo>> {
        self.streams.borrow().iter().find(|stream| stream.config.name == name).cloned()
    }

    pub fn destinations(&self) -> Ref<'_, Destinations> {
        self.destinations.borrow()
    }

    pub fn set_manifest(&self, manifest: &Manifest) {
        self.destinations.borrow_mut().set_manifest(manifest, &self.streams.borrow());
    }

    pub fn forget_lost_subjects(&self) -> Vec<LostSubject> {
        let lost = self.destinations.borrow_mut().forget_lost(&self.streams.borrow());
        if !lost.is_empty() {
            self.changes.send_replace(());
        }
        lost
    }

    /// 2.9 reports a stream as deleted before it removes the files, and would remove a new namesake's files too.
    pub async fn wait_out_deletion(&self) {
        if let Some(found) = self.latest_deletion.get() {
            tokio::time::sleep_until((found + DELETING_TAKES).into()).await;
        }
    }

    /// Lists the streams. Callers that ask at about the same time share one listing.
    pub async fn refresh(&self, api: &Api) -> Result<(), ApiError> {
        let asked = Instant::now();
        let mut listed = self.listed.lock().await;
        if listed.is_some_and(|begun| begun >= asked) {
            return Ok(());
        }
        let begun = Instant::now();
        let listing = self.list(api).await?;
        self.is_old_cluster.set(is_old_cluster(api, &listing.streams));
        self.has_jetstream.set(true);
        self.replace(listing);
        *listed = Some(begun);
        Ok(())
    }

    /// A stream is forgotten only when the server says that it is gone, not while it is merely down.
    async fn list(&self, api: &Api) -> Result<Listed, ApiError> {
        let Listing { items: mut streams, missing } = api.streams().await?;
        let mut seen: HashSet<_> = streams.iter().map(|stream| stream.config.name.clone()).collect();
        for known in self.streams() {
            let name = &known.config.name;
            if seen.contains(name) {
                continue;
            }
            if missing.contains_key(name) || !is_gone(api, name).await {
                seen.insert(name.clone());
                streams.push(StreamInfo::clone(&known));
            } else if known.is_before_2_10() {
                self.latest_deletion.set(Some(Instant::now()));
            }
        }
        self.is_partial.set(!missing.is_empty());
        let unseen = missing.into_iter().find(|(name, _)| !seen.contains(name)).map(|(name, why)| match why {
            Some(why) => format!("stream `{name}` is offline ({why})"),
            None => format!("stream `{name}` is down"),
        });
        Ok(Listed { streams, unseen })
    }

    fn replace(&self, Listed { streams, unseen }: Listed) {
        let now: Vec<_> = streams.into_iter().map(Rc::new).collect();
        let before = self.streams.replace(now.clone());
        self.destinations.borrow_mut().set_streams(&before, &now, &self.own, unseen);
        let is_same = |(a, b): (&Rc<StreamInfo>, &Rc<StreamInfo>)| a.created == b.created && a.config == b.config;
        if before.len() != now.len() || !before.iter().zip(&now).all(is_same) {
            self.changes.send_replace(());
        }
    }

    pub async fn keep_current(self: Rc<Self>, api: Api, mut advisories: SelectAll<Subscriber>) {
        let mut reconnects = api.connection.changes();
        let mut pause = RELIST_EVERY;
        loop {
            tokio::select! {
                _ = advisories.next() => {}
                _ = reconnects.changed() => api.connection.connected().await,
                () = tokio::time::sleep(pause) => {}
            }
            while let Some(Some(_)) = advisories.next().now_or_never() {}
            pause = match self.refresh(&api).await {
                Ok(()) if self.is_partial.get() => Duration::from_secs(1),
                Ok(()) | Err(ApiError::NoJetStream | ApiError::Connection(connection::ConnectionError::Denied(_))) => {
                    RELIST_EVERY
                }
                Err(_) => Duration::from_millis(500),
            };
        }
    }
}

async fn is_gone(api: &Api, stream: &str) -> bool {
    match api.stream(stream).await {
        // A user who is denied the stream's info can only list the streams again.
        Err(ApiError::Connection(connection::ConnectionError::Denied(_))) => {
            api.streams().await.is_ok_and(|again| !again.has(stream))
        }
        answer => matches!(answer, Ok(None)),
    }
}

fn is_old_cluster(api: &Api, streams: &[StreamInfo]) -> bool {
    let server = api.connection.raw.server_info();
    // A lone leaf node calls itself a cluster, under its own name.
    let is_node = server.cluster.is_some_and(|cluster| cluster != server.server_name) && !api.may_cross_leaf();
    (is_node && !api.connection.raw.is_server_compatible(2, 10, 0))
        || streams.iter().any(|stream| stream.is_before_2_10() && stream.config.num_replicas > 1)
}
