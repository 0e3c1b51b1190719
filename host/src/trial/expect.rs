//! Compares what came of a case with what it expects. Both are written out as text, so that a mismatch is a diff.

use std::fmt::Write;

use sandpost_core::{event::Post, header::Header, job::Failed, line::Line, text::one_line};
use serde_json::Value;

use super::{
    case::{ExpectedFailure, Written},
    line_diff,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Payload {
    Hidden,
    Exact,
    /// If it is JSON, whatever its spacing, key order and spelling of numbers.
    Meaning,
}

pub fn describe(post: &Post, shows: impl Fn(&Header) -> bool, payload: Payload) -> String {
    let (mut text, mut headers) = (format!("{}\n", post.subject), post.headers.clone());
    sandpost_core::header::sort(&mut headers);
    headers
        .iter()
        .filter(|header| shows(header))
        .for_each(|header| _ = writeln!(text, "  {}: {}", header.name, one_line(&header.value)));
    let body = match (payload, serde_json::from_slice(&post.payload), str::from_utf8(&post.payload)) {
        (Payload::Hidden, ..) => return text,
        (Payload::Meaning, Ok(json), _) => format!("{:#}", normalised(json)),
        (.., Ok(plain)) => format!("text {plain:?}"),
        _ => format!("base64 {}", Line::from(post).base64.unwrap_or_default()),
    };
    body.lines().for_each(|line| _ = writeln!(text, "  {}", one_line(line)));
    text
}

fn normalised(json: Value) -> Value {
    match json {
        Value::Array(items) => items.into_iter().map(normalised).collect(),
        Value::Object(mut fields) => {
            fields.sort_keys();
            fields.into_iter().map(|(key, value)| (key, normalised(value))).collect()
        }
        Value::Number(number) if number.is_f64() => number
            .as_f64()
            .filter(|real| real.fract() == 0.0 && real.abs() < 2f64.powi(53))
            .map_or(Value::Number(number), |whole| (whole as i64).into()),
        other => other,
    }
}

/// Only the headers that an expected message lists are compared, and its payload only if it has one.
pub fn outputs(expected: &[Written], posted: &[Post]) -> Result<(), String> {
    let view = |post: &Post, like: Option<&Written>| match like {
        Some(like) => {
            let payload = if like.data.is_some() {
                Payload::Meaning
            } else if like.has_payload() {
                Payload::Exact
            } else {
                Payload::Hidden
            };
            describe(post, |header| like.headers.contains_key(header.name.as_str()), payload)
        }
        None => describe(post, |header| !header.is_reserved(), Payload::Meaning),
    };
    let wanted = expected
        .iter()
        .map(|like| like.to_post().map(|post| view(&post, Some(like))))
        .collect::<Result<String, _>>()?;
    let got: String = posted.iter().enumerate().map(|(index, post)| view(post, expected.get(index))).collect();
    if wanted == got {
        Ok(())
    } else {
        Err(format!("other messages were posted (- expected, + posted):\n{}", line_diff(&wanted, &got)))
    }
}

pub fn failures(expected: &[ExpectedFailure], failed: &[Failed]) -> Vec<String> {
    let mut complaints = Vec::new();
    for index in 0..expected.len().max(failed.len()) {
        match (expected.get(index), failed.get(index)) {
            (Some(expected), Some(failed)) if expected.fits(failed) => {}
            (Some(expected), None) => complaints.push(format!("expected a failure{expected}, but there was none")),
            (Some(expected), Some(failed)) => {
                complaints.push(format!("expected a failure{expected}, but {}", tell(failed)))
            }
            (None, failed) => complaints.extend(failed.map(tell)),
        }
    }
    complaints
}

fn tell(Failed { route, failure, .. }: &Failed) -> String {
    let plugin = if failure.plugin.is_empty() { String::new() } else { format!(" in `{}`", failure.plugin) };
    let details = failure.reason.lines().chain(failure.stderr.lines()).map(one_line);
    format!("route `{route}` failed{plugin} ({}): {}", failure.kind, details.collect::<Vec<_>>().join("\n  "))
}

impl ExpectedFailure {
    fn fits(&self, failed: &Failed) -> bool {
        self.route.as_ref().is_none_or(|route| *route == failed.route)
            && self.plugin.as_ref().is_none_or(|plugin| *plugin == failed.failure.plugin)
            && self.kind.is_none_or(|kind| kind == failed.failure.kind)
            && self.error.as_ref().is_none_or(|part| failed.failure.reason.contains(part))
    }
}

impl std::fmt::Display for ExpectedFailure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = self.kind.map(|kind| kind.to_string());
        let parts = [("on route", &self.route), ("in", &self.plugin), ("of kind", &kind), ("saying", &self.error)];
        parts
            .into_iter()
            .filter_map(|(word, part)| Some((word, part.as_ref()?)))
            .try_for_each(|(word, part)| write!(f, " {word} `{part}`"))
    }
}
