//! NATS subjects and the patterns that match them.

use std::{fmt, str::FromStr};

use crate::text::{CURLY_QUOTES, quoted};

/// Well inside the server's 4 KiB protocol line, which also holds a reply subject.
pub const MAX_SUBJECT_BYTES: usize = 1024;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SubjectError {
    #[error("subject {0} has an empty token")]
    EmptyToken(String),
    #[error("subject {0} has a space or a control character")]
    Whitespace(String),
    #[error("subject {0} is longer than {MAX_SUBJECT_BYTES} bytes")]
    TooLong(String),
    #[error("subject {0} has a wildcard, but a message needs a literal subject")]
    Wildcard(String),
    #[error("in {0}, `>` must be the last token")]
    TailNotLast(String),
    #[error("in {0}, a wildcard must be a whole token, as in `orders.*`")]
    PartialWildcard(String),
    #[error("{0} begins with a curly quote, which would be part of the subject")]
    CurlyQuote(String),
}

/// Checks that a message can be published to `subject`.
pub fn check_literal(subject: &str) -> Result<(), SubjectError> {
    check_tokens(subject)?;
    if subject.as_bytes().split(|&byte| byte == b'.').any(|token| matches!(token, b"*" | b">")) {
        return Err(SubjectError::Wildcard(quoted(subject)));
    }
    Ok(())
}

fn check_tokens(subject: &str) -> Result<(), SubjectError> {
    if subject.len() > MAX_SUBJECT_BYTES {
        Err(SubjectError::TooLong(quoted(subject)))
    } else if !subject.bytes().all(|byte| byte.is_ascii_graphic())
        && subject.contains(|c: char| c.is_whitespace() || c.is_control())
    {
        Err(SubjectError::Whitespace(quoted(subject)))
    } else if subject.as_bytes().split(|&byte| byte == b'.').any(<[u8]>::is_empty) {
        Err(SubjectError::EmptyToken(quoted(subject)))
    } else {
        Ok(())
    }
}

/// Whether `subject` belongs to Sandpost itself.
pub fn is_ours(subject: &str) -> bool {
    subject.starts_with("sandpost.")
}

/// Whether `subject` belongs to the server, an inbox or Sandpost, which a leading wildcard leaves alone.
fn is_reserved(subject: &str) -> bool {
    subject.starts_with(['$', '_']) || is_ours(subject)
}

/// A subject in which `*` stands for one token and a final `>` for one or more.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Pattern(String);

impl Pattern {
    /// Takes a pattern from the server, whose rules are looser than those for a manifest.
    pub fn trusted(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn tokens(&self) -> impl Iterator<Item = &str> {
        self.0.split('.')
    }

    pub fn starts_with_wildcard(&self) -> bool {
        matches!(self.0.as_bytes(), [b'*' | b'>'] | [b'*', b'.', ..])
    }

    /// Whether the server would match `subject`, or every subject of a pattern.
    pub fn captures(&self, subject: &str) -> bool {
        if self.0 == subject {
            return true;
        }
        let mut theirs = subject.as_bytes().split(|&byte| byte == b'.');
        for ours in self.0.as_bytes().split(|&byte| byte == b'.') {
            match (ours, theirs.next()) {
                (b">", Some(_)) => return true,
                (_, None | Some(b">")) => return false,
                (b"*", _) => {}
                (ours, Some(theirs)) if ours == theirs => {}
                _ => return false,
            }
        }
        theirs.next().is_none()
    }

    /// Whether a subscription or a grant with this pattern includes `subject`.
    pub fn matches(&self, subject: &str) -> bool {
        self.captures(subject) && !self.leaves_alone(subject)
    }

    /// Whether `subject` is one that only this pattern's leading wildcard would reach.
    pub fn leaves_alone(&self, subject: &str) -> bool {
        self.starts_with_wildcard() && is_reserved(subject)
    }

    pub fn covers(&self, other: &Pattern) -> bool {
        self.captures(&other.0)
    }

    /// Whether the server would match some subject to both.
    pub fn overlaps(&self, other: &Pattern) -> bool {
        let mut ours = self.tokens();
        let mut theirs = other.tokens();
        loop {
            match (ours.next(), theirs.next()) {
                (None, None) | (Some(">"), Some(_)) | (Some(_), Some(">")) => return true,
                (Some(a), Some(b)) if a == b || a == "*" || b == "*" => {}
                _ => return false,
            }
        }
    }

    /// The narrowest pattern that covers two overlapping ones.
    fn widened_to(&self, other: &Pattern) -> Pattern {
        let mut tokens = Vec::new();
        for pair in self.tokens().zip(other.tokens()) {
            match pair {
                (">", _) | (_, ">") => {
                    tokens.push(">");
                    break;
                }
                (a, b) => tokens.push(if a == b { a } else { "*" }),
            }
        }
        Pattern(tokens.join("."))
    }

    /// A sort key that puts narrower patterns first: from the left, a literal comes before `*`, and `*` before `>`.
    pub fn generality(&self) -> Vec<u8> {
        self.tokens().map(|token| u8::from(token == "*") + 2 * u8::from(token == ">")).collect()
    }
}

/// Patterns that cover all of `wanted` and do not overlap, as the subjects of a stream must not.
pub fn without_overlaps(wanted: impl IntoIterator<Item = Pattern>) -> Vec<Pattern> {
    let mut merged: Vec<Pattern> = Vec::new();
    for mut pattern in wanted {
        while let Some(at) = merged.iter().position(|known| known.overlaps(&pattern)) {
            pattern = merged.swap_remove(at).widened_to(&pattern);
        }
        merged.push(pattern);
    }
    merged.sort();
    merged
}

impl FromStr for Pattern {
    type Err = SubjectError;

