//! What a stream's subject transform makes of a pattern, so that a route can tell whether it would hear anything.

use serde::Deserialize;

use crate::subject::Pattern;

/// A stream's or a source's `subject_transform`, in the server's own syntax.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Transform {
    src: String,
    dest: String,
}

impl Transform {
    /// The subjects that it applies to.
    pub fn source(&self) -> Pattern {
        Pattern::trusted(if self.src.is_empty() { ">" } else { &self.src })
    }

    /// A pattern that covers what becomes of the `published` subjects that it applies to, if there are any.
    pub fn image(&self, published: &Pattern) -> Option<Pattern> {
        let source = self.source();
        let matched = intersection(&source, published)?;
        if self.dest.is_empty() {
            return Some(matched);
        }
        let pairs = || source.tokens().zip(matched.tokens());
        let wildcards: Vec<&str> = pairs().filter(|(token, _)| *token == "*").map(|(_, value)| value).collect();
        let mut tokens = Vec::new();
        for token in self.dest.split('.') {
            match Token::read(token) {
                Token::Literal => tokens.push(token),
                Token::Wildcard(number) => tokens.push(wildcards.get(number.wrapping_sub(1)).unwrap_or(&"*")),
                Token::AnyOne => tokens.push("*"),
                Token::Tail => tokens.extend(matched.tokens().skip(source.tokens().count() - 1)),
                Token::AnyNumber => {
                    tokens.push(">");
                    break;
                }
            }
        }
        Some(Pattern::trusted(tokens.join(".")))
    }

    /// Patterns that cover what a stream with this transform stores of the `published` subjects.
    pub fn stored(&self, published: &Pattern) -> Vec<Pattern> {
        let untouched = (!self.source().covers(published)).then(|| published.clone());
        self.image(published).into_iter().chain(untouched).collect()
    }
}

/// What one token of a destination stands for.
enum Token {
    Literal,
    /// The source's wildcard with this number, counted from 1.
    Wildcard(usize),
    /// One token that depends on the message, such as a partition.
    AnyOne,
    /// One or more, such as the pieces of a split.
    AnyNumber,
    Tail,
}

impl Token {
    fn read(token: &str) -> Self {
        if token == ">" {
            return Self::Tail;
        }
        if let Some(number) = token.strip_prefix('$').and_then(|digits| digits.parse().ok()) {
            return Self::Wildcard(number);
        }
        let call = token.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
        let Some((function, arguments)) = call.and_then(|call| call.split_once('(')) else { return Self::Literal };
        match function.trim().to_lowercase().as_str() {
            "wildcard" => arguments.trim_matches([' ', ')']).parse().map_or(Self::AnyOne, Self::Wildcard),
            "partition" | "random" | "left" | "right" => Self::AnyOne,
            _ => Self::AnyNumber,
        }
    }
}

/// The pattern of the subjects that both match.
pub fn intersection(first: &Pattern, second: &Pattern) -> Option<Pattern> {
    if !first.overlaps(second) {
        return None;
    }
    let mut tokens = Vec::new();
    for (index, pair) in first.tokens().zip(second.tokens()).enumerate() {
        match pair {
            (">", _) => tokens.extend(second.tokens().skip(index)),
            (_, ">") => tokens.extend(first.tokens().skip(index)),
            ("*", token) | (token, _) => tokens.push(token),
        }
    }
    Some(Pattern::trusted(tokens.join(".")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::subject::tests::{all_subjects, random_pattern};

    #[test]
    fn an_intersection_matches_exactly_what_both_patterns_do() {
        let mut rng = fastrand::Rng::with_seed(2);
        let subjects = all_subjects();
        for _ in 0..500 {
            let first = random_pattern(&mut rng);
            let second = random_pattern(&mut rng);
            let both = intersection(&first, &second);
            for subject in &subjects {
                let expected = first.captures(subject) && second.captures(subject);
                let found = both.as_ref().is_some_and(|both| both.captures(subject));
                assert_eq!(found, expected, "{first} and {second} on {subject}");
            }
        }
    }

    #[test]
    fn a_pattern_is_stored_as_each_form_of_destination_says() {
        for (src, dest, published, stored) in [
            ("in.*", "in.{{partition(4,1)}}.{{wildcard(1)}}", "in.*", "in.*.*"),
            ("in.*.*", "by.{{ Wildcard( 2 ) }}.$1", "in.a.b", "by.b.a"),
            ("in.>", "eu.>", "in.a.*", "eu.a.*"),
            ("", "eu.>", "in.a", "eu.in.a"),
            ("in.*", "in.{{split(1,-)}}.end", "in.a", "in.>"),
            ("in.a", "moved", "in.*", "moved in.*"),
            ("other", "moved", "in.*", "in.*"),
            ("in.a", "", "in.a", "in.a"),
        ] {
            let transform = Transform { src: src.into(), dest: dest.into() };
            let found: Vec<_> = transform.stored(&Pattern::trusted(published)).iter().map(Pattern::to_string).collect();
            assert_eq!(found.join(" "), stored, "{src} to {dest}");
        }
    }
}
