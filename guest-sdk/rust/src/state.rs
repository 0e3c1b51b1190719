//! Keys and values in the NATS KV buckets that `allow.state` names.
//!
//! A write takes effect at once and is not undone if the event then fails, so a retry sees it. To do something once
//! per event, key it by the event's id.

use serde::{Deserialize, Serialize};

pub use crate::bindings::api::state::Entry;
use crate::host::state as host;
use crate::{CallError, Failure, Result, json};

/// A bucket, by name. A key is letters, digits and `-/_=`, in parts joined by dots; [`escape`] makes one of any text.
#[derive(Clone, Copy, Debug)]
pub struct Bucket<'a>(&'a str);

impl<'a> Bucket<'a> {
    /// Names a bucket. The grant is checked at each call.
    pub const fn new(name: &'a str) -> Self {
        Self(name)
    }

    /// The key's value and revision.
    pub fn get(self, key: &str) -> Result<Option<Entry>, CallError> {
        host::get(self.0, key)
    }

    /// The key's value, read as JSON.
    pub fn get_json<T: for<'de> Deserialize<'de>>(self, key: &str) -> Result<Option<T>> {
        self.get(key)?.map(|entry| entry.json()).transpose()
    }

    /// Writes the key and returns its new revision.
    pub fn set(self, key: &str, value: impl AsRef<[u8]>) -> Result<u64, CallError> {
        host::set(self.0, key, value.as_ref())
    }

    /// Writes `value` as JSON and returns the key's new revision.
    pub fn set_json(self, key: &str, value: &(impl Serialize + ?Sized)) -> Result<u64> {
        Ok(self.set(key, json::write(value)?)?)
    }

    /// Deletes the key, whether it is there or not.
    pub fn delete(self, key: &str) -> Result<(), CallError> {
        host::delete(self.0, key)
    }

    /// The keys that start with `prefix`, sorted.
    pub fn list_keys(self, prefix: &str) -> Result<Vec<String>, CallError> {
        host::list_keys(self.0, prefix)
    }

    /// Adds to a value stored as decimal text, atomically, and returns the sum. A missing key counts as 0.
    pub fn increment(self, key: &str, by: i64) -> Result<i64, CallError> {
        host::increment(self.0, key, by)
    }

    /// Writes only if the key is at `revision` or, with `None`, is absent.
    /// Returns the new revision, or `None` if the key was otherwise.
    pub fn compare_and_set(
        self,
        key: &str,
        value: impl AsRef<[u8]>,
        revision: Option<u64>,
    ) -> Result<Option<u64>, CallError> {
        host::compare_and_set(self.0, key, value.as_ref(), revision)
    }
}

impl Entry {
    /// The value as JSON. One that does not fit fails with a retry, and names the field.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        json::parse(&self.value).map_err(|misfit| Failure::retry(misfit.describe("the stored value")))
    }
}

/// Makes any text one part of a key. Different texts give different parts.
///
/// Each byte but a letter, a digit and `-/_` becomes `=` and two hex digits. The empty text becomes `=`.
pub fn escape(text: &str) -> String {
    if text.is_empty() {
        return "=".into();
    }
    let mut part = String::with_capacity(text.len());
    for byte in text.bytes() {
        match is_plain(byte) {
            true => part.push(byte.into()),
            false => part += &format!("={byte:02X}"),
        }
    }
    part
}

pub(crate) fn is_plain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-/_".contains(&byte)
}
