//! Turning other people's text and values into text that is safe to show.

use std::borrow::Cow;

pub const CURLY_QUOTES: [char; 5] = ['“', '”', '„', '‘', '’'];

/// Cuts `text` to at most `limit` bytes, marking the cut.
pub fn cut(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    let end = text.floor_char_boundary(limit.saturating_sub('…'.len_utf8()));
    format!("{}…", &text[..end]).into()
}

/// Escapes whatever could start a new line or steer a terminal.
pub fn one_line(text: &str) -> Cow<'_, str> {
    let steers = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if steers(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped.into()
}

/// A short, quoted, single-line form of `text` for an error message.
pub fn quoted(text: &str) -> String {
    format!("`{}`", one_line(&cut(text, 120)))
}

/// What to add to a syntax error in `line` if a word processor has been at it.
pub fn typography_hint(line: &str) -> &'static str {
    if line.contains(CURLY_QUOTES) {
        "; the line has curly quotes, where straight ones may be needed"
    } else if line.contains('\u{a0}') {
        "; the line has a no-break space, where a plain one may be needed"
    } else {
        ""
    }
}

/// The choice that `typed` was most likely meant to be.
pub fn nearest<'a>(typed: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = cut(typed, 64).to_lowercase();
    let scored = choices.into_iter().map(|choice| (strsim::jaro_winkler(&typed, choice), choice));
    scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, choice)| choice)
}

/// JSON has no dates, so they become strings.
pub fn toml_as_json(value: toml::Value) -> serde_json::Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) => number.into(),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(date) => date.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(toml_as_json).collect(),
        toml::Value::Table(table) => table.into_iter().map(|(key, value)| (key, toml_as_json(value))).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_keeps_whole_characters_within_the_limit() {
        assert_eq!(cut("ééééé", 8), "éé…");
        assert_eq!(cut("short", 5), "short");
    }

    #[test]
    fn line_breaks_and_terminal_codes_become_text() {
        assert_eq!(one_line("a\r\nb\x1b[0m\u{2028}é"), "a\\r\\nb\\u{1b}[0m\\u{2028}é");
    }
}
