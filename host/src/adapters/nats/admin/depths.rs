//! Counts the events, retries, delayed messages and dead letters that wait on the server.

use std::collections::{BTreeSet, HashMap};

use sandpost_core::{manifest::Manifest, route::DeliveryMode};

use super::{
    Admin,
    consumers::{DELAYS, RETRIES},
};
use crate::adapters::nats::client::ApiError;

/// The maps are keyed by the name of each route's consumer.
#[derive(Default)]
pub struct Depths {
    pub backlog: HashMap<String, u64>,
    pub retries: HashMap<String, u64>,
    pub delayed: Option<u64>,
    pub work: Option<u64>,
    pub failed: Option<u64>,
}

pub async fn depths(admin: &Admin, manifest: &Manifest) -> Result<Depths, ApiError> {
    let client = &admin.client;
    let mut depths = Depths::default();
    if !client.has_jetstream() {
        return Ok(depths);
    }
    let durable = manifest.subscriptions.iter().filter(|route| route.delivery == DeliveryMode::Durable);
    let read: BTreeSet<_> = durable
        .filter_map(|route| Some((admin.inputs().find_stream(route).ok()??.config.name.clone(), &route.consumer)))
        .collect();
    for stream in read.iter().map(|(stream, _)| stream).collect::<BTreeSet<_>>() {
        let ours =
            client.api.consumers(stream).await?.into_iter().filter(|it| read.contains(&(stream.clone(), &it.name)));
        depths.backlog.extend(ours.map(|consumer| (consumer.name.clone(), consumer.owed())));
    }
    for consumer in client.api.consumers(&client.names.work_stream()).await? {
        match consumer.name.strip_prefix(RETRIES) {
            Some(route) => {
                depths.retries.insert(route.to_owned(), consumer.owed());
            }
            None if consumer.name == DELAYS => depths.delayed = Some(consumer.owed()),
            None => {}
        }
    }
    // A user who may not ask about the streams still gets the consumers' counts.
    let messages = async |stream: String| Some(client.api.stream(&stream).await.ok()??.state.messages);
    depths.work = messages(client.names.work_stream()).await;
    let parts = client.api.subjects(&client.names.failed_stream(), &client.names.subject("failed-parts.>")).await;
    depths.failed = messages(client.names.failed_stream())
        .await
        .zip(parts.ok())
        .map(|(all, parts)| all.saturating_sub(parts.len() as u64));
    Ok(depths)
}
