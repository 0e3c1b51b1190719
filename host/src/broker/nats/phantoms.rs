//! On a 2.9 server, settles deliveries whose messages are gone.
//!
//! A server that is killed can remember deleting a message and forget that it was acknowledged, and a stream's limits
//! can remove one that is being worked on. 2.9 then counts it as pending for ever, and pauses the consumer each time
//! that it tries to deliver it again.

use std::{cell::Cell, rc::Rc};

use bytes::Bytes;
use tokio_util::task::AbortOnDropHandle;

use super::{
    ApiError, Placement,
    api::Api,
    info::ConsumerInfo,
    ledger::Ledger,
    read::{Size, Which},
};

/// How far back from the latest delivery they are looked for.
const MOST_SEQUENCES: u64 = 2_000_000;

#[derive(Default)]
pub struct Phantoms {
    /// Set once a search has been completed, until the server may have been killed again.
    ruled_out: Rc<Cell<bool>>,
    search: Option<AbortOnDropHandle<()>>,
}

impl Phantoms {
    pub fn suspect(&mut self) {
        self.ruled_out.set(false);
    }

    /// Begins a search if one is needed. It reads each message that is waiting, so pulling goes on beside it.
    pub fn look(&mut self, ledger: &Rc<Ledger>, placement: &Placement) {
        let is_searching = self.search.as_ref().is_some_and(|search| !search.is_finished());
        if !placement.is_before_2_10 || is_searching || self.ruled_out.replace(true) {
            return;
        }
        let (ledger, consumer, ruled_out) = (ledger.clone(), placement.consumer.clone(), self.ruled_out.clone());
        self.search = Some(crate::own_task(async move {
            if !settle(&ledger, &consumer).await.unwrap_or(false) {
                ruled_out.set(false);
            }
        }));
    }
}

/// Returns false if it is too early to tell.
async fn settle(ledger: &Ledger, consumer: &ConsumerInfo) -> Result<bool, ApiError> {
    let (api, stream) = (&ledger.nats.api, &consumer.stream_name);
    let info = api.consumer(stream, &consumer.name).await?;
    let Some(info) = info.filter(|info| info.num_ack_pending as usize > ledger.len()) else { return Ok(true) };
    // One shows only when the server has tried to deliver it again.
    if info.num_redelivered == 0 {
        return Ok(false);
    }
    let state = api.stream(stream).await?.map(|stream| stream.state);
    let Some(state) = state.filter(|state| state.messages + state.first_seq <= state.last_seq) else { return Ok(true) };
    // The server does not say which deliveries are pending, so every gap that might be one is acknowledged.
    // It drops those before the stream's first message by itself.
    let end = info.delivered.stream_seq.min(state.last_seq) + 1;
    let mut from = info.first_owed().max(state.first_seq).max(end.saturating_sub(MOST_SEQUENCES));
    while from < end {
        let next = next_sequence(api, stream, from).await?.unwrap_or(end);
        for gap in from..next.min(end) {
            ledger.say(info.acknowledgement_subject(gap, 0).into(), Bytes::new()).await;
        }
        from = next + 1;
    }
    ledger.nats.confirm_acknowledgements(&info).await?;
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
