//! Counts streams' answers to messages that share a reply subject.

/// More streams than this do not capture one subject, so something else is answering.
const MOST_VOICES: usize = 4;

/// Shared answers do not say which message they are for. They prove that all were stored only if one stream says so,
/// of as many new messages as were sent.
#[derive(Default)]
pub struct Tally {
    /// A stream in another domain or account may capture the messages too.
    voices: Vec<Voice>,
    /// Unknown while more may be sent.
    sent: Option<usize>,
}

struct Voice {
    /// How its answers begin: with its name and domain.
    opening: Vec<u8>,
    stored: usize,
    sequence: u64,
}

impl Tally {
    pub fn close(&mut self, sent: usize) {
        self.sent = Some(sent);
    }

    /// Says whether all were stored, if this answer settles that or leaves it in doubt.
    pub fn hear(&mut self, answer: &[u8]) -> Option<bool> {
        match (self.count(answer), self.sent) {
            (Some(stored), Some(sent)) => (stored == sent).then_some(true),
            _ => Some(false),
        }
    }

    /// How many the stream that gave this answer has now stored, if that is sure.
    fn count(&mut self, answer: &[u8]) -> Option<usize> {
        let (opening, sequence) = read_new_message(answer)?;
        let Some(voice) = self.voices.iter_mut().find(|voice| voice.opening == opening) else {
            self.voices.push(Voice { opening: opening.to_vec(), stored: 1, sequence });
            return (self.voices.len() <= MOST_VOICES).then_some(1);
        };
        voice.stored += 1;
        // Otherwise two streams have one name.
        (std::mem::replace(&mut voice.sequence, sequence) < sequence).then_some(voice.stored)
    }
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

    const VOICES: [&str; 3] = [r#""S""#, r#""OTHER""#, r#""S","domain":"leaf""#];

    fn stored(voice: &str, sequence: usize) -> String {
        format!(r#"{{"stream":{voice},"seq":{sequence}}}"#)
    }

    /// The first verdict, and how many answers it took.
    fn verdict(sent: usize, answers: &[String]) -> Option<(bool, usize)> {
        let mut tally = Tally::default();
        tally.close(sent);
        answers.iter().zip(1..).find_map(|(answer, heard)| Some((tally.hear(answer.as_bytes())?, heard)))
    }

    #[test]
    fn all_are_stored_only_when_one_stream_has_answered_for_each() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..500 {
            let (sent, mut counts, mut answers) = (random.usize(1..20), [0; VOICES.len()], Vec::new());
            while !counts.contains(&sent) {
                let voice = random.usize(..VOICES.len());
                counts[voice] += 1;
                answers.push(stored(VOICES[voice], 3 * answers.len() + 1));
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
            assert_eq!(verdict(2, &[stored(VOICES[0], 7), odd.to_owned()]), Some((false, 2)), "{odd}");
        }
    }

    #[test]
    fn an_answer_before_the_count_is_known_confirms_nothing() {
        assert_eq!(Tally::default().hear(stored(VOICES[0], 1).as_bytes()), Some(false));
    }
}
