//! Which stream captures which subject. A captured output must be acknowledged, and any other never is.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    rc::Rc,
    time::{Duration, Instant},
};

use async_nats::Subscriber;
use futures_util::{FutureExt, StreamExt, stream::SelectAll};
use sandpost_core::subject::PatternMap;
use tokio::sync::{Mutex, watch};

use super::{
    api::{Api, ApiError, Listing, StreamInfo},
    link::{self, Link},
};

const RELIST_EVERY: Duration = Duration::from_secs(30);
/// The server keeps trying to remove a deleted stream's folder for a second.
const DELETING_TAKES: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Directory {
    streams: RefCell<Vec<Rc<StreamInfo>>>,
    by_subject: RefCell<PatternMap<Rc<StreamInfo>>>,
    pub has_jetstream: Cell<bool>,
    /// Whether the server is a node of a 2.9 cluster.
    pub is_old_cluster: Cell<bool>,
    is_partial: Cell<bool>,
    /// A stream that has been down since the host started, and so might capture any subject.
    pub unseen: RefCell<Option<String>>,
    pub is_unseen_awaited: Cell<bool>,
    /// When the latest listing that succeeded was begun.
    listed: Mutex<Option<Instant>>,
    /// When a stream was last found to be gone.
    latest_deletion: Cell<Option<Instant>>,
    pub changes: watch::Sender<()>,
}

pub async fn subscribe(link: &Link) -> SelectAll<Subscriber> {
    let mut advisories = SelectAll::new();
    for change in ["CREATED", "UPDATED", "DELETED"] {
        advisories.push(link::subscribe(&link.client, format!("$JS.EVENT.ADVISORY.STREAM.{change}.*"), None).await);
    }
    advisories
}

impl Directory {
    pub fn streams(&self) -> Vec<Rc<StreamInfo>> {
        self.streams.borrow().clone()
    }

    pub fn named(&self, name: &str) -> Option<Rc<StreamInfo>> {
        self.streams.borrow().iter().find(|stream| stream.config.name == name).cloned()
    }

    /// The stream that would acknowledge a publish to `subject`.
    pub fn capturing(&self, subject: &str) -> Option<Rc<StreamInfo>> {
        let mut found = None;
        self.by_subject.borrow().visit(subject, &mut |stream| found = Some(stream.clone()));
        found
    }

    /// 2.9 says that a stream is gone before it removes its files, and takes with them those of a new one of that name.
    pub async fn outwait_deletion(&self) {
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
        let (begun, listing) = (Instant::now(), self.list(api).await);
        self.is_old_cluster.set(api.link.is_clustered() && !api.link.client.is_server_compatible(2, 10, 0));
        match &listing {
            Ok(streams) => self.replace(streams, true),
            Err(ApiError::NoJetStream) if !self.has_jetstream.get() => self.replace(&[], false),
            Err(_) => {}
        }
        listing.map(|_| *listed = Some(begun))
    }

    /// A stream is forgotten only when the server says that it is gone. To take its subjects for uncaptured while
    /// it is merely down would be to post to them unacknowledged, and lose them.
    async fn list(&self, api: &Api) -> Result<Vec<StreamInfo>, ApiError> {
        let Listing { items: mut streams, silent } = api.streams().await?;
        let listed: HashSet<_> = streams.iter().map(|stream| stream.config.name.clone()).collect();
        for known in self.streams().iter().filter(|known| !listed.contains(&known.config.name)) {
            let name = &known.config.name;
            let is_gone = async || match api.stream(name).await {
                // A user who may not ask about it can only look again.
                Err(ApiError::Link(link::LinkError::Denied(_))) => {
                    api.streams().await.is_ok_and(|again| !again.has(name))
                }
                answer => matches!(answer, Ok(None)),
            };
            if silent.contains(name) || !is_gone().await {
                streams.push(StreamInfo::clone(known));
            } else {
                self.latest_deletion.set(Some(Instant::now()));
            }
        }
        self.is_partial.set(!silent.is_empty());
        let unseen = silent.into_iter().find(|name| self.named(name).is_none());
        self.is_unseen_awaited.update(|is_awaited| is_awaited && unseen.is_some());
        self.unseen.replace(unseen);
        Ok(streams)
    }

    fn replace(&self, streams: &[StreamInfo], has_jetstream: bool) {
        let streams: Vec<_> = streams.iter().cloned().map(Rc::new).collect();
        let mut by_subject = PatternMap::default();
        for stream in streams.iter().filter(|stream| !stream.config.no_ack) {
            stream.config.subjects.iter().for_each(|subject| *by_subject.slot(subject) = Some(stream.clone()));
        }
        let outline = |streams: &[Rc<StreamInfo>]| -> Vec<_> {
            streams.iter().map(|it| (it.config.name.clone(), it.created.clone(), it.config.subjects.clone())).collect()
        };
        let changed = outline(&streams) != outline(&self.streams.borrow());
        self.by_subject.replace(by_subject);
        self.streams.replace(streams);
        self.has_jetstream.set(has_jetstream);
        if changed {
            self.changes.send_replace(());
        }
    }

    pub async fn keep_current(self: Rc<Self>, api: Api, mut advisories: SelectAll<Subscriber>) {
        let (mut reconnects, mut pause) = (api.link.changes(), RELIST_EVERY);
        loop {
            tokio::select! {
                _ = advisories.next() => {}
                _ = reconnects.changed() => api.link.connected().await,
                () = tokio::time::sleep(pause) => {}
            }
            while let Some(Some(_)) = advisories.next().now_or_never() {}
            pause = match self.refresh(&api).await {
                Ok(()) if self.is_partial.get() => Duration::from_secs(1),
                Ok(()) | Err(ApiError::NoJetStream | ApiError::Link(link::LinkError::Denied(_))) => RELIST_EVERY,
                Err(_) => Duration::from_millis(500),
            };
        }
    }
}
