//! Evaluates expressions over one event, parsing its payload at most once and only as far as they read.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    sync::{Arc, OnceLock},
};

use cel::{
    ExecutionError, Value,
    common::{
        types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt},
        value::{CowVal, Val},
    },
    context::VariableResolver,
};
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value as Json;

use crate::{
    event::Event,
    expression::{Expression, FUNCTIONS, Reads},
    text::quoted,
};

type Boxed = Box<dyn Val>;

pub struct Facts<'a> {
    event: &'a Event,
    reads: &'a Reads,
    data: OnceLock<Result<Boxed, String>>,
    headers: OnceLock<Boxed>,
    tokens: OnceLock<Boxed>,
}

/// A payload that has been parsed already, for an event that waits between getting its key and being matched.
#[derive(Default)]
pub struct Parsed(Option<(Arc<Reads>, Result<Boxed, String>)>);

impl<'a> Facts<'a> {
    /// `reads` must include those of every expression that will be evaluated.
    pub fn new(event: &'a Event, reads: &'a Reads) -> Self {
        Self { event, reads, data: OnceLock::new(), headers: OnceLock::new(), tokens: OnceLock::new() }
    }

    /// Reuses an earlier parse, unless a reload has changed what is read.
    pub fn resume(event: &'a Event, reads: &'a Reads, Parsed(parsed): Parsed) -> Self {
        let data = parsed.filter(|(earlier, _)| std::ptr::eq(&**earlier, reads)).map(|(_, data)| data.into());
        Self { data: data.unwrap_or_default(), ..Self::new(event, reads) }
    }

    /// `reads` is the one that these facts were made with.
    pub fn suspend(self, reads: &Arc<Reads>) -> Parsed {
        Parsed(self.data.into_inner().map(|data| (reads.clone(), data)))
    }

    pub fn subject(&self) -> &'a str {
        &self.event.subject
    }

    /// Whether a condition holds. It does not if a field that it needs is missing.
    pub fn holds(&self, condition: &Expression) -> Result<bool, String> {
        match self.evaluate(condition)? {
            None | Some(Value::Null) => Ok(false),
            Some(Value::Bool(holds)) => Ok(holds),
            Some(other) => Err(format!("{} gave a {}, not true or false", quoted(&condition.source), other.type_of())),
        }
    }

    /// A value as text, to be a type or an ordering key. None if it is missing or null.
    pub fn text(&self, expression: &Expression) -> Result<Option<String>, String> {
        match self.evaluate(expression)? {
            None | Some(Value::Null) => Ok(None),
            Some(value) => as_text(&value).map(Some).ok_or_else(|| {
                format!("{} gave a {}, not a string or a number", quoted(&expression.source), value.type_of())
            }),
        }
    }

    fn evaluate(&self, expression: &Expression) -> Result<Option<Value>, String> {
        let mut scope = FUNCTIONS.new_inner_scope();
        scope.set_variable_resolver(self);
        match scope.resolve(&expression.tree) {
            Ok(value) => Ok(Some(value)),
            Err(error) => match self.data.get() {
                Some(Err(why)) if expression.variables.contains(&"data") => Err(why.clone()),
                _ if is_missing_field(&error) => Ok(None),
                _ => Err(format!("{} failed: {}", quoted(&expression.source), without_values(&error))),
            },
        }
    }

    fn parse_payload(&self) -> Result<Boxed, String> {
        let payload = &self.event.payload[..];
        let parsed = match self.reads {
            _ if payload.is_empty() => Ok(Json::Null),
            Reads::Fields(fields) if payload.trim_ascii_start().starts_with(b"{") => {
                let mut json = serde_json::Deserializer::from_slice(payload);
                json.deserialize_map(OnlyFields(fields)).and_then(|object| json.end().map(|()| object))
            }
            _ => serde_json::from_slice(payload),
        };
        parsed.map(from_json).map_err(|error| format!("the payload is not JSON: {error}"))
    }

    fn header_map(&self) -> Boxed {
        // Reversed, so that the first of a repeated name is the one that stays.
        map(self.event.headers.iter().rev().map(|header| (header.name.to_string(), string(&header.value))))
    }
}

impl VariableResolver for Facts<'_> {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        let tokens = || Box::new(CelList::from(self.subject().split('.').map(string).collect::<Vec<_>>())) as Boxed;
        let value = match variable {
            "subject" => return Some(CowVal::owned(CelString::from(self.subject()))),
            "tokens" => self.tokens.get_or_init(tokens),
            "headers" => self.headers.get_or_init(|| self.header_map()),
            "data" => self.data.get_or_init(|| self.parse_payload()).as_ref().ok()?,
            _ => return None,
        };
        Some(CowVal::Borrowed(value.as_ref()))
    }
}

fn is_missing_field(error: &ExecutionError) -> bool {
    match error {
        ExecutionError::NoSuchKey(_) | ExecutionError::IndexOutOfBounds(_) => true,
        // A field of something that has none, such as null.
        ExecutionError::NoSuchOverload(overload) => matches!(overload.function(), "_._" | "_[_]"),
        _ => false,
    }
}

