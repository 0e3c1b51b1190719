//! Buckets in memory, with the rules of NATS KV for keys and revisions.

use std::collections::BTreeMap;

use super::{FAKE, error};
use crate::state::{Entry, is_plain};
use crate::{CallError, ErrorKind};

type Answer<T> = Result<T, CallError>;

#[derive(Default)]
pub struct Store {
    buckets: BTreeMap<String, Contents>,
    pub calls_before_outage: Option<usize>,
}

#[derive(Default)]
struct Contents {
    entries: BTreeMap<String, Entry>,
    /// Revisions count the bucket's writes, not the key's.
    revision: u64,
}

impl Contents {
    fn put(&mut self, key: &str, value: &[u8]) -> u64 {
        self.revision += 1;
        self.entries.insert(key.into(), Entry { value: value.into(), revision: self.revision });
        self.revision
    }
}

pub fn get(bucket: &str, key: &str) -> Answer<Option<Entry>> {
    with_key(bucket, key, |contents| contents.entries.get(key).cloned())
}

pub fn set(bucket: &str, key: &str, value: &[u8]) -> Answer<u64> {
    with_key(bucket, key, |contents| contents.put(key, value))
}

pub fn delete(bucket: &str, key: &str) -> Answer<()> {
    with_key(bucket, key, |contents| {
        contents.revision += 1;
        contents.entries.remove(key);
    })
}

pub fn list_keys(bucket: &str, prefix: &str) -> Answer<Vec<String>> {
    with_bucket(bucket, |contents| contents.entries.keys().filter(|key| key.starts_with(prefix)).cloned().collect())
}

pub fn increment(bucket: &str, key: &str, by: i64) -> Answer<i64> {
    let sum = with_key(bucket, key, |contents| {
        let text = contents.entries.get(key).map_or(Ok("0"), |entry| str::from_utf8(&entry.value)).ok()?;
        let sum = text.parse::<i64>().ok()?.checked_add(by)?;
        contents.put(key, sum.to_string().as_bytes());
        Some(sum)
    })?;
    sum.ok_or_else(|| error(ErrorKind::Invalid, format!("`{key}` is not a whole number that {by} can be added to")))
}

pub fn compare_and_set(bucket: &str, key: &str, value: &[u8], revision: Option<u64>) -> Answer<Option<u64>> {
    with_key(bucket, key, |contents| {
        let current = contents.entries.get(key).map(|entry| entry.revision);
        (current == revision).then(|| contents.put(key, value))
    })
}

fn with_key<T>(bucket: &str, key: &str, action: impl FnOnce(&mut Contents) -> T) -> Answer<T> {
    let valid = |part: &str| !part.is_empty() && part.bytes().all(|byte| is_plain(byte) || byte == b'=');
    if !key.split('.').all(valid) {
        let rule = "use letters, digits and `-/_=`, in parts joined by dots";
        return Err(error(ErrorKind::Invalid, format!("{key:?} is not a valid key: {rule}")));
    }
    with_bucket(bucket, action)
}

fn with_bucket<T>(bucket: &str, action: impl FnOnce(&mut Contents) -> T) -> Answer<T> {
    FAKE.with_borrow_mut(|fake| {
        let store = &mut fake.store;
        let down = store.calls_before_outage == Some(0);
        store.calls_before_outage = store.calls_before_outage.and_then(|calls| calls.checked_sub(1));
        match down {
            true => Err(error(ErrorKind::Unavailable, "the test failed this call to state")),
            false => Ok(action(store.buckets.entry(bucket.into()).or_default())),
        }
    })
}
