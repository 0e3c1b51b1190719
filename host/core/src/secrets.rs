//! Keeping the manifest's secrets out of whatever the host shows or stores.

use std::{borrow::Cow, fmt};

/// A shorter value would blank ordinary words and numbers, and so give itself away.
const MIN_SECRET_CHARS: usize = 4;
/// How many `…` marks in one text are checked for a cut secret. The host's errors have no more, and a guest could
/// write a great many.
const MOST_CUTS: usize = 8;
const MASK: &str = "[secret]";

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secrets {
    /// Longest first, so that a secret that holds another is blanked whole.
    spellings: Vec<String>,
}

impl Secrets {
    /// Adds a secret as a guest is likely to print it: whole, a line at a time, in JSON, in a debug dump, or in a URL.
    pub fn add(&mut self, secret: &str) {
        for plain in secret.lines().chain([secret]).map(str::trim).filter(|it| it.chars().count() >= MIN_SECRET_CHARS) {
            let json = serde_json::Value::from(plain).to_string();
            let in_url = url::form_urlencoded::byte_serialize(plain.as_bytes()).collect();
            let in_json = json[1..json.len() - 1].to_owned();
            self.spellings.extend([plain.to_owned(), in_json, plain.escape_debug().to_string(), in_url]);
        }
        self.spellings.sort_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
        self.spellings.dedup();
    }

    /// The longest secret's length. Text must be kept this far past a cut for a secret across the cut to be seen.
    pub fn reach(&self) -> usize {
        self.spellings.first().map_or(0, String::len)
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::from(text);
        for secret in &self.spellings {
            if text.contains(secret.as_str()) {
                text = text.replace(secret.as_str(), MASK).into();
            }
        }
        if self.spellings.is_empty() || !text.contains('…') {
            return text;
        }
        let pieces = text.split_inclusive('…').enumerate();
        pieces
            .map(|(index, piece)| if index < MOST_CUTS { self.redact_before_cut(piece) } else { piece.into() })
            .collect::<String>()
            .into()
    }

    /// An error quotes a subject or a key only so far, and the cut may fall inside a secret.
    fn redact_before_cut<'a>(&self, piece: &'a str) -> Cow<'a, str> {
        let Some(kept) = piece.strip_suffix('…') else { return piece.into() };
        let begins_secret = |at: &usize| self.spellings.iter().any(|secret| secret.starts_with(&kept[*at..]));
        let starts = kept.char_indices().rev().skip(MIN_SECRET_CHARS - 1).take(self.reach()).map(|(at, _)| at);
        starts.filter(begins_secret).last().map_or(piece.into(), |at| format!("{}{MASK}…", &kept[..at]).into())
    }

    /// Redacts the start of `text` and cuts it to `limit` bytes, leaving no piece of a secret at the cut.
    pub fn excerpt(&self, text: &str, limit: usize) -> String {
        let mut end = text.floor_char_boundary(limit);
        let around = &text[..text.ceil_char_boundary(end + self.reach())];
        for secret in &self.spellings {
            let across = around.match_indices(secret.as_str()).find(|(at, _)| *at < end && at + secret.len() > end);
            end = across.map_or(end, |(at, _)| at);
        }
        let ellipsis = if end < text.len() { "…" } else { "" };
        format!("{}{ellipsis}", self.redact(&text[..end]))
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_blanked_in_each_spelling() {
        let mut secrets = Secrets::default();
        secrets.add("pa\"ss word");
        secrets.add("first line\nsecond line");
        secrets.add("1");
        let text = r#"pa"ss word, {"k":"pa\"ss word"}, ?k=pa%22ss+word, second line, 1"#;
        assert_eq!(secrets.redact(text), r#"[secret], {"k":"[secret]"}, ?k=[secret], [secret], 1"#);
    }

    #[test]
    fn a_cut_through_a_secret_shows_none_of_it() {
        let mut secrets = Secrets::default();
        secrets.add("hunter2hunter3");
        assert_eq!(secrets.excerpt("key=hunter2hunter3 and more", 10), "key=…");
        assert_eq!(secrets.excerpt("key=hunter2hunter3", 100), "key=[secret]");
        assert_eq!(secrets.redact("may not post to `a.hunter2h…`: no…"), "may not post to `a.[secret]…`: no…");
    }
}
