//! NATS and JetStream, behind the engine's ports. The only code that names async-nats.
//!
//! [`client`] holds the connections, which [`source`], [`sink`], [`store`] and [`admin`] all use.

mod ack;
pub mod admin;
pub mod client;
mod sink;
pub mod source;
pub mod store;

use std::rc::Rc;

use sandpost_core::{
    event::Post,
    lanes::Key,
    names::{Names, Queue},
    output::Checked,
    record::{Encoded, Label, Record},
};

pub use self::ack::NatsAck;
use self::{
    admin::Admin,
    client::{Client, Settings, SettingsError},
    sink::{Publisher, Purpose},
    source::PullConnection,
    store::{DeadLetters, lease::Lease, parked, records},
};
use crate::engine::ports::{Guarantee, Leases, Parked, Sink, Store, Unaccepted};

/// The parts of the adapter, for one deployment. They live on the thread that serves events.
pub struct Nats {
    pub client: Rc<Client>,
    pub admin: Rc<Admin>,
    publisher: Publisher,
    pulls: PullConnection,
}

impl Nats {
    /// Waits for the server for as long as it takes.
    pub async fn connect(names: Names, settings: Settings) -> Self {
        Self::new(Client::connect(names, settings).await)
    }

    /// Tries once, for a command that someone is waiting on.
    pub async fn connect_now(names: Names, settings: Settings) -> Result<Self, SettingsError> {
        Client::connect_now(names, settings).await.map(Self::new)
    }

    fn new(client: Rc<Client>) -> Self {
        let admin = Rc::new(Admin::new(client.clone()));
        let publisher = Publisher::new(client.clone(), admin.clone());
        Self { client, admin, publisher, pulls: PullConnection::default() }
    }

    pub fn dead_letters(&self) -> DeadLetters<'_> {
        DeadLetters::new(&self.client)
    }
}

impl Sink for Nats {
    fn max_payload(&self) -> usize {
        self.client.max_payload()
    }

    fn check(&self, outputs: &Checked) -> Result<(), String> {
        sink::check(&self.client, outputs)
    }

    fn publish(&self, posts: Vec<Post>, guarantee: Guarantee) -> impl Future<Output = Result<(), Box<Unaccepted>>> {
        self.publisher.publish(posts, Purpose::output(guarantee))
    }
}

impl Store for Nats {
    type Ack = NatsAck;

    fn encode(&self, record: &Record, queue: Queue<'_>) -> Encoded {
        records::encode(&self.client, record, queue)
    }

    async fn write(&self, posts: Vec<Post>, queue: Queue<'_>, guarantee: Guarantee) -> Result<(), Box<Unaccepted>> {
        self.publisher.publish(posts, Purpose::record(guarantee)).await.map_err(|mut unaccepted| {
            // The directory cannot name a stream that has been deleted.
            unaccepted.stream = Some(self.client.names.queue_store(queue).0.into());
            unaccepted
        })
    }

    async fn discard_parts(&self, record: &Encoded, queue: Queue<'_>) {
        if let Ok(Label { parts: Some(parts), .. }) = Label::read(&record.head.headers) {
            records::discard_parts(&self.client.api, &self.client.names.queue_store(queue).0, &parts).await;
        }
    }

    async fn parked_keys(&self, consumer: &str) -> Result<Vec<Key>, String> {
        let keys = parked::keys(&self.client, consumer).await.map_err(parked::unreachable)?;
        Ok(keys.into_iter().map(|(_, key)| key).collect())
    }

    async fn first_parked(&self, consumer: &str, key: &str) -> Result<Option<Parked<NatsAck>>, String> {
        let found = parked::first(&self.client, consumer, key).await.map_err(parked::unreachable)?;
        Ok(found.map(|(job, record)| Parked { job, sequence: record.sequence, ack: NatsAck::Parked(Box::new(record)) }))
    }

    fn restarts(&self) -> impl AsyncFnMut() {
        let mut changes = self.client.changes();
        async move || {
            changes().await;
            self.client.connected().await;
        }
    }
}

impl Leases for Nats {
    type Lease = Lease;

    async fn try_lease(&self, name: &str) -> Result<Option<Lease>, String> {
        let asked = self.admin.leases().try_acquire(name).await;
        if asked.is_err() {
            // The leases' stream may be gone, and the next try makes it again once the directory knows.
            let _ = self.client.refresh().await;
        }
        asked.map_err(|error| error.to_string())
    }
}
