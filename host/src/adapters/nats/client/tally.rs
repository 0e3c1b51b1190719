//! Counts the answers to messages that share a reply subject.

/// A batch is confirmed only when its last message is, so a larger one would hold up its first for long.
const MOST_MESSAGES: usize = 256;
/// More streams than this do not capture one subject, so something else is answering.
const MOST_STREAMS: usize = 4;

/// Shared answers do not say which message they are for. They prove something only once there is one for each.
pub struct Tally {
    sent: usize,
    /// Once an answer has come no message may join, so that `sent` is final.
    has_heard: bool,
    count: Count,
}

enum Count {
    /// The empty answers that a consumer gives to acks.
    Acks(usize),
    /// The new messages that each stream says that it stored. One in another domain may capture them too.
    Stored(Vec<StreamCount>),
}

struct StreamCount {
    /// How its answers begin: with its name and domain.
    opening: Vec<u8>,
    stored: usize,
    sequence: u64,
}

impl Tally {
    /// It begins with one message.
    pub fn of_publishes() -> Self {
        Self { sent: 1, has_heard: false, count: Count::Stored(Vec::new()) }
    }

    /// It begins with one ack.
    pub fn of_acks() -> Self {
        Self { sent: 1, has_heard: false, count: Count::Acks(0) }
    }

    pub fn is_of_publishes(&self) -> bool {
        matches!(self.count, Count::Stored(_))
    }

    /// Adds a message, unless it is too late for that.
    pub fn join(&mut self) -> bool {
        let is_open = !self.has_heard && self.sent < MOST_MESSAGES;
        self.sent += usize::from(is_open);
        is_open
    }

    /// Says whether all are confirmed, if this answer settles that or makes it unknowable.
    pub fn hear(&mut self, answer: &[u8]) -> Option<bool> {
        self.has_heard = true;
        let confirmed = match &mut self.count {
            Count::Acks(confirmed) => {
                *confirmed += usize::from(answer.is_empty());
                Some(*confirmed)
            }
            Count::Stored(streams) => count_stored(streams, answer),
        };
        confirmed.map_or(Some(false), |confirmed| (confirmed == self.sent).then_some(true))
    }
}

/// How many the stream that gave this answer has now stored, if that is sure.
fn count_stored(streams: &mut Vec<StreamCount>, answer: &[u8]) -> Option<usize> {
    let (opening, sequence) = read_new_message(answer)?;
    let Some(stream) = streams.iter_mut().find(|stream| stream.opening == opening) else {
        streams.push(StreamCount { opening: opening.to_vec(), stored: 1, sequence });
        return (streams.len() <= MOST_STREAMS).then_some(1);
    };
    stream.stored += 1;
    // Otherwise two streams have one name.
    (std::mem::replace(&mut stream.sequence, sequence) < sequence).then_some(stream.stored)
}

/// None for a refusal, and for a duplicate, which may be a second answer to a message that came by two ways.
fn read_new_message(answer: &[u8]) -> Option<(&[u8], u64)> {
    let answer = answer.strip_suffix(b"}")?;
    let (opening, digits) = answer.split_at(answer.iter().rposition(|byte| !byte.is_ascii_digit())? + 1);
    let is_new = opening.starts_with(br#"{"stream":"#) && opening.ends_with(br#""seq":"#);
    is_new.then_some((opening, atoi::atoi(digits)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const STREAMS: [&str; 3] = [r#""S""#, r#""OTHER""#, r#""S","domain":"leaf""#];

    fn stored(stream: &str, sequence: usize) -> String {
        format!(r#"{{"stream":{stream},"seq":{sequence}}}"#)
    }

    /// The first verdict, and how many answers it took.
    fn verdict(sent: usize, answers: &[String]) -> Option<(bool, usize)> {
        let mut tally = Tally::of_publishes();
        assert!((1..sent).all(|_| tally.join()));
        answers.iter().zip(1..).find_map(|(answer, heard)| Some((tally.hear(answer.as_bytes())?, heard)))
    }

    #[test]
    fn all_are_stored_only_when_one_stream_has_answered_for_each() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..500 {
            let sent = random.usize(1..20);
            let mut counts = [0; STREAMS.len()];
            let mut answers = Vec::new();
            while !counts.contains(&sent) {
                let stream = random.usize(..STREAMS.len());
                counts[stream] += 1;
                answers.push(stored(STREAMS[stream], 3 * answers.len() + 1));
            }
            assert_eq!(verdict(sent, &answers), Some((true, answers.len())), "{answers:?}");
        }
    }

    #[test]
    fn an_answer_that_is_not_for_a_new_message_leaves_all_in_doubt() {
        for odd in [
            r#"{"error":{"code":503,"err_code":10077,"description":"maximum messages exceeded"},"stream":"S","seq":0}"#,
            r#"{"stream":"S","seq":8,"duplicate": true}"#,
            r#"{"stream":"S","seq":7}"#,
        ] {
            assert_eq!(verdict(2, &[stored(STREAMS[0], 7), odd.to_owned()]), Some((false, 2)), "{odd}");
        }
    }

    #[test]
    fn no_message_joins_after_the_first_answer() {
        let mut tally = Tally::of_acks();
        assert!(tally.join());
        assert_eq!(tally.hear(b""), None);
        assert!(!tally.join());
        assert_eq!(tally.hear(b""), Some(true));
    }
}
