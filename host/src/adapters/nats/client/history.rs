//! Reads the events that a stream holds for a route, without consuming them.

use sandpost_core::{event::Event, subject::Pattern};

use super::{
    api::{Api, ApiError},
    info::StreamInfo,
    read::{Size, Which},
};

/// The sequences of the last `count` messages that match `filter`, oldest first.
pub async fn latest_sequences(
    api: &Api,
    stream: &StreamInfo,
    filter: &Pattern,
    count: usize,
) -> Result<Vec<u64>, ApiError> {
    // A stream can only be read forwards, so ever longer ranges are read, each ending where the last began.
    let mut latest = Vec::new();
    let mut end = stream.state.last_seq + 1;
    let mut length = count as u64;
    while latest.len() < count && end > stream.state.first_seq.max(1) {
        let begin = end.saturating_sub(length).max(1);
        let mut earlier = Vec::new();
        let mut from = begin;
        while let Some(stored) = api.message(&stream.config.name, Which::Next(filter.as_str(), from), Size::Any).await?
            && stored.sequence < end
        {
            earlier.push(stored.sequence);
            from = stored.sequence + 1;
        }
        earlier.append(&mut latest);
        latest = earlier;
        end = begin;
        length *= 2;
    }
    Ok(latest.split_off(latest.len().saturating_sub(count)))
}

/// None if the stream no longer holds the message.
pub async fn event_at(api: &Api, stream: &StreamInfo, sequence: u64) -> Result<Option<Event>, ApiError> {
    let name = &stream.config.name;
    let stored = api.message(name, Which::At(sequence), Size::Any).await?;
    Ok(stored.map(|stored| Event::stored(stored.post, name, sequence, stored.timestamp_ns)))
}
