//! Checks that a route's subject, as a consumer's filter, can match what its stream stores.

use sandpost_core::{
    route::Subscription,
    subject::Pattern,
    transform::{Transform, intersection},
};

use super::{ProvisionError, inputs::list};
use crate::adapters::nats::client::{
    Client,
    info::{Origin, StreamInfo},
    read::{Size, Which},
};

/// How many mirrors and sources are followed back, since streams can source each other in a ring.
const MOST_ORIGINS_DEEP: u32 = 4;

/// A consumer filters by the subject that a message is stored under, and the server accepts a filter that cannot match.
pub async fn check_can_match(client: &Client, stream: &StreamInfo, route: &Subscription) -> Result<(), ProvisionError> {
    let name = &stream.config.name;
    let wanted = &route.route.subject;
    if route.stream.is_none() {
        let Some(transform) = &stream.config.subject_transform else { return Ok(()) };
        let Some(image) = transform.image(wanted).filter(|image| !wanted.covers(image)) else { return Ok(()) };
        return Err(ProvisionError::Blocked(format!(
            "the `subject_transform` of stream `{name}` stores events under `{image}`, where `{wanted}` would miss \
             them; set `stream = \"{name}\"`, and `subject` to the stored form"
        )));
    }
    let stored = stored_subjects(client, stream, 0);
    if stored.iter().any(|subject| subject.overlaps(wanted)) {
        return Ok(());
    }
    // The stream may hold events from before its subjects were changed.
    match client.api.message(name, Which::Next(wanted.as_str(), 1), Size::Any).await? {
        Some(_) => Ok(()),
        None => Err(ProvisionError::Blocked(format!(
            "stream `{name}` stores nothing under `{wanted}`, only under {}; correct `subject` or `stream`",
            list(&stored)
        ))),
    }
}

/// Patterns that cover all that the stream can come to hold.
fn stored_subjects(client: &Client, stream: &StreamInfo, depth: u32) -> Vec<Pattern> {
    let mut arriving = stream.config.subjects.clone();
    arriving.extend(stream.config.origins().flat_map(|origin| taken_from(client, origin, depth)));
    match &stream.config.subject_transform {
        Some(transform) => arriving.iter().flat_map(|subject| transform.stored(subject)).collect(),
        None => arriving,
    }
}

/// Patterns that cover all that a mirror or a source copies from `origin`.
fn taken_from(client: &Client, origin: &Origin, depth: u32) -> Vec<Pattern> {
    let is_visible = origin.external.is_none() && depth < MOST_ORIGINS_DEEP;
    let offered = match client.directory.named(&origin.name).filter(|_| is_visible) {
        Some(stream) => stored_subjects(client, &stream, depth + 1),
        None => vec![Pattern::trusted(">")],
    };
    // An origin's transforms are its filters too.
    let take = |subject: &Pattern| match &origin.subject_transforms[..] {
        [] => Vec::from_iter(intersection(subject, &origin.filter())),
        transforms => transforms.iter().filter_map(|transform: &Transform| transform.image(subject)).collect(),
    };
    offered.iter().flat_map(take).collect()
}
