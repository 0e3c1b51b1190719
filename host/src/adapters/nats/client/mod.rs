//! A deployment's connections to the server, and its view of the server's streams.

pub mod acks;
pub mod answers;
pub mod api;
pub mod batch;
pub mod connection;
pub mod destination;
pub mod directory;
pub mod history;
pub mod info;
mod login;
pub mod pull;
pub mod read;
pub mod requests;
pub mod responder;
pub mod scan;
pub mod settings;
pub mod tally;
pub mod wire;

use std::{
    cell::RefCell,
    rc::Rc,
    sync::{Arc, Weak},
};

use sandpost_core::{manifest::Manifest, names::Names};
use tokio_util::task::AbortOnDropHandle;

use self::{api::Api, connection::Connection, directory::Directory};
pub use self::{
    api::ApiError,
    settings::{Settings, SettingsError},
};

pub struct Client {
    pub names: Names,
    pub settings: Arc<Settings>,
    /// The main connection carries publishes, acks and API calls, and receives only their replies. Events arrive on
    /// other connections, because a message that async-nats cannot parse drops the connection that it came on.
    pub connection: Arc<Connection>,
    /// The connections made by [`Self::open_connection`].
    others: RefCell<Vec<Weak<Connection>>>,
    pub api: Api,
    pub directory: Rc<Directory>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

impl Client {
    /// Waits for the server for as long as it takes.
    pub async fn connect(names: Names, settings: Settings) -> Rc<Self> {
        let connection = Connection::connect(&settings, &names.0, true).await;
        Self::new(connection, names, settings).await
    }

    /// Tries once, for a command that someone is waiting on.
    pub async fn connect_now(names: Names, settings: Settings) -> Result<Rc<Self>, SettingsError> {
        let connection = Connection::try_connect(&settings, &names.0, false).await?;
        Ok(Self::new(connection, names, settings).await)
    }

    async fn new(connection: Arc<Connection>, names: Names, settings: Settings) -> Rc<Self> {
        let settings = Arc::new(settings);
        let api = Api::new(connection.clone(), settings.clone(), &names.0);
        let directory = Rc::new(Directory::new(names.events_stream()));
        let advisories = directory::subscribe(&connection).await;
        let swept = connection.clone();
        let _tasks = [
            crate::task::spawn_owned(directory.clone().keep_current(api.clone(), advisories)),
            crate::task::spawn_owned(async move { swept.time_out_streams().await }),
        ];
        Rc::new(Self { names, settings, connection, others: RefCell::default(), api, directory, _tasks })
    }

    /// Opens another connection, which counts towards [`Self::is_connected`] until it is dropped.
    pub async fn open_connection(&self, purpose: &str) -> Arc<Connection> {
        let connection = Connection::connect(&self.settings, &format!("{} {purpose}", self.names.0), false).await;
        let mut others = self.others.borrow_mut();
        others.retain(|other| other.strong_count() > 0);
        others.push(Arc::downgrade(&connection));
        connection
    }

    /// Whether every connection is up.
    pub fn is_connected(&self) -> bool {
        self.connection.is_connected()
            && self.others.borrow().iter().filter_map(Weak::upgrade).all(|other| other.is_connected())
    }

    /// Waits until the main connection is up.
    pub async fn connected(&self) {
        self.connection.connected().await;
    }

    /// Returns a function that waits until the main connection's state or the server's streams have changed.
    pub fn changes(&self) -> impl AsyncFnMut() + use<> {
        let mut streams = self.directory.changes.subscribe();
        let mut connection = self.connection.changes();
        async move || {
            tokio::select! {
                _ = streams.changed() => {}
                _ = connection.changed() => {}
            }
        }
    }

    /// Lists the server's streams again.
    pub async fn refresh(&self) -> Result<(), ApiError> {
        self.directory.refresh(&self.api).await
    }

    pub fn has_jetstream(&self) -> bool {
        self.directory.has_jetstream.get()
    }

    pub fn max_payload(&self) -> usize {
        self.connection.raw.max_payload()
    }

    /// The stream that would store and ack a publish to `subject`.
    pub fn stream_for(&self, subject: &str) -> Option<String> {
        self.directory.destinations().capturing(subject).map(|stream| stream.config.name.clone())
    }

    /// Whether a stream would ack a publish to `subject`.
    pub fn is_captured(&self, subject: &str) -> bool {
        self.directory.destinations().capturing(subject).is_some()
    }

    /// The manifest's durable routes decide which subjects must never be published to without a stream's ack.
    pub fn set_manifest(&self, manifest: &Manifest) {
        self.directory.set_manifest(manifest);
    }

    /// Stops waiting for the streams that have gone while this host was running.
    pub async fn accept_lost_streams(&self) {
        // The listing finds a stream that has only just gone. If it fails, the losses known so far are still accepted.
        if self.connection.is_connected() {
            let _ = self.refresh().await;
        }
        for lost in self.directory.forget_lost_subjects() {
            tracing::info!("accepted that stream `{}` no longer captures `{}`", lost.stream, lost.subject);
        }
    }

    /// Whether the server's permissions have lately denied one of the host's publishes or acks.
    pub fn was_denied_lately(&self) -> bool {
        self.connection.was_denied_lately()
    }

    /// Returns true once the server has received all that was published so far, or false if the connection fails.
    pub async fn flush(&self) -> bool {
        self.connection.round_trip().await.is_ok()
    }
}
