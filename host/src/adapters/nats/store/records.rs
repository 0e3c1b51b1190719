//! Fits records to their stream, and reads them back with their parts.

use bytes::BytesMut;
use sandpost_core::{
    event::Post,
    names::Queue,
    record::{Encoded, Label, Parts, Record, RecordError},
};

use crate::{
    adapters::nats::client::{
        ApiError, Client,
        api::Api,
        read::{Size, Which},
    },
    observe::repeats,
};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Record(#[from] RecordError),
    /// Parts are discarded once their record is finished.
    #[error("its parts are gone")]
    PartsGone,
    #[error(transparent)]
    Api(#[from] ApiError),
}

/// A large record goes in parts, so that its stream takes it and a host behind a leaf node can read it back.
pub fn encode(client: &Client, record: &Record, queue: Queue<'_>) -> Encoded {
    let (stream, _) = client.names.queue_store(queue);
    let stream_limit = client.directory.named(&stream).map(|stream| stream.config.max_msg_size);
    let stream_limit = stream_limit.filter(|limit| *limit > 0).map_or(usize::MAX, |limit| limit as usize);
    record.encode(&client.names, queue, client.api.largest_as_json().min(stream_limit))
}

pub async fn open_record(api: &Api, stream: &str, label: Label, head: Post) -> Result<Record, OpenError> {
    let mut joined = BytesMut::new();
    for subject in label.parts.iter().flat_map(Parts::subjects) {
        let part = api.message(stream, Which::Last(&subject), Size::Any).await?.ok_or(OpenError::PartsGone)?;
        joined.extend_from_slice(&part.post.payload);
    }
    Ok(label.open(head, joined.freeze())?)
}

pub async fn discard_parts(api: &Api, stream: &str, parts: &Parts) {
    // The subject comes from the record, and a wildcard in it would delete far more.
    if sandpost_core::subject::check_literal(&parts.subject).is_ok()
        && let Err(error) = api.delete_messages(stream, &format!("{}.*", parts.subject), u64::MAX, Size::Any).await
    {
        repeats::warn(&format!("the parts of a finished record stay in `{stream}`"), error);
    }
}
