//! A core route's queue subscription.

use std::{sync::Arc, time::Duration};

use async_nats::{Message, Subscriber};
use futures_util::StreamExt;
use sandpost_core::{event::Post, subject::Pattern};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    adapters::nats::client::{
        Client,
        connection::{self, Connection, ConnectionError},
        wire,
    },
    clock::Clock,
    observe::hindrances::Hindrance,
};

pub struct Heard {
    /// It keeps the connection's read buffer alive until [`Self::unpin`].
    pub message: Post,
    /// Smaller than a `String`, which keeps a queued event small enough to move without a call to `memcpy`.
    pub reply_to: Option<Box<str>>,
    pub arrived: Arrived,
}

#[derive(Clone, Copy)]
pub struct Arrived {
    pub at_ms: u64,
    /// How many bytes the connection had read by then.
    pub position: u64,
}

impl Heard {
    pub fn unpin(&mut self) {
        wire::unpin(&mut self.message.payload);
    }
}

pub struct Listener {
    connection: Arc<Connection>,
    subscriber: Subscriber,
    refusals: watch::Receiver<String>,
    group: String,
    filter: Filter,
}

struct Filter {
    subject: Pattern,
    inbox_prefix: String,
}

impl Listener {
    /// Returns once the server has confirmed the subscription.
    pub async fn subscribe(client: &Client, subject: &Pattern, group: &str) -> Result<Self, ConnectionError> {
        // A message that cannot be parsed takes with it all that is behind it on its connection.
        let connection = client.open_connection(group).await;
        let refusals = connection.subscription_refusals();
        let subscriber = subscribe(&connection, subject, group).await?;
        let filter = Filter { subject: subject.clone(), inbox_prefix: format!("{}.", client.settings.inbox_prefix) };
        Ok(Self { connection, subscriber, refusals, group: group.to_owned(), filter })
    }

    /// Calls `count` with the number of times that its connection has been dropped, when it is back, and
    /// with whether the host's main connection lasted meanwhile. If so, the route's own events were the cause.
    pub(super) fn watch_drops<F: Fn(u64, bool)>(&self, client: &Client, count: F) -> impl Future<Output = ()> + use<F> {
        let connection = self.connection.clone();
        let main = client.connection.clone();
        let mut changes = connection.changes();
        let mut main_changes = main.changes();
        let mut counted = connection.connects();
        let mut main_connects = main.connects();
        async move {
            loop {
                tokio::select! {
                    _ = changes.changed() => {}
                    _ = main_changes.changed() => {}
                }
                connection.connected().await;
                let drops = connection.connects() - counted;
                counted += drops;
                if drops > 0 {
                    count(drops, main.has_lasted_since(main_connects).await);
                }
                main_connects = main.connects();
            }
        }
    }
}

async fn subscribe(connection: &Connection, subject: &Pattern, group: &str) -> Result<Subscriber, ConnectionError> {
    let mark = connection.checkpoint();
    let refusals = connection.subscription_refusals();
    let subscriber = connection::subscribe(&connection.raw, subject.to_string(), Some(group.to_owned())).await;
    connection.round_trip().await?;
    connection.verify(subject.as_str(), mark)?;
    if refusals.has_changed().unwrap_or(false) {
        return Err(ConnectionError::Unsendable(refusals.borrow().clone()));
    }
    Ok(subscriber)
}

impl Listener {
    /// Passes on every message until `stop`, and then those that had arrived by the time it unsubscribed.
    pub(super) async fn run(self, stop: CancellationToken, clock: Clock, mut hear: impl FnMut(Heard)) {
        let Self { connection, mut subscriber, mut refusals, group, filter } = self;
        let now = || Arrived { at_ms: clock.now_ms(), position: connection.bytes_read() };
        let listen = async {
            loop {
                tokio::select! {
                    biased;
                    Some(first) = subscriber.next() => {
                        // Those that have arrived together share one reading of the clock.
                        let arrived = now();
                        filter.pass_on(first, arrived, &mut hear);
                        for message in connection::arrived(&mut subscriber) {
                            filter.pass_on(message, arrived, &mut hear);
                        }
                    }
                    _ = refusals.changed() => {
                        subscriber = Box::pin(subscribe_again(&connection, &filter.subject, &group)).await;
                        refusals.mark_unchanged();
                    }
                }
            }
        };
        stop.run_until_cancelled(listen).await;
        for message in connection.unsubscribe(&mut subscriber).await {
            filter.pass_on(message, now(), &mut hear);
        }
    }
}

/// The server ends a subscription when the user loses the right to it, and does not bring it back with the right.
async fn subscribe_again(connection: &Connection, subject: &Pattern, group: &str) -> Subscriber {
    let mut hindrance = Hindrance::default();
    loop {
        match subscribe(connection, subject, group).await {
            Ok(subscriber) => return subscriber,
            Err(error) => hindrance.set(Some(group), format_args!("cannot subscribe: {error}")),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

impl Filter {
    fn pass_on(&self, mut message: Message, arrived: Arrived, hear: &mut impl FnMut(Heard)) {
        let reply_to = message.reply.take().map(|reply| reply.into_string().into_boxed_str());
        // A leading wildcard also hears inboxes, and with them other clients' pulled messages under their own subjects.
        let overheard = self.subject.starts_with_wildcard()
            && (self.subject.leaves_alone(&message.subject)
                || message.subject.starts_with(&self.inbox_prefix)
                || reply_to.as_ref().is_some_and(|reply| reply.starts_with("$JS.ACK.")));
        if !overheard {
            hear(Heard { message: wire::to_pinning_post(message), reply_to, arrived });
        }
    }
}
