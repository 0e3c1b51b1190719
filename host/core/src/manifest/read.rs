//! Reads TOML into typed keys, going on after a mistake so that all are reported, each with its place.

use std::ops::Range;

use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{Problem, Remark};
use crate::text::{nearest, typography_hint};

/// Each problem costs another pass, and nobody reads past this many.
const MAX_PROBLEMS: usize = 50;

/// The keys that lead to a value, from the top of the file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyPath(Vec<String>);

/// The keys whose values name plugins.
const PLUGIN_KEYS: [&str; 4] = ["handler", "steps", "interceptors", "on_error"];

impl KeyPath {
    pub fn new<'a>(keys: impl IntoIterator<Item = &'a str>) -> Self {
        Self(keys.into_iter().map(str::to_owned).collect())
    }

    pub fn of_route(path: &str) -> Self {
        Self::new(path.split('.').flat_map(|name| ["route", name]))
    }

    pub fn join(&self, key: &str) -> Self {
        Self::new(self.0.iter().map(String::as_str).chain([key]))
    }
}

/// A manifest's text, parsed far enough to find places in it.
pub struct Source<'t>(Spanned<DeTable<'t>>);

impl<'t> Source<'t> {
    pub fn parse(text: &'t str) -> Result<Self, Problem> {
        DeTable::parse(text).map(Self).map_err(|error| {
            let line = error.span().and_then(|span| text.lines().nth(text.get(..span.start)?.matches('\n').count()));
            Problem {
                message: format!("{}{}", error.message(), typography_hint(line.unwrap_or_default())),
                span: error.span(),
            }
        })
    }

    pub(super) fn table(&self) -> Spanned<DeTable<'t>> {
        self.0.clone()
    }

    /// Gives a remark the span of its key or, if the key is not written, of the nearest table around it.
    pub fn locate(&self, remark: Remark) -> Problem {
        Problem { span: self.find(&remark.key).0, message: remark.message }
    }

    /// Gives a message the span of the first string that names `plugin`.
    pub fn locate_plugin(&self, plugin: &str, message: String) -> Problem {
        fn in_value(value: &Spanned<DeValue<'_>>, plugin: &str) -> Option<Range<usize>> {
            match value.get_ref() {
                DeValue::String(name) => (name == plugin).then(|| value.span()),
                other => other.as_array()?.iter().find_map(|item| in_value(item, plugin)),
            }
        }
        fn in_table(table: &DeTable<'_>, plugin: &str) -> Option<Range<usize>> {
            let routes = table.get("route").and_then(|routes| routes.get_ref().as_table());
            let mut nested = routes.into_iter().flatten().filter_map(|(_, route)| route.get_ref().as_table());
            PLUGIN_KEYS
                .iter()
                .find_map(|key| in_value(table.get(*key)?, plugin))
                .or_else(|| nested.find_map(|route| in_table(route, plugin)))
        }
        Problem { span: in_table(self.0.get_ref(), plugin), message }
    }

    /// Whether one of `problems` is with a key directly in the table at `path`.
    pub(super) fn has_problem_under(&self, path: &KeyPath, problems: &[Problem]) -> bool {
        let spans = || problems.iter().filter_map(|problem| problem.span.as_ref());
        let table = self.find(path).1;
        table.into_iter().flatten().any(|(key, value)| spans().any(|span| entry_contains(key.span(), value, span)))
    }

    fn find(&self, path: &KeyPath) -> (Option<Range<usize>>, Option<&DeTable<'t>>) {
        let mut span = None;
        let mut table = Some(self.0.get_ref());
        for name in &path.0 {
            let Some((key, value)) = table.and_then(|table| table.get_key_value(name.as_str())) else { break };
            span = Some(key.span());
            table = value.get_ref().as_table();
        }
        (span, table)
    }
}

/// Reads any TOML file with the manifest's kind of error messages.
pub fn read_leniently<T: DeserializeOwned>(text: &str) -> Result<T, Vec<Problem>> {
    let mut problems = Vec::new();
    let read = leniently(Source::parse(text).map_err(|problem| vec![problem])?.0, &mut problems);
    read.filter(|_| problems.is_empty()).ok_or(problems)
}

/// Deserialises, dropping each faulty key and trying again.
pub(super) fn leniently<T: DeserializeOwned>(
    mut table: Spanned<DeTable<'_>>,
    problems: &mut Vec<Problem>,
) -> Option<T> {
    while problems.len() < MAX_PROBLEMS {
        let error = match T::deserialize(table.clone().into_deserializer()) {
            Ok(spec) => return Some(spec),
            Err(error) => error,
        };
        // The missing key is one that was dropped as faulty, and has its problem already.
        if error.message().starts_with("missing field") && !problems.is_empty() {
            return None;
        }
        let dropped = error
            .span()
            .filter(|_| !error.message().starts_with("missing field"))
            .and_then(|span| drop_key(table.get_mut(), &span));
        // A value that could not be expanded has its problem already.
        if !problems.iter().any(|known| known.span == error.span()) {
            problems.push(Problem { message: reword(error.message(), dropped.as_deref()), span: error.span() });
        }
        dropped?;
    }
    None
}

/// Removes the innermost entry that `span` lies in, and returns its key.
fn drop_key(table: &mut DeTable<'_>, span: &Range<usize>) -> Option<String> {
    let mut tables = table.iter_mut().flat_map(|(_, value)| tables_in(value.get_mut()));
    if let Some(key) = tables.find_map(|inner| drop_key(inner, span)) {
        return Some(key);
    }
    let key = table.iter().find(|(key, value)| entry_contains(key.span(), value, span))?.0.get_ref().to_string();
    table.remove(key.as_str());
    Some(key)
}

fn tables_in<'v, 't>(value: &'v mut DeValue<'t>) -> Vec<&'v mut DeTable<'t>> {
    match value {
        DeValue::Table(table) => vec![table],
        DeValue::Array(items) => items.iter_mut().flat_map(|item| tables_in(item.get_mut())).collect(),
        _ => Vec::new(),
    }
}

fn entry_contains(key: Range<usize>, value: &Spanned<DeValue<'_>>, span: &Range<usize>) -> bool {
    [key, value.span()].iter().any(|outer| outer.start <= span.start && span.end <= outer.end)
}

/// Puts serde's messages in the manifest's terms.
fn reword(message: &str, key: Option<&str>) -> String {
    let mut names = message.split('`').skip(1).step_by(2);
    if message.starts_with("unknown field") {
        let typed = key.unwrap_or_default();
        let valid = names.skip(1).collect::<Vec<_>>();
        return match nearest(typed, valid.iter().copied()) {
            Some(guess) => format!("unknown key `{typed}`; did you mean `{guess}`?"),
            None => format!("unknown key `{typed}`; the keys here are `{}`", valid.join("`, `")),
        };
    }
    let message = match key {
        _ if message.starts_with("unknown variant") => {
            format!("`{}` is not one of `{}`", names.next().unwrap_or_default(), names.collect::<Vec<_>>().join("`, `"))
        }
        Some("steps") if message.starts_with("invalid type: sequence") => "lists nest only one level deep".to_owned(),
        _ => message
            .replace("a nonzero u32", "a whole number above 0")
            .replace("a nonzero u64", "a whole number above 0")
            .replace("missing field", "missing key")
            .replace("sequence", "list")
            .replace("type: map", "type: table"),
    };
    key.map_or(message.clone(), |key| format!("`{key}`: {message}"))
}
