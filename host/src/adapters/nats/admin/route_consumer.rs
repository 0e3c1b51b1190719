//! A consumer that the host reads, as the server last described it.

use crate::adapters::nats::client::info::{ConsumerConfig, ConsumerInfo, StreamInfo};

#[derive(Clone, Debug)]
pub struct RouteConsumer {
    pub info: ConsumerInfo,
    /// Tells the stream from a later stream of the same name.
    pub(super) stream_created: String,
    pub is_before_2_10: bool,
    /// Every event below this sequence has been acked.
    pub first_owed: u64,
    /// Set during a migration: the consumer is read up to this sequence, and then deleted.
    pub until: Option<u64>,
    /// Whether every event up to `until` has been acked.
    pub(super) drained: bool,
    /// The stream and name of the consumer that will replace this one, if the same lookup created that successor.
    pub(super) new_successor: Option<(String, String)>,
}

impl RouteConsumer {
    pub(super) fn new(stream: &StreamInfo, info: ConsumerInfo) -> Self {
        Self {
            stream_created: stream.created.clone(),
            is_before_2_10: stream.is_before_2_10(),
            first_owed: info.first_owed(),
            info,
            until: None,
            drained: false,
            new_successor: None,
        }
    }

    pub fn stream(&self) -> &str {
        &self.info.stream_name
    }

    /// Whether a reader of `self` can go on with `other` without starting again.
    pub fn is_same(&self, other: &Self) -> bool {
        let outline = |it: &Self| (it.stream().to_owned(), it.stream_created.clone(), it.until);
        // A consumer that was deleted and created again differs only in where it began.
        let config = |it: &Self| ConsumerConfig { opt_start_seq: 0, ..it.info.config.clone() };
        outline(self) == outline(other) && config(self) == config(other)
    }

    pub fn is_drained(&self) -> bool {
        self.drained
    }

    /// Whether someone has paused the consumer on the server.
    pub fn is_paused(&self) -> bool {
        self.info.paused
    }

    /// Whether some host has a pull request waiting.
    pub fn is_being_read(&self) -> bool {
        self.info.num_waiting > 0
    }

    pub fn has_advanced_from(&self, earlier: &Self) -> bool {
        self.info.delivered.consumer_seq != earlier.info.delivered.consumer_seq
    }

    /// How many events are undelivered or in flight.
    pub fn owed(&self) -> u64 {
        self.info.owed()
    }
}
