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
    serde_json::from_str(text).map_err(|error| Misfit::locate::<T>(text, &error))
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
        Self { verdict: "does not fit", path, cause: error.to_string() }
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