    fn from_str(text: &str) -> Result<Self, SubjectError> {
        check_tokens(text)?;
        if text.split('.').any(|token| token.len() > 1 && token.contains(['*', '>'])) {
            return Err(SubjectError::PartialWildcard(quoted(text)));
        }
        if text.starts_with(CURLY_QUOTES) {
            return Err(SubjectError::CurlyQuote(quoted(text)));
        }
        if text.contains(">.") {
            return Err(SubjectError::TailNotLast(quoted(text)));
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Finds the values filed under every pattern that captures a subject, in time that does not grow with their number.
#[derive(Debug)]
pub struct PatternMap<T> {
    here: Option<T>,
    tail: Option<T>,
    any: Option<Box<Self>>,
    literal: foldhash::HashMap<String, Self>,
}

impl<T> Default for PatternMap<T> {
    fn default() -> Self {
        Self { here: None, tail: None, any: None, literal: foldhash::HashMap::default() }
    }
}

impl<T> PatternMap<T> {
    pub fn slot(&mut self, pattern: &Pattern) -> &mut Option<T> {
        let mut node = self;
        for token in pattern.tokens() {
            node = match token {
                ">" => return &mut node.tail,
                "*" => node.any.get_or_insert_default(),
                literal => node.literal.entry(literal.to_owned()).or_default(),
            };
        }
        &mut node.here
    }

    pub fn visit<'a>(&'a self, subject: &str, found: &mut impl FnMut(&'a T)) {
        if let Some(value) = &self.tail {
            found(value);
        }
        // This runs for every output, and `split_once` sets up a search that costs more than reading a short token.
        let (token, rest) = match subject.bytes().position(|byte| byte == b'.') {
            Some(dot) => (&subject[..dot], Some(&subject[dot + 1..])),
            None => (subject, None),
        };
        for node in self.literal.get(token).into_iter().chain(self.any.as_deref()) {
            match (rest, &node.here) {
                (Some(rest), _) => node.visit(rest, found),
                (None, Some(value)) => found(value),
                (None, None) => {}
            }
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn random_pattern(rng: &mut fastrand::Rng) -> Pattern {
        let mut tokens: Vec<_> = (0..rng.usize(1..4)).map(|_| rng.choice(["a", "b", "*"]).unwrap()).collect();
        if rng.u8(..4) == 0 {
            *tokens.last_mut().unwrap() = ">";
        }
        tokens.join(".").parse().unwrap()
    }

    /// Every subject of up to four tokens, one of which no pattern names.
    pub fn all_subjects() -> Vec<String> {
        let mut all = vec!["a".to_owned(), "b".into(), "c".into()];
        for shorter in 0..39 {
            all.extend(["a", "b", "c"].map(|token| format!("{}.{token}", all[shorter])));
        }
        all
    }

    #[test]
    fn cover_overlap_and_merging_agree_with_the_subjects_matched() {
        let mut rng = fastrand::Rng::with_seed(1);
        let subjects = all_subjects();
        for _ in 0..500 {
            let [a, b, c] = [(); 3].map(|()| random_pattern(&mut rng));
            assert_eq!(a.covers(&b), subjects.iter().all(|s| a.captures(s) || !b.captures(s)), "{a} covers {b}");
            assert_eq!(a.overlaps(&b), subjects.iter().any(|s| a.captures(s) && b.captures(s)), "{a} overlaps {b}");
            let merged = without_overlaps([a.clone(), b.clone(), c.clone()]);
            assert!([a, b, c].iter().all(|wanted| merged.iter().any(|pattern| pattern.covers(wanted))));
            assert!(subjects.iter().all(|s| merged.iter().filter(|pattern| pattern.captures(s)).count() <= 1));
        }
    }

    #[test]
    fn a_leading_wildcard_leaves_reserved_subjects_alone() {
        for subject in ["$JS.API", "_INBOX.x", "sandpost.shop"] {
            assert!(!Pattern::trusted(">").matches(subject) && !Pattern::trusted("*.*").matches(subject));
            assert!(Pattern::trusted(subject).matches(subject));
        }
        assert!(Pattern::trusted(">").matches("sandposts.x"));
    }

    #[test]
    fn malformed_subjects_and_patterns_are_refused() {
        for subject in ["", "a..b", "a.", "a b", "a\u{a0}b", "a\r\nPUB", "a.*", "a.>", &"a".repeat(1025)] {
            assert!(check_literal(subject).is_err(), "{subject:?}");
        }
        for pattern in ["a.>.b", "orders*", ">.>"] {
            assert!(pattern.parse::<Pattern>().is_err(), "{pattern}");
        }
        assert_eq!(check_literal("größe.a*b"), Ok(()));
    }
}
