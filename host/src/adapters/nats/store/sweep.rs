//! Deletes the parts of large records that have no head, which a crash between the two writes leaves behind.
//!
//! A writer that is kept waiting sends its parts again before each try at the head. Once the stream's duplicate window
//! has passed they are stored anew. So parts that have not been added to for well over that long have no writer.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use sandpost_core::event::Post;

use crate::adapters::nats::client::{
    ApiError, Client,
    api::Api,
    read::{Size, Which},
};

/// Added to twice the duplicate window, for a try that is under way, which a writer gives up before this.
const MARGIN: Duration = Duration::from_secs(15);

pub struct PartsSweeper {
    stream: String,
    /// The subjects of parts are this, a record's id and a number.
    prefix: String,
    /// By the subject that their parts share.
    records: BTreeMap<String, Sighting>,
}

struct Sighting {
    at: Instant,
    /// The stream's last sequence at that time.
    last_sequence: u64,
    /// The sequence of its head, once that has been found.
    head: Option<u64>,
}

impl PartsSweeper {
    pub fn new((stream, prefix): (String, String)) -> Self {
        Self { stream, prefix, records: BTreeMap::new() }
    }

    pub async fn sweep(&mut self, client: &Client) -> Result<(), ApiError> {
        let api = &client.api;
        if client.directory.named(&self.stream).is_none_or(|stream| stream.state.messages == 0) {
            self.records.clear();
            return Ok(());
        }
        let parts = api.subjects(&self.stream, &format!("{}.>", self.prefix)).await?;
        let last_parts: BTreeMap<_, _> =
            parts.iter().filter_map(|part| Some((part.rsplit_once('.')?.0, part))).collect();
        self.records.retain(|record, _| last_parts.contains_key(record.as_str()));
        let Some(stream) = api.stream(&self.stream).await? else { return Ok(()) };
        let last_sequence = stream.state.last_seq;
        let sighting = |head| Sighting { at: Instant::now(), last_sequence, head };

        // By the sequence after which each one's head would be.
        let mut suspects = BTreeMap::new();
        for (record, part) in last_parts {
            let seen = self.records.entry(record.to_owned()).or_insert_with(|| sighting(None));
            if seen.at.elapsed() < 2 * stream.config.duplicate_window + MARGIN {
                continue;
            }
            if is_in_use(api, &self.stream, record, seen).await? {
                *seen = sighting(seen.head);
            } else if let Some(part) = api.message(&self.stream, Which::Next(part, 1), Size::Any).await? {
                suspects.insert(part.sequence, record);
            }
        }
        for record in self.without_heads(api, suspects, last_sequence).await? {
            let seen_up_to = self.records[record].last_sequence;
            api.delete_messages(&self.stream, &format!("{record}.*"), seen_up_to, Size::Any).await?;
            tracing::info!("deleted the parts under `{record}`, whose record was never stored");
        }
        Ok(())
    }

    /// Reads on from each suspect's parts, and notes the heads that it finds. A head is rarely far behind.
    async fn without_heads<'r>(
        &mut self,
        api: &Api,
        mut suspects: BTreeMap<u64, &'r str>,
        last_sequence: u64,
    ) -> Result<Vec<&'r str>, ApiError> {
        let mut read_up_to = 0;
        while let Some((&after, _)) = suspects.first_key_value()
            && read_up_to < last_sequence
            && let Some(next) =
                api.message(&self.stream, Which::Next(">", read_up_to.max(after) + 1), Size::Any).await?
        {
            read_up_to = next.sequence;
            for (_, record) in suspects.extract_if(..next.sequence, |_, record| points_to(&next.post, record)) {
                let found = Sighting { at: Instant::now(), last_sequence, head: Some(next.sequence) };
                self.records.insert(record.to_owned(), found);
            }
        }
        Ok(suspects.into_values().collect())
    }
}

/// Whether the record's head is where it was, or a part has been written since the sighting.
async fn is_in_use(api: &Api, stream: &str, record: &str, seen: &Sighting) -> Result<bool, ApiError> {
    if let Some(head) = seen.head
        && api.message(stream, Which::At(head), Size::Small).await?.is_some()
    {
        return Ok(true);
    }
    let newer = api.message(stream, Which::Next(&format!("{record}.*"), seen.last_sequence + 1), Size::Any).await?;
    Ok(newer.is_some())
}

/// It goes by the text, so that a head in a later release's format counts too, and by the random id alone, since the
/// rest of the subject may be escaped there.
fn points_to(head: &Post, record: &str) -> bool {
    let id = record.rsplit('.').next().unwrap_or(record);
    head.headers.iter().any(|header| header.value.contains(id))
}

#[cfg(test)]
mod tests {
    use sandpost_core::{
        event::Event,
        job::Job,
        names::{Names, Queue},
        record::Record,
    };

    use super::*;

    #[test]
    fn a_head_points_to_its_own_parts_and_no_others_whatever_the_deployment_is_named() {
        let record = Record::from(Job::fresh(Event { payload: vec![0; 4_000].into(), ..Event::default() }));
        for name in ["shop", "Nats-shop"] {
            let [one, other] = [(); 2].map(|()| record.encode(&Names(name.into()), Queue::Delay, 2_000));
            let (parts_of_one, _) = one.parts[0].subject.rsplit_once('.').unwrap();
            assert!(points_to(&one.head, parts_of_one), "{name}");
            assert!(!points_to(&other.head, parts_of_one), "{name}");
        }
    }
}