/// The interpreter's own messages quote the values, which come from the payload and must stay out of the log.
fn without_values(error: &ExecutionError) -> String {
    match error {
        ExecutionError::NoSuchOverload(_) | ExecutionError::IterationBudgetExceeded { .. } => error.to_string(),
        ExecutionError::ValuesNotComparable(left, right) => {
            format!("cannot compare a {} with a {}", left.type_of(), right.type_of())
        }
        ExecutionError::UnsupportedBinaryOperator(operator, left, right) => {
            format!("cannot {operator} a {} and a {}", left.type_of(), right.type_of())
        }
        ExecutionError::FunctionError { function, .. } => format!("`{function}` cannot take that value"),
        ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => "division by zero".into(),
        ExecutionError::Overflow(..) => "a number overflows".into(),
        _ => "a value is of the wrong type".into(),
    }
}

fn as_text(value: &Value) -> Option<String> {
    Some(match value {
        Value::String(text) => text.to_string(),
        Value::Int(number) => number.to_string(),
        Value::UInt(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Bool(flag) => flag.to_string(),
        Value::List(parts) => Json::from(parts.iter().map(as_text).collect::<Option<Vec<_>>>()?).to_string(),
        _ => return None,
    })
}

fn string(text: &str) -> Boxed {
    Box::new(CelString::from(text.to_owned()))
}

fn map(entries: impl Iterator<Item = (String, Boxed)>) -> Boxed {
    Box::new(CelMap::from(entries.map(|(key, value)| (CelMapKey::from(key), value)).collect::<HashMap<_, _>>()))
}

fn from_json(json: Json) -> Boxed {
    match json {
        Json::Null => Box::new(CelNull),
        Json::Bool(flag) => Box::new(CelBool::from(flag)),
        Json::String(text) => Box::new(CelString::from(text)),
        Json::Array(items) => Box::new(CelList::from(items.into_iter().map(from_json).collect::<Vec<_>>())),
        Json::Object(fields) => map(fields.into_iter().map(|(key, value)| (key, from_json(value)))),
        Json::Number(number) => match (number.as_i64(), number.as_u64(), number.as_f64().unwrap_or(f64::NAN)) {
            (Some(whole), ..) => Box::new(CelInt::from(whole)),
            (_, Some(large), _) => Box::new(CelUInt::from(large)),
            // How the producer happened to spell a whole number must not change a result.
            (.., real) if real.fract() == 0.0 && real.abs() < 2f64.powi(53) => Box::new(CelInt::from(real as i64)),
            (.., real) => Box::new(CelDouble::from(real)),
        },
    }
}

/// Keeps the named fields of an object and skips the rest without building them.
struct OnlyFields<'a>(&'a BTreeSet<String>);

impl<'de> Visitor<'de> for OnlyFields<'_> {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Json, A::Error> {
        let mut kept = serde_json::Map::new();
        while let Some(key) = object.next_key::<String>()? {
            if self.0.contains(&key) {
                kept.insert(key, object.next_value()?);
            } else {
                object.next_value::<IgnoredAny>()?;
            }
        }
        Ok(Json::Object(kept))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(source: &str, payload: &'static str) -> Result<bool, String> {
        let expression: Expression = source.parse().unwrap();
        let event = Event { subject: "a.b".into(), payload: payload.into(), ..Event::default() };
        Facts::new(&event, &expression.reads).holds(&expression)
    }

    #[test]
    fn numbers_behave_alike_however_they_are_written() {
        for payload in [r#"{"n":100}"#, r#"{"n":100.0}"#, r#"{"n":1e2}"#] {
            for source in
                ["data.n == 100", "data.n == 100.0", "data.n > 99.5", "data.n in [100.0]", "data.n * 1.5 == 150"]
            {
                assert_eq!(holds(source, payload), Ok(true), "{source} on {payload}");
            }
        }
        assert_eq!(holds("data.price * 2 - 1 > 38", r#"{"price":19.99}"#), Ok(true));
        assert_eq!(holds("tokens[0] + data.n.map(x, x + 1).join() == 'a'", r#"{"n":[]}"#), Ok(true));
    }

    #[test]
    fn a_missing_field_is_no_match() {
        for payload in ["", "null", "{}", "[]", "7", r#"{"a":null}"#, r#"{"a":{}}"#] {
            assert_eq!(holds("data.a.b == 1", payload), Ok(false), "{payload}");
            assert_eq!(holds("data['a']['b'] == 1", payload), Ok(false), "{payload}");
        }
        assert_eq!(holds("tokens[5] == 'x' || headers['x'] == 'y'", ""), Ok(false));
    }

    #[test]
    fn a_payload_that_is_not_json_is_an_error_only_if_it_is_needed() {
        for payload in ["nonsense", r#"{"a":1} trailing"#, r#"{"a":1,"b":}"#] {
            assert!(holds("data.a == 1", payload).unwrap_err().contains("not JSON"));
            assert_eq!(holds("subject == 'x' && data.a == 1", payload), Ok(false));
        }
    }

    #[test]
    fn an_error_does_not_quote_the_payload() {
        for source in ["data.a > 1", "data.a * 2 > 1", "int(data.a) > 1"] {
            let error = holds(source, r#"{"a":"card-4111"}"#).unwrap_err();
            assert!(!error.contains("4111") && error.contains("failed"), "{source}: {error}");
        }
    }
}
