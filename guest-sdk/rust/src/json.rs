//! Reads and writes JSON, and says where a document does not fit its type.

use serde::{Deserialize, Serialize};

use crate::{Failure, Result};

/// Why a document could not be read as some type.
pub struct Misfit {
    verdict: &'static str,
    path: Option<String>,
    cause: String,
}

#[inline]
pub fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Misfit> {
    // Checking UTF-8 once is cheaper than `from_slice`, which checks string by string.
    let text = str::from_utf8(bytes).map_err(|error| Misfit::not_json(&error))?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    serde_json::from_str(text).or_else(|error| parse_mended(text, &error))
}

/// JavaScript writes a lone surrogate for a string that was cut inside an emoji, and a Rust string cannot hold one.
#[cold]
fn parse_mended<'a, T: Deserialize<'a>>(text: &'a str, error: &serde_json::Error) -> Result<T, Misfit> {
    let mended = replace_lone_surrogates(text);
    if error.is_data() || mended == text.as_bytes() {
        return Err(Misfit::locate::<T>(text, error));
    }
    // A reader lends nothing, so the value can outlive the copy.
    let mut json = serde_json::Deserializer::from_reader(mended.as_slice());
    let value = T::deserialize(&mut json).and_then(|value| json.end().map(|()| value));
    value.map_err(|error| Misfit::at(None, &error))
}

fn replace_lone_surrogates(text: &str) -> Vec<u8> {
    const REPLACEMENT: &[u8] = br"\ufffd";
    let escape_at =
        |at: usize| u16::from_str_radix(text.get(at..at + REPLACEMENT.len())?.strip_prefix(r"\u")?, 16).ok();
    let mut bytes = text.as_bytes().to_vec();
    let mut at = 0;
    while at < bytes.len() {
        match escape_at(at) {
            Some(0xd800..0xdc00) if matches!(escape_at(at + REPLACEMENT.len()), Some(0xdc00..0xe000)) => {
                at += REPLACEMENT.len();
            }
            Some(0xd800..0xe000) => bytes[at..at + REPLACEMENT.len()].copy_from_slice(REPLACEMENT),
            _ => {}
        }
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    bytes
}

/// Parses what a service answered. The service may be mended, so a misfit is worth a retry.
pub fn parse_response<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    parse(bytes).map_err(|misfit| Failure::retry(misfit.describe("the response")))
}

#[inline]
pub fn write(value: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|error| Failure::reject(format_args!("cannot write JSON: {error}")))
}

impl Misfit {
    fn not_json(error: &dyn std::error::Error) -> Self {
        Self { verdict: "is not JSON", path: None, cause: error.to_string() }
    }

    /// Tracking the path allocates for every key, so it runs only after the fast parse has failed.
    #[cold]
    fn locate<'a, T: Deserialize<'a>>(text: &'a str, error: &serde_json::Error) -> Self {
        if !error.is_data() {
            return Self::not_json(error);
        }
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text));
        let path = tracked.err().filter(|error| error.path().iter().len() > 0).map(|error| error.path().to_string());
        Self::at(path, error)
    }

    fn at(path: Option<String>, error: &serde_json::Error) -> Self {
        if error.is_data() {
            Self { verdict: "does not fit", path, cause: error.to_string() }
        } else {
            Self::not_json(error)
        }
    }

    /// Keeps only what was expected, since serde quotes the value that it found and that may be a secret.
    pub fn without_values(mut self) -> Self {
        let cause = self.cause.rsplit_once(" at line ").map_or(self.cause.as_str(), |(cause, _)| cause);
        self.cause = match cause.rsplit_once(", expected ") {
            Some((_, expected)) => format!("expected {expected}"),
            None if cause.starts_with("missing field") => cause.to_owned(),
            None => "the value is not valid".to_owned(),
        };
        self
    }

    pub fn describe(&self, document: &str) -> String {
        let Self { verdict, path, cause } = self;
        match path {
            Some(path) => format!("{document} {verdict} at `{path}`: {cause}"),
            None => format!("{document} {verdict}: {cause}"),
        }
    }
}
