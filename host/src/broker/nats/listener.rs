//! A core route's queue subscription.

use std::sync::Arc;

use async_nats::{Message, Subscriber};
use futures_util::StreamExt;
use sandpost_core::{event::Post, subject::Pattern};
use tokio_util::sync::CancellationToken;

use super::{
    Nats,
    link::{self, Link, LinkError},
    wire,
};
use crate::clock::Clock;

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
    link: Arc<Link>,
    subscriber: Subscriber,
    filter: Filter,
}

struct Filter {
    subject: Pattern,
    inbox_prefix: String,
}

impl Nats {
    /// Returns once the server has confirmed the subscription.
    pub async fn listen(&self, subject: &Pattern, group: &str) -> Result<Listener, LinkError> {
        // A message that cannot be parsed takes with it all that is behind it on its connection.
        let link = self.open_link(group).await;
        let mark = link.mark();
        let subscriber = link::subscribe(&link.client, subject.to_string(), Some(group.to_owned())).await;
        link.round_trip().await?;
        link.verify(subject.as_str(), mark)?;
        let filter = Filter { subject: subject.clone(), inbox_prefix: format!("{}.", self.settings.inbox_prefix) };
        Ok(Listener { link, subscriber, filter })
    }
}

impl Listener {
    /// Passes on every message until `stop`, and then those that had arrived by the time it unsubscribed.
    pub async fn run(self, stop: CancellationToken, clock: Clock, mut hear: impl FnMut(Heard)) {
        let Self { link, mut subscriber, filter } = self;
        let now = || Arrived { at_ms: clock.now_ms(), position: link.bytes_read() };
        while let Some(Some(first)) = stop.run_until_cancelled(subscriber.next()).await {
            // Those that have arrived together share one reading of the clock.
            let arrived = now();
            filter.pass_on(first, arrived, &mut hear);
            link::arrived(&mut subscriber).for_each(|message| filter.pass_on(message, arrived, &mut hear));
        }
        for message in link.unsubscribe(&mut subscriber).await {
            filter.pass_on(message, now(), &mut hear);
        }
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
