//! Reads a payload as the value of `data`.
//!
//! `serde_json` walks the objects and arrays, and gives everything else as raw text. Left to read that itself, it
//! rounds long numbers, and refuses huge exponents, lone surrogates and deep nesting, all of which are JSON.

use std::{borrow::Cow, cell::Cell, collections::BTreeSet, fmt, sync::Arc};

use cel::common::types::CelBytes;
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{
    Reads,
    budget::{ALLOCATION_STEPS, Budget, SCANNED_BYTES},
    number::Number,
    value::{Key, Map, Value},
};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// As deep as `serde_json` walks. What lies deeper is kept as the bytes of its text.
const MAX_DEPTH: usize = 127;

pub fn read(payload: &[u8], reads: &Reads, budget: &Budget) -> serde_json::Result<Value> {
    let json = payload.strip_prefix(BYTE_ORDER_MARK).unwrap_or(payload);
    if json.is_empty() {
        return Ok(Value::Null);
    }
    let only = if let Reads::Fields(fields) = reads { Some(fields) } else { None };
    let reader = Reader { budget, json, position: &Cell::new(0), depth: 0, only };
    reader.spend(json.len() / SCANNED_BYTES)?;
    let mut deserializer = serde_json::Deserializer::from_slice(json);
    let value = reader.deserialize(&mut deserializer)?;
    deserializer.end().map(|()| value)
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    budget: &'a Budget,
    json: &'a [u8],
    /// Just past the latest key, scalar or opening bracket. Serde cannot peek, so this tells what comes next.
    position: &'a Cell<usize>,
    depth: usize,
    /// The fields of the outermost object to keep, if not all. The others are skipped without being built.
    only: Option<&'a BTreeSet<String>>,
}

impl Reader<'_> {
    /// Steps into the next value if it is an object or an array.
    fn enter_container(self) -> bool {
        let rest = &self.json[self.position.get()..];
        let start =
            rest.iter().position(|byte| !matches!(byte, b' ' | b'\t' | b'\r' | b'\n' | b',' | b':' | b']' | b'}'));
        let Some(start) = start.filter(|&start| matches!(rest[start], b'[' | b'{')) else { return false };
        self.position.update(|position| position + start + 1);
        true
    }

    fn step_over(self, raw: &RawValue) -> &str {
        let text = raw.get();
        self.position.set(text.as_ptr().addr() + text.len() - self.json.as_ptr().addr());
        text
    }

    fn inner(self) -> Self {
        Self { depth: self.depth + 1, only: None, ..self }
    }

    fn spend<E: de::Error>(self, steps: usize) -> Result<(), E> {
        self.budget.spend(steps).map_err(E::custom)
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.spend(2 * ALLOCATION_STEPS)?;
        if self.depth < MAX_DEPTH && self.enter_container() {
            return deserializer.deserialize_any(self);
        }
        let text = self.step_over(Deserialize::deserialize(deserializer)?);
        self.spend(text.len() / SCANNED_BYTES)?;
        Ok(match text.as_bytes()[0] {
            b'n' => Value::Null,
            b't' => Value::Bool(true),
            b'f' => Value::Bool(false),
            b'"' => Value::String(unquote(text)?.into()),
            b'[' | b'{' => Value::Opaque(Arc::new(CelBytes::from(text.as_bytes().to_vec()))),
            _ => Value::Number(Number::from_json(text)),
        })
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Value, A::Error> {
        let mut items: Vec<Value> = Vec::new();
        while let Some(item) = array.next_element_seed(self.inner())? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Value, A::Error> {
        let mut entries: Vec<(Key, Value)> = Vec::new();
        while let Some(raw) = object.next_key()? {
            self.spend(ALLOCATION_STEPS)?;
            let name = unquote(self.step_over(raw))?;
            if self.only.is_none_or(|fields| fields.contains(&*name)) {
                entries.push((Key::String(name.into()), object.next_value_seed(self.inner())?));
            } else {
                // Only the outermost object skips, so a key or the end comes next, and `position` is right again.
                object.next_value::<IgnoredAny>()?;
            }
        }
        Map::within(self.budget, entries).map(Value::from).map_err(de::Error::custom)
    }
}

/// A lone surrogate becomes U+FFFD, since a CEL string cannot hold one.
fn unquote<E: de::Error>(quoted: &str) -> Result<Cow<'_, str>, E> {
    if !quoted.as_bytes().contains(&b'\\') {
        return Ok(quoted[1..quoted.len() - 1].into());
    }
    let unescaped: bytes::Bytes = serde_json::from_str(quoted).map_err(E::custom)?;
    let mut text = String::with_capacity(unescaped.len());
    for chunk in unescaped.utf8_chunks() {
        text.push_str(chunk.valid());
        // A surrogate is three invalid bytes, of which only the first is this one.
        if chunk.invalid() == [0xed] {
            text.push(char::REPLACEMENT_CHARACTER);
        }
    }
    Ok(text.into())
}
