//! NATS and JetStream. The only code that names async-nats.

mod acks;
mod answers;
mod api;
mod barrier;
mod batch;
mod buckets;
mod capture;
mod depths;
mod destination;
mod directory;
mod errands;
mod failed;
mod feed;
mod flaws;
mod info;
mod input;
mod lease;
mod leaving;
mod ledger;
mod link;
mod listener;
mod login;
mod obstacle;
mod order;
mod outbox;
mod phantoms;
mod placement;
mod provision;
mod pull;
mod puller;
mod read;
mod records;
mod rescue;
mod scan;
mod services;
mod settings;
mod shelf;
mod streams;
mod successor;
mod tally;
mod twins;
mod unused;
mod wire;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::{Arc, Weak},
};

use sandpost_core::{manifest::Manifest, names::Names};
use tokio::sync::{Mutex, OnceCell};
use tokio_util::task::AbortOnDropHandle;

use self::{api::Api, barrier::Barrier, directory::Directory, link::Link};
pub use self::{
    api::ApiError,
    batch::{Batch, Doubt, Target},
    depths::Depths,
    failed::FailedEntry,
    feed::{Delivery, Feed, Reading},
    ledger::Receipt,
    listener::Heard,
    placement::{Intent, Placement},
    settings::{Settings, SettingsError},
    shelf::Shelf,
    streams::PlaceError,
    unused::Unused,
};

/// A deployment's connections and its view of the server. It lives on the thread that serves events.
#[derive(Clone)]
pub struct Nats(Rc<Shared>);

pub struct Shared {
    pub names: Names,
    settings: Arc<Settings>,
    /// Carries posts, acknowledgements and API calls, and receives only their answers. Events arrive on other
    /// connections, because one that the client cannot parse drops the connection that it came on.
    link: Arc<Link>,
    pulls: OnceCell<Arc<Link>>,
    /// Every connection but the first.
    others: RefCell<Vec<Weak<Link>>>,
    api: Api,
    directory: Rc<Directory>,
    barrier: Rc<Barrier>,
    /// The bytes that all feeds hold together.
    held_bytes: Rc<Cell<usize>>,
    /// Keeps this host from racing itself when it changes something on the server.
    changing: Mutex<()>,
    /// Whether a joined JetStream domain has a deployment of the same name.
    has_twin: Cell<bool>,
    _tasks: [AbortOnDropHandle<()>; 3],
}

impl std::ops::Deref for Nats {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Nats {
    /// Waits for the server for as long as it takes.
    pub async fn connect(names: Names, settings: Settings) -> Self {
        let link = Link::connect(&settings, &names.0, true).await;
        Self::over(link, names, settings).await
    }

    /// Tries once, for a command that someone is waiting on.
    pub async fn connect_now(names: Names, settings: Settings) -> Result<Self, SettingsError> {
        Ok(Self::over(Link::try_connect(&settings, &names.0, false).await?, names, settings).await)
    }

    async fn over(link: Arc<Link>, names: Names, settings: Settings) -> Self {
        let settings = Arc::new(settings);
        let api = Api::new(link.clone(), settings.clone(), &names.0);
        let directory = Rc::new(Directory::new(names.events_stream()));
        let barrier = Rc::new(Barrier::default());
        let (advisories, swept) = (directory::subscribe(&link).await, link.clone());
        let _tasks = [
            crate::own_task(directory.clone().keep_current(api.clone(), advisories)),
            crate::own_task(barrier.clone().serve(link.clone())),
            crate::own_task(async move { swept.time_out_streams().await }),
        ];
        Self(Rc::new(Shared {
            names,
            settings,
            link,
            pulls: OnceCell::new(),
            others: RefCell::default(),
            api,
            directory,
            barrier,
            held_bytes: Rc::default(),
            changing: Mutex::default(),
            has_twin: Cell::new(false),
            _tasks,
        }))
    }

    pub fn is_connected(&self) -> bool {
        self.link.is_connected()
            && self.others.borrow().iter().filter_map(Weak::upgrade).all(|link| link.is_connected())
    }

    /// Waits for the connection that carries posts and API calls.
    pub async fn connected(&self) {
        self.link.connected().await;
    }

    /// Returns when the connection or the server's streams have changed.
    pub fn changes(&self) -> impl AsyncFnMut() + use<> {
        let (mut streams, mut connection) = (self.directory.changes.subscribe(), self.link.changes());
        async move || {
            tokio::select! {
                _ = streams.changed() => {}
                _ = connection.changed() => {}
            }
        }
    }

    /// Tells which subjects must never be posted to unconfirmed.
    pub fn set_manifest(&self, manifest: &Manifest) {
        self.directory.set_manifest(manifest);
    }

    /// Stops waiting for the streams that have gone while this host was running.
    pub async fn accept_lost_streams(&self) {
        // One that has only just gone counts too. If the server cannot be asked, those that are known still do.
        if self.link.is_connected() {
            let _ = self.refresh().await;
        }
        for lost in self.directory.forget_lost_subjects() {
            tracing::info!("accepted that stream `{}` no longer captures `{}`", lost.stream, lost.subject);
        }
    }

    /// Whether the server has lately refused one of the host's posts or acknowledgements.
    pub fn is_being_refused(&self) -> bool {
        self.link.was_denied_lately()
    }

    /// Returns once the server has received all that was posted so far, or the connection has been lost.
    pub async fn flush(&self) -> bool {
        self.link.round_trip().await.is_ok()
    }

    async fn open_link(&self, purpose: &str) -> Arc<Link> {
        let link = Link::connect(&self.settings, &format!("{} {purpose}", self.names.0), false).await;
        let mut others = self.others.borrow_mut();
        others.retain(|other| other.strong_count() > 0);
        others.push(Arc::downgrade(&link));
        link
    }
}
