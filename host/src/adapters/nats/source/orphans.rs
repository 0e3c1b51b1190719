//! On a 2.9 server, clears orphaned deliveries: pending ones whose messages are gone.
//!
//! A server that is killed can remember deleting a message and forget that it was acked, and a stream's limits can
//! remove one that is in flight. 2.9 then counts it as pending for ever, and pauses the consumer each time that it
//! tries to deliver it again. These are the only acks that come of no commit, since there is no event to commit.

use std::{cell::Cell, rc::Rc};

use bytes::Bytes;
use tokio_util::task::AbortOnDropHandle;

use super::in_flight::InFlight;
use crate::{
    adapters::nats::{
        admin::RouteConsumer,
        client::{
            ApiError,
            api::Api,
            info::ConsumerInfo,
            read::{Size, Which},
        },
    },
    task::spawn_owned,
};

/// How far back from the latest delivery they are looked for.
const MOST_SEQUENCES: u64 = 2_000_000;

#[derive(Default)]
pub struct Orphans {
    /// Set once a search has been completed, until the server may have been killed again.
    ruled_out: Rc<Cell<bool>>,
    search: Option<AbortOnDropHandle<()>>,
}

impl Orphans {
    pub fn suspect(&mut self) {
        self.ruled_out.set(false);
    }

    /// Begins a search if one is needed. It reads each message that is waiting, so pulling goes on beside it.
    pub fn look(&mut self, in_flight: &Rc<InFlight>, consumer: &RouteConsumer) {
        let is_searching = self.search.as_ref().is_some_and(|search| !search.is_finished());
        if !consumer.is_before_2_10 || is_searching || self.ruled_out.replace(true) {
            return;
        }
        let in_flight = in_flight.clone();
        let consumer = consumer.info.clone();
        let ruled_out = self.ruled_out.clone();
        self.search = Some(spawn_owned(async move {
            if !clear(&in_flight, &consumer).await.unwrap_or(false) {
                ruled_out.set(false);
            }
        }));
    }
}

/// Returns false if it is too early to tell.
async fn clear(in_flight: &InFlight, consumer: &ConsumerInfo) -> Result<bool, ApiError> {
    let api = &in_flight.client.api;
    let stream = &consumer.stream_name;
    let info = api.consumer(stream, &consumer.name).await?;
    let Some(info) = info.filter(|info| info.num_ack_pending as usize > in_flight.count()) else { return Ok(true) };
    // An orphan shows only when the server has tried to deliver it again.
    if info.num_redelivered == 0 {
        return Ok(false);
    }
    let state = api.stream(stream).await?.map(|stream| stream.state);
    let Some(state) = state.filter(|state| state.messages + state.first_seq <= state.last_seq) else { return Ok(true) };
    // The server does not say which deliveries are pending, so every gap that might be one is acked.
    // It drops those before the stream's first message by itself.
    let end = info.delivered.stream_seq.min(state.last_seq) + 1;
    let mut from = info.first_owed().max(state.first_seq).max(end.saturating_sub(MOST_SEQUENCES));
    while from < end {
        let next = next_sequence(api, stream, from).await?.unwrap_or(end);
        for gap in from..next.min(end) {
            in_flight.send(info.ack_subject(gap, 0).into(), Bytes::new()).await;
        }
        from = next + 1;
    }
    in_flight.client.connection.confirm_acks(&info).await?;
    Ok(true)
}

/// A store that is closing also says that it has no such message, so that is believed only of one that goes on.
async fn next_sequence(api: &Api, stream: &str, from: u64) -> Result<Option<u64>, ApiError> {
    let next = async || Ok(api.message(stream, Which::Next(">", from), Size::Any).await?.map(|next| next.sequence));
    match next().await? {
        None => api.stream(stream).await.and(next().await),
        found => Ok(found),
    }
}
