//! Reads a payload as the value of `data`.
//!
//! `serde_json` is asked only where each value begins and ends. Left to build values itself, it rounds long numbers,
//! and refuses huge exponents, lone surrogates and deep nesting, all of which are JSON.

use std::{borrow::Cow, collections::BTreeSet, fmt, sync::Arc};

use cel::common::types::CelBytes;
use serde::{
    Deserialize,
    de::{self, Deserializer as _, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Deserializer, value::RawValue};

use super::{
    Reads,
    budget::{ALLOCATION_STEPS, Budget, SCANNED_BYTES},
    number::Number,
    value::{Key, Map, Value},
};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Each level takes stack, and reads its text again.
const MAX_DEPTH: usize = 128;
const VALUE_STEPS: usize = 2 * ALLOCATION_STEPS;

pub fn read(payload: &[u8], reads: &Reads, budget: &Budget) -> serde_json::Result<Value> {
    let json = payload.strip_prefix(BYTE_ORDER_MARK).unwrap_or(payload);
    if json.is_empty() {
        return Ok(Value::Null);
    }
    let reader = Reader { budget, depth: 0, only: None };
    reader.spend(json.len() / SCANNED_BYTES)?;
    if !json.trim_ascii_start().starts_with(b"{") {
        return reader.value(serde_json::from_slice(json)?);
    }
    let only = if let Reads::Fields(fields) = reads { Some(fields) } else { None };
    let mut object = Deserializer::from_slice(json);
    let value = object.deserialize_map(Reader { only, ..reader })?;
    object.end().map(|()| value)
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    budget: &'a Budget,
    depth: usize,
    /// The fields to keep, if not all. The others are skipped without being built.
    only: Option<&'a BTreeSet<String>>,
}

impl Reader<'_> {
    fn value(self, raw: &RawValue) -> serde_json::Result<Value> {
        let text = raw.get();
        self.spend(VALUE_STEPS + text.len() / SCANNED_BYTES)?;
        let inner = Self { depth: self.depth + 1, only: None, ..self };
        Ok(match text.as_bytes()[0] {
            b'n' => Value::Null,
            b't' => Value::Bool(true),
            b'f' => Value::Bool(false),
            b'"' => Value::String(unquote(raw)?.into()),
            b'[' | b'{' if self.depth >= MAX_DEPTH => Value::Opaque(Arc::new(CelBytes::from(text.as_bytes().to_vec()))),
            b'[' | b'{' => Deserializer::from_str(text).deserialize_any(inner)?,
            _ => Value::Number(Number::from_json(text)),
        })
    }

    fn spend<E: de::Error>(self, steps: usize) -> Result<(), E> {
        self.budget.spend(steps).map_err(E::custom)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Value, A::Error> {
        let mut items: Vec<Value> = Vec::new();
        while let Some(raw) = array.next_element()? {
            items.push(self.value(raw).map_err(de::Error::custom)?);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Value, A::Error> {
        let mut entries: Vec<(Key, Value)> = Vec::new();
        while let Some(raw) = object.next_key()? {
            self.spend(ALLOCATION_STEPS)?;
            let name = unquote(raw).map_err(de::Error::custom)?;
            if self.only.is_none_or(|fields| fields.contains(&*name)) {
                entries.push((Key::String(name.into()), self.value(object.next_value()?).map_err(de::Error::custom)?));
            } else {
                object.next_value::<IgnoredAny>()?;
            }
        }
        Map::within(self.budget, entries).map(Value::from).map_err(de::Error::custom)
    }
}

/// A lone surrogate becomes U+FFFD, since a CEL string cannot hold one.
fn unquote(raw: &RawValue) -> serde_json::Result<Cow<'_, str>> {
    let quoted = raw.get();
    if !quoted.contains('\\') {
        return Ok(quoted[1..quoted.len() - 1].into());
    }
    let unescaped = bytes::Bytes::deserialize(&mut Deserializer::from_str(quoted))?;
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
