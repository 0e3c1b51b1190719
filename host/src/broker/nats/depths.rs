//! Counts what is waiting on the server.

use std::collections::{BTreeSet, HashMap};

use sandpost_core::{manifest::Manifest, route::Delivery};

use super::{
    ApiError, Nats,
    placement::{DELAYS, RETRIES},
};

/// How much is waiting on the server. Routes are named by their consumers.
#[derive(Default)]
pub struct Depths {
    pub backlog: HashMap<String, u64>,
    pub retries: HashMap<String, u64>,
    pub delayed: Option<u64>,
    pub work: Option<u64>,
    pub failed: Option<u64>,
}

impl Nats {
    pub async fn depths(&self, manifest: &Manifest) -> Result<Depths, ApiError> {
        let mut depths = Depths::default();
        if !self.has_jetstream() {
            return Ok(depths);
        }
        let durable = manifest.subscriptions.iter().filter(|route| route.delivery == Delivery::Durable);
        let read: BTreeSet<_> = durable
            .filter_map(|route| Some((self.find_stream(route).ok()??.config.name.clone(), &route.consumer)))
            .collect();
        for stream in read.iter().map(|(stream, _)| stream).collect::<BTreeSet<_>>() {
            let ours =
                self.api.consumers(stream).await?.into_iter().filter(|it| read.contains(&(stream.clone(), &it.name)));
            depths.backlog.extend(ours.map(|consumer| (consumer.name.clone(), consumer.owed())));
        }
        for consumer in self.api.consumers(&self.names.work_stream()).await? {
            match consumer.name.strip_prefix(RETRIES) {
                Some(route) => drop(depths.retries.insert(route.to_owned(), consumer.owed())),
                None if consumer.name == DELAYS => depths.delayed = Some(consumer.owed()),
                None => {}
            }
        }
        // A user who may not ask about the streams still gets the rest.
        let messages = async |stream: String| Some(self.api.stream(&stream).await.ok()??.state.messages);
        depths.work = messages(self.names.work_stream()).await;
        let parts = self.api.subjects(&self.names.failed_stream(), &self.names.subject("failed-parts.>")).await;
        depths.failed = messages(self.names.failed_stream())
            .await
            .zip(parts.ok())
            .map(|(all, parts)| all.saturating_sub(parts.len() as u64));
        Ok(depths)
    }
}
