//! The values of an expression. All are shared, so that using a large one again costs nothing.

use std::sync::{Arc, OnceLock};

use cel::common::{
    types::{CelBytes, CelType, Kind},
    value::Val,
};
use foldhash::HashSet;

use super::{
    budget::{ALLOCATION_STEPS, BULK_BYTES, Budget, SCANNED_BYTES, check_size},
    error::Error,
    number::Number,
};

/// Writing out a double can take this long.
const NUMBER_TEXT_STEPS: usize = 32;

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Bool(bool),
    Number(Number),
    String(Arc<str>),
    List(Arc<List>),
    Map(Arc<Map>),
    Optional(Option<Arc<Value>>),
    /// Bytes, a timestamp, a duration or a type, as the `cel` crate has it.
    Opaque(Arc<dyn Val>),
}

/// A value in a form that can be looked up: two are equal exactly if their keys are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Bool(bool),
    Int(i64),
    UInt(u64),
    /// The bits of a double that is not whole.
    Fraction(u64),
    String(Arc<str>),
}

#[derive(Debug, Default)]
pub struct List {
    items: Vec<Value>,
    content_bytes: usize,
    /// Made when `in` first searches the list from inside a loop.
    pub index: OnceLock<Box<ListIndex>>,
}

#[derive(Debug, Default)]
pub struct ListIndex {
    pub keys: HashSet<Key>,
    /// The items that have no key.
    pub rest: Vec<Value>,
}

#[derive(Debug)]
pub struct Map {
    /// Sorted by key, which no choice of keys can make slow.
    entries: Vec<(Key, Value)>,
    content_bytes: usize,
}

impl Value {
    /// About what it would take in memory if nothing in it were shared.
    pub fn bytes(&self) -> usize {
        let content = match self {
            Self::String(text) => text.len(),
            Self::List(list) => list.content_bytes,
            Self::Map(map) => map.content_bytes,
            Self::Optional(Some(inner)) => inner.bytes(),
            Self::Opaque(opaque) => opaque.downcast_ref::<CelBytes>().map_or(0, |bytes| bytes.inner().len()),
            _ => 0,
        };
        size_of::<Self>() + content
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Number(Number::Int(_) | Number::Whole(_)) => "int",
            Self::Number(Number::UInt(_)) => "uint",
            Self::Number(Number::Wide(wide)) if u64::try_from(**wide).is_ok() => "uint",
            Self::Number(_) => "double",
            Self::String(_) => "string",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Optional(_) => "optional_type",
            Self::Opaque(opaque) => match opaque.get_type().kind() {
                Kind::Bytes => "bytes",
                Kind::Timestamp => "google.protobuf.Timestamp",
                Kind::Duration => "google.protobuf.Duration",
                _ => "type",
            },
        }
    }

    pub fn key(&self) -> Option<Key> {
        match self {
            Self::Bool(flag) => Some(Key::Bool(*flag)),
            Self::String(text) => Some(Key::String(text.clone())),
            Self::Number(Number::Double(real)) if real.fract().abs() > 0.0 => Some(Key::Fraction(real.to_bits())),
            Self::Number(number) => {
                let exact = number.exact()?;
                exact.try_into().map(Key::Int).or_else(|_| exact.try_into().map(Key::UInt)).ok()
            }
            _ => None,
        }
    }

    /// Its form as a type or an ordering key, if it has one. Stored records depend on this.
    pub fn to_text(&self, budget: &Budget) -> Result<Option<String>, Error> {
        let text = match self {
            Self::String(text) => Some(text.to_string()),
            Self::Bool(flag) => Some(flag.to_string()),
            Self::Number(number) => budget.spend(NUMBER_TEXT_STEPS).map(|()| Some(number.to_string()))?,
            Self::List(list) => list.to_text(budget)?,
            Self::Opaque(opaque) => opaque.downcast_ref::<CelType>().map(|it| it.name().to_owned()),
            _ => None,
        };
        // This pays for what comes next: the text is hashed, or escaped inside a list's.
        budget.spend(ALLOCATION_STEPS + text.as_ref().map_or(0, String::len) / 2)?;
        Ok(text)
    }
}

impl List {
    pub fn items(&self) -> &[Value] {
        &self.items
    }

    pub fn push(&mut self, item: Value) -> Result<(), Error> {
        self.content_bytes += item.bytes();
        self.items.push(item);
        check_size(self.content_bytes)
    }

    fn to_text(&self, budget: &Budget) -> Result<Option<String>, Error> {
        let mut parts = Vec::with_capacity(self.items.len());
        let mut bytes = 0;
        for item in &self.items {
            let Some(part) = item.to_text(budget)? else { return Ok(None) };
            // Each level of nesting doubles the backslashes.
            bytes += 2 * part.len();
            check_size(bytes)?;
            parts.push(part);
        }
        Ok(Some(serde_json::Value::from(parts).to_string()))
    }
}

impl Map {
    pub fn within(budget: &Budget, entries: Vec<(Key, Value)>) -> Result<Self, Error> {
        let key_steps: usize = entries.iter().map(|(key, _)| key.steps()).sum();
        budget.spend(2 * ALLOCATION_STEPS + key_steps * comparisons(entries.len()))?;
        Ok(Self::new(entries))
    }

    /// Of entries with the same key, the last stays.
    pub fn new(mut entries: Vec<(Key, Value)>) -> Self {
        entries.reverse();
        entries.sort_by(|(left, _), (right, _)| left.cmp(right));
        entries.dedup_by(|(left, _), (right, _)| left == right);
        let content_bytes =
            entries.iter().map(|(key, value)| size_of::<Key>() + key.text_bytes() + value.bytes()).sum();
        Self { entries, content_bytes }
    }

    pub fn entries(&self) -> &[(Key, Value)] {
        &self.entries
    }

    pub fn get(&self, key: &Value, budget: &Budget) -> Result<Option<&Value>, Error> {
        let Some(key) = key.key() else { return Ok(None) };
        budget.spend(key.steps() * comparisons(self.entries.len()))?;
        Ok(self.entries.binary_search_by(|(other, _)| other.cmp(&key)).ok().map(|at| &self.entries[at].1))
    }
}

/// How many comparisons a binary search of this many entries takes.
fn comparisons(entries: usize) -> usize {
    entries.max(1).ilog2() as usize + 1
}

impl Key {
    /// What it costs to compare.
    fn steps(&self) -> usize {
        1 + self.text_bytes() / BULK_BYTES
    }

    pub fn steps_to_hash(&self) -> usize {
        ALLOCATION_STEPS + self.text_bytes() / SCANNED_BYTES
    }

    fn text_bytes(&self) -> usize {
        if let Self::String(text) = self { text.len() } else { 0 }
    }
}

impl From<&Key> for Value {
    fn from(key: &Key) -> Self {
        match key {
            Key::Bool(flag) => Self::Bool(*flag),
            Key::Int(value) => Self::Number(Number::Int(*value)),
            Key::UInt(value) => Self::Number(Number::UInt(*value)),
            Key::Fraction(bits) => Self::Number(Number::Double(f64::from_bits(*bits))),
            Key::String(text) => Self::String(text.clone()),
        }
    }
}

impl From<Vec<Value>> for Value {
    fn from(items: Vec<Value>) -> Self {
        List { content_bytes: items.iter().map(Value::bytes).sum(), items, index: OnceLock::new() }.into()
    }
}

impl From<List> for Value {
    fn from(list: List) -> Self {
        Self::List(Arc::new(list))
    }
}

impl From<Map> for Value {
    fn from(map: Map) -> Self {
        Self::Map(Arc::new(map))
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}
