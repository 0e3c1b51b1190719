//! Reads stored records back, with their parts.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use sandpost_core::{
    event::Post,
    job::Job,
    record::{Label, Parts, Record, RecordError},
};
use tokio::sync::OwnedSemaphorePermit;

use super::{
    ApiError, Delivery, Nats, Receipt,
    ledger::GRID_MS,
    read::{Size, Which},
};
use crate::{
    clock::Clock,
    observe::{hindrances::Hindrance, repeats},
};

/// How long a record that cannot be read is left for a host that can.
const UNREADABLE_WAIT_MS: u64 = 30_000;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error("its parts are gone")]
    PartsGone,
    #[error(transparent)]
    Api(#[from] ApiError),
}

/// The parts of a record that is being worked on.
pub struct OpenParts {
    pub parts: Parts,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Nats {
    pub(super) async fn open_record(&self, stream: &str, label: Label, head: Post) -> Result<Record, OpenError> {
        let mut joined = BytesMut::new();
        for subject in
            label.parts.iter().flat_map(|parts| (0..parts.count).map(|index| format!("{}.{index}", parts.subject)))
        {
            let part = self.api.message(stream, Which::Last(&subject), Size::Any).await?.ok_or(OpenError::PartsGone)?;
            joined.extend_from_slice(&part.post.payload);
        }
        Ok(label.open(head, Bytes::from(joined))?)
    }

    pub(super) async fn discard_parts(&self, stream: &str, parts: &Parts) {
        // The subject comes from the record, and a wildcard in it would delete far more.
        if sandpost_core::subject::check_literal(&parts.subject).is_ok()
            && let Err(error) =
                self.api.delete_messages(stream, &format!("{}.*", parts.subject), u64::MAX, Size::Any).await
        {
            repeats::warn(&format!("the parts of a finished record stay in `{stream}`"), error);
        }
    }

    /// Waits for a delivered record to come due, and opens it. None if it has been left to come again later.
    pub async fn open_when_due(
        &self,
        Delivery { message, mut receipt, .. }: Delivery,
        clock: &Clock,
    ) -> Option<(Job, Receipt)> {
        let opened = match Label::read(&message.headers) {
            // After a restart the server may deliver early, so the time is checked on every delivery.
            Ok(label) if label.due_ms > clock.now_ms() + GRID_MS + GRID_MS / 2 => {
                receipt.defer(label.due_ms);
                return None;
            }
            Ok(label) => {
                clock.reach(label.due_ms).await;
                if let Some(parts) = label.parts.clone() {
                    receipt.large = Some(OpenParts {
                        parts,
                        _permit: receipt.ledger.large_records.clone().acquire_owned().await.ok(),
                    });
                }
                self.open_record(&self.names.work_stream(), label, message).await
            }
            Err(error) => Err(error.into()),
        };
        match opened {
            Ok(record) => return Some((record.job, receipt)),
            // Parts are discarded once a record is finished, so only its acknowledgement was lost.
            Err(OpenError::PartsGone) => receipt.acknowledge().await,
            Err(OpenError::Api(error)) => {
                let mut hindrance = Hindrance::default();
                hindrance.set(None, format_args!("cannot read a record in `{}`: {error}", self.names.work_stream()));
                hindrance.linger(Duration::from_millis(4 * GRID_MS));
                receipt.defer(clock.now_ms() + 2 * GRID_MS);
            }
            Err(OpenError::Record(error)) => {
                repeats::warn(&format!("a record in `{}` is left where it is", self.names.work_stream()), error);
                receipt.defer(clock.now_ms() + UNREADABLE_WAIT_MS);
            }
        }
        None
    }
}
