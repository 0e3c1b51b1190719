//! The regular expressions of `matches`, and what they cost to compile and to run.

use regex_automata::meta::{Config, Regex};
use regex_syntax::hir::{Hir, HirKind};

use super::{budget::Budget, error::Error};

const MAX_COMPILED_BYTES: usize = 10 << 20;
/// What a lazy DFA costs for each byte, with room for the states that it builds on the way.
const LIKELY_STEPS_PER_BYTE: usize = 8;
const SEARCH_STEPS: usize = 8;
/// A class such as `\w` is three bytes, and hundreds of ranges.
const PARSE_STEPS_PER_BYTE: usize = 2_000;
/// Ignoring case in a class looks at every character that the class holds.
const CASE_FOLDING_STEPS: usize = 1_000_000;
/// High enough that the patterns which one event can afford fit in 64 MiB.
const STEPS_PER_COMPILED_BYTE: usize = 8;

#[derive(Debug)]
pub struct Pattern {
    regex: Regex,
    worst_steps_per_byte: usize,
    likely_steps_per_byte: usize,
}

impl Pattern {
    /// Compiles a pattern that the manifest spells out. The error names the mistake.
    pub fn literal(source: &str) -> Result<Self, String> {
        let syntax = regex_syntax::parse(source).map_err(|error| match error {
            regex_syntax::Error::Parse(error) => error.kind().to_string(),
            regex_syntax::Error::Translate(error) => error.kind().to_string(),
            other => other.to_string(),
        })?;
        let pattern = Self::build(&syntax, Config::new()).ok_or("it is too large")?;
        Ok(Self { likely_steps_per_byte: pattern.worst_steps_per_byte.min(LIKELY_STEPS_PER_BYTE), ..pattern })
    }

    /// Compiles a pattern that a publisher may have chosen, and so pays for the worst case throughout.
    pub fn computed(source: &str, budget: &Budget) -> Result<Self, Error> {
        let parse_steps = source.len() * PARSE_STEPS_PER_BYTE + folded_classes(source) * CASE_FOLDING_STEPS;
        let most_build_steps = MAX_COMPILED_BYTES * STEPS_PER_COMPILED_BYTE;
        budget.spend_likely(parse_steps, parse_steps + most_build_steps)?;
        let syntax = regex_syntax::parse(source).map_err(|_| Error::Pattern)?;
        // The faster engines take memory as they run, which nothing here could count.
        let plain = Config::new().hybrid(false).dfa(false).onepass(false).backtrack(false).auto_prefilter(false);
        let pattern = Self::build(&syntax, plain);
        budget
            .spend(pattern.as_ref().map_or(most_build_steps, |it| it.regex.memory_usage() * STEPS_PER_COMPILED_BYTE))?;
        pattern.ok_or(Error::Pattern)
    }

    fn build(syntax: &Hir, config: Config) -> Option<Self> {
        // A capture group would widen every state of the search, and only a yes or no is wanted.
        let config = config
            .nfa_size_limit(Some(MAX_COMPILED_BYTES))
            .which_captures(regex_automata::nfa::thompson::WhichCaptures::Implicit);
        let regex = Regex::builder().configure(config).build_from_hir(syntax).ok()?;
        let steps_per_byte = positions(syntax);
        Some(Self { regex, worst_steps_per_byte: steps_per_byte, likely_steps_per_byte: steps_per_byte })
    }

    pub fn is_match(&self, text: &str, budget: &Budget) -> Result<bool, Error> {
        let steps = |per_byte: usize| per_byte.saturating_mul(text.len() + 1).saturating_add(SEARCH_STEPS);
        budget.spend_likely(steps(self.likely_steps_per_byte), steps(self.worst_steps_per_byte))?;
        Ok(self.regex.is_match(text))
    }
}

/// How many positions in the pattern a search can be at, all at once.
fn positions(syntax: &Hir) -> usize {
    let inside = match syntax.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Repetition(it) => positions(&it.sub).saturating_mul(it.max.unwrap_or(it.min).max(1) as usize),
        other => other.subs().iter().map(positions).fold(0, usize::saturating_add),
    };
    inside.saturating_add(1)
}

/// At least as many as there are classes in which case is ignored.
fn folded_classes(source: &str) -> usize {
    let mut flags = source.split("(?").skip(1).flat_map(|group| group.chars().take_while(|c| !":)<".contains(*c)));
    if !flags.any(|flag| flag == 'i') {
        return 0;
    }
    ["[", "\\p", "\\P", "&&", "--", "~~"].into_iter().map(|mark| source.matches(mark).count()).sum()
}
