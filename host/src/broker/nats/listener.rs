//! A core route's queue subscription.

use std::{pin::pin, sync::Arc};

use async_nats::{Message, Subscriber};
use futures_util::{FutureExt, StreamExt};
use sandpost_core::{event::Post, subject::Pattern};
use tokio_util::sync::CancellationToken;

use super::{
    Nats,
    link::{self, Link, LinkError},
    wire,
};

pub struct Heard {
    pub message: Post,
    pub reply_to: Option<String>,
}

pub struct Listener {
    link: Arc<Link>,
    subscriber: Subscriber,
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
        Ok(Listener {
            link,
            subscriber,
            subject: subject.clone(),
            inbox_prefix: format!("{}.", self.settings.inbox_prefix),
        })
    }
}

impl Listener {
    /// Passes on every message until `stop`, and then those that had arrived by the time it unsubscribed.
    pub async fn run(mut self, stop: CancellationToken, mut hear: impl FnMut(Heard)) {
        let mut stopped = pin!(stop.cancelled());
        loop {
            tokio::select! {
                biased;
                Some(message) = self.subscriber.next() => self.pass_on(message, &mut hear),
                () = &mut stopped => break,
            }
        }
        // Either fails only if the connection is lost, and then nothing more can arrive.
        let _ = self.subscriber.drain().await;
        let _ = self.link.round_trip().await;
        while let Some(Some(message)) = self.subscriber.next().now_or_never() {
            self.pass_on(message, &mut hear);
        }
    }

    fn pass_on(&self, mut message: Message, hear: &mut impl FnMut(Heard)) {
        let reply_to = message.reply.take().map(async_nats::Subject::into_string);
        // A leading wildcard also hears inboxes, and with them other clients' pulled messages under their own subjects.
        let overheard = self.subject.starts_with_wildcard()
            && (self.subject.leaves_alone(&message.subject)
                || message.subject.starts_with(&self.inbox_prefix)
                || reply_to.as_ref().is_some_and(|reply| reply.starts_with("$JS.ACK.")));
        if !overheard {
            hear(Heard { message: wire::to_post(message), reply_to });
        }
    }
}
