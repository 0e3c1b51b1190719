//! Where one consumer's pulled messages arrive.

use std::sync::Arc;

use async_nats::Subscriber;
use tokio::sync::{OnceCell, watch};

use crate::adapters::nats::client::{
    Client,
    api::Api,
    connection::{self, Connection},
    info::ConsumerInfo,
    pull::Pull,
};

/// The connection that pull consumers share, opened on first use.
#[derive(Default)]
pub struct PullConnection(OnceCell<Arc<Connection>>);

pub struct Inbox {
    pub connection: Arc<Connection>,
    pub subscriber: Subscriber,
    prefix: String,
    pulls: u64,
    /// The server's refusals of subscriptions on the connection since this one was made.
    refusals: watch::Receiver<String>,
    is_shared: bool,
}

impl PullConnection {
    pub(super) async fn open_inbox(&self, client: &Client) -> Inbox {
        Inbox::open(self.0.get_or_init(|| client.open_connection("pulls")).await.clone(), true).await
    }
}

impl Inbox {
    async fn open(connection: Arc<Connection>, is_shared: bool) -> Self {
        let refusals = connection.subscription_refusals();
        let prefix = connection.raw.new_inbox();
        let subscriber = connection::subscribe(&connection.raw, format!("{prefix}.*"), None).await;
        Self { connection, subscriber, prefix, pulls: 0, refusals, is_shared }
    }

    /// Returns the subject on which the pull's status will come.
    pub async fn request(&mut self, api: &Api, consumer: &ConsumerInfo, pull: &Pull) -> String {
        self.pulls += 1;
        let subject = api.subject(&format!("CONSUMER.MSG.NEXT.{}.{}", consumer.stream_name, consumer.name));
        let reply = format!("{}.{}", self.prefix, self.pulls);
        // A request that is lost ends in silence, which the puller handles.
        let _ = self.connection.raw.publish_with_reply(subject, reply.clone(), pull.to_json().into()).await;
        reply
    }

    /// The server does not always say which subscription it refused, so any refusal may be this one's. Returns it.
    pub async fn reopen_if_refused(&mut self) -> Option<String> {
        let refusal = self.refusals.has_changed().unwrap_or(false).then(|| self.refusals.borrow().clone())?;
        *self = Self::open(self.connection.clone(), self.is_shared).await;
        Some(refusal)
    }

    /// Moves to a connection of its own, so that this consumer's messages can no longer drop other routes' pulls.
    pub async fn isolate(&mut self, client: &Client, consumer: &str) {
        if self.is_shared {
            *self = Self::open(client.open_connection(&format!("pulls {consumer}")).await, false).await;
        }
    }
}
