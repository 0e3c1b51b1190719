//! Settles deliveries whose messages are gone.
//!
//! A server that is killed can remember deleting a message and forget that it was acknowledged, and a stream's limits
//! can remove one that is being worked on. 2.9 then counts it as pending for ever, and pauses the consumer each time
//! that it tries to deliver it again.

use bytes::Bytes;

use super::{ApiError, puller::Puller};

/// The server lists a stream's gaps in one answer, of about ten bytes for each.
const MOST_GAPS: u64 = 2_000_000;

impl Puller {
    /// The server does not say which deliveries are pending, so this acknowledges every gap that might be one.
    pub async fn settle_phantoms(&self) -> Result<(), ApiError> {
        let Some(info) = self.info().await?.filter(|info| info.num_ack_pending as usize > self.ledger.len()) else {
            return Ok(());
        };
        let unsettled = info.first_owed()..=info.delivered.stream_seq;
        for gap in self.nats.api.gaps(&info.stream_name, MOST_GAPS).await? {
            if unsettled.contains(&gap) {
                self.ledger.say(info.acknowledgement_subject(gap, 0).into(), Bytes::new()).await;
            }
        }
        Ok(self.nats.confirm_acknowledgements(&info).await?)
    }
}
