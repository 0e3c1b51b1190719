//! The consumer that a route is leaving, because its subject, its stream or its delivery has changed.

use std::rc::Rc;

use sandpost_core::{manifest::Manifest, route::Subscription, subject::Pattern};

use super::{
    Nats, PlaceError, Placement,
    info::{ConsumerInfo, StreamInfo},
    read::{Size, Which},
};

fn captures(stream: &StreamInfo, subject: &Pattern) -> bool {
    stream.config.subjects.iter().any(|theirs| theirs.overlaps(subject) && !subject.leaves_alone(theirs.as_str()))
}

impl Nats {
    /// The streams that will answer a core route's requests before it does.
    pub fn streams_capturing(&self, subject: &Pattern) -> Vec<String> {
        let answering =
            self.directory.streams().into_iter().filter(|stream| !stream.config.no_ack && captures(stream, subject));
        answering.map(|stream| stream.config.name.clone()).collect()
    }

    /// For a core route: the consumer, if any, that is left from its time as a durable route.
    pub async fn durable_past(
        &self,
        subscription: &Subscription,
        last: Option<&Placement>,
    ) -> Result<Option<Placement>, PlaceError> {
        let mut streams = self.directory.streams();
        streams.retain(|stream| {
            stream.config.name == self.names.events_stream() || captures(stream, &subscription.route.subject)
        });
        self.predecessor(subscription, streams, last).await
    }

    /// Stops the host's own stream from answering a core route's requests.
    pub async fn uncapture(&self, subject: &Pattern, manifest: &Manifest) -> Result<(), PlaceError> {
        if self.directory.named(&self.names.events_stream()).is_some_and(|own| captures(&own, subject)) {
            self.release_subjects(manifest, |consumer| {
                !consumer.filter().overlaps(subject) || self.is_catch_all(consumer)
            })
            .await?;
        }
        Ok(())
    }

    /// Deletes a consumer that has been drained. The next placing makes the new one.
    pub async fn finish_move(&self, old: &Placement, manifest: &Manifest) -> Result<(), PlaceError> {
        self.require_provisioning(format_args!("its old consumer is drained and must be replaced"))?;
        self.delete_unless_replaced(&old.consumer).await?;
        self.release_subjects(manifest, |_| true).await
    }

    /// Another host may have got there first, and the consumer of that name is then the new one.
    pub(super) async fn delete_unless_replaced(&self, old: &ConsumerInfo) -> Result<(), PlaceError> {
        let lease = self.wait_for_lease(&format!("move.{}", old.name)).await?;
        if self.api.consumer(&old.stream_name, &old.name).await?.is_some_and(|now| now.config == old.config) {
            self.api.delete_consumer(&old.stream_name, &old.name).await?;
        }
        lease.release().await;
        Ok(())
    }

    /// Finds the route's consumer on one of `streams`. It is owed what the stream held when it was first found.
    pub(super) async fn predecessor(
        &self,
        subscription: &Subscription,
        streams: Vec<Rc<StreamInfo>>,
        last: Option<&Placement>,
    ) -> Result<Option<Placement>, PlaceError> {
        for stream in streams.iter().filter(|stream| stream.config.name != self.names.work_stream()) {
            let Some(old) = self.own_consumer(stream, &subscription.consumer).await? else { continue };
            let known = last
                .filter(|last| last.stream() == stream.config.name && !last.is_drained())
                .and_then(|last| last.until);
            let until = match known {
                Some(until) => until,
                None => self.last_sequence(stream).await?,
            };
            return self.leaving(stream, old, until).await.map(Some);
        }
        Ok(None)
    }

    /// A consumer that is to be read up to `until`.
    pub(super) async fn leaving(
        &self,
        stream: &StreamInfo,
        old: ConsumerInfo,
        until: u64,
    ) -> Result<Placement, PlaceError> {
        // The floor stops at the last event acknowledged, which may be well short of `until` on a shared stream.
        let filter = old.filter();
        let next = async || {
            self.api.message(&old.stream_name, Which::Next(filter.as_str(), old.first_owed()), Size::Any).await
        };
        let drained = old.owed() == 0 || next().await?.is_none_or(|next| next.sequence > until);
        Ok(Placement { until: Some(until), drained, ..Placement::new(stream, old) })
    }
}
