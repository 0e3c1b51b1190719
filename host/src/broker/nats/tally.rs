//! Counts a stream's answers to messages that share a reply subject.

/// Shared answers do not say which message they are for. They prove that all were stored only if one stream says so,
/// of as many new messages as were sent.
#[derive(Default)]
pub struct Tally {
    /// How the first answer began: the stream's name and domain.
    voice: Vec<u8>,
    stored: usize,
    /// Unknown while more may be sent.
    sent: Option<usize>,
    is_in_doubt: bool,
}

impl Tally {
    pub fn hear(&mut self, answer: &[u8]) {
        let voice = voice_of_new_message(answer);
        if self.stored == 0 {
            self.voice = voice.unwrap_or_default().to_vec();
        }
        self.is_in_doubt |= voice != Some(&self.voice);
        self.stored += 1;
    }

    pub fn close(&mut self, sent: usize) {
        self.sent = Some(sent);
    }

    /// Whether all were stored, once that is known or can no longer be.
    pub fn verdict(&self) -> Option<bool> {
        let sent = self.sent?;
        (self.is_in_doubt || self.stored >= sent).then_some(!self.is_in_doubt && self.stored == sent)
    }
}

/// None for a refusal, and for a duplicate, which may be a second answer to a message that came by two ways.
fn voice_of_new_message(answer: &[u8]) -> Option<&[u8]> {
    let answer = answer.strip_suffix(b"}")?;
    let voice = &answer[..=answer.iter().rposition(|byte| !byte.is_ascii_digit())?];
    (voice.starts_with(br#"{"stream":"#) && voice.ends_with(br#""seq":"#)).then_some(voice)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DOUBTFUL: [&str; 4] = [
        r#"{"error":{"code":503,"err_code":10077,"description":"maximum messages exceeded"},"stream":"S","seq":0}"#,
        r#"{"stream":"S","seq":1,"duplicate": true}"#,
        r#"{"stream":"OTHER","seq":1}"#,
        r#"{"stream":"S","domain":"leaf","seq":1}"#,
    ];

    fn stored(sequence: usize) -> String {
        format!(r#"{{"stream":"S","seq":{sequence}}}"#)
    }

    #[test]
    fn all_are_stored_only_when_the_last_answer_has_come() {
        let mut tally = Tally::default();
        tally.hear(stored(9).as_bytes());
        assert_eq!(tally.verdict(), None);
        tally.close(3);
        tally.hear(stored(10).as_bytes());
        assert_eq!(tally.verdict(), None);
        tally.hear(stored(11).as_bytes());
        assert_eq!(tally.verdict(), Some(true));
    }

    #[test]
    fn one_doubtful_answer_anywhere_confirms_none() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..500 {
            let mut answers: Vec<_> = (0..random.usize(2..20)).map(stored).collect();
            let odd = random.usize(..answers.len());
            answers[odd] = random.choice(DOUBTFUL).unwrap().to_owned();
            let mut tally = Tally::default();
            tally.close(answers.len());
            for answer in &answers {
                tally.hear(answer.as_bytes());
                assert_ne!(tally.verdict(), Some(true), "{answers:?}");
            }
            assert_eq!(tally.verdict(), Some(false), "{answers:?}");
        }
    }
}
