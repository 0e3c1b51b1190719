//! CEL's functions. Most are the `cel` crate's, and are paid for here before they are called.

use std::sync::{Arc, LazyLock};

use cel::{
    Env,
    common::{types::CelType, value::CowVal},
};
use regex_automata::meta::Regex;

use super::{
    budget::{ALLOCATION_STEPS, BULK_BYTES, Budget, SCANNED_BYTES, check_size},
    convert::{from_cel, to_cel},
    error::Error,
    number::Number,
    value::Value,
};

const CALL_STEPS: usize = 8 * ALLOCATION_STEPS;
/// `%.100f` of the largest double is this long.
const MOST_FORMATTED_BYTES: usize = 512;

pub static ENV: LazyLock<Env> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.add_extension(cel::extensions::strings).expect("the string functions do not clash with the standard ones");
    env
});

/// The `cel` crate stops at what it cannot read, and so would take `1h30` for an hour.
static DURATION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[-+]?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|ms|s|m|h))+)$").expect("the pattern is valid")
});

/// The functions whose cost [`pay`] allows for. A newer `cel` crate may have more, and they must not run unmetered.
#[rustfmt::skip]
pub const NAMES: [&str; 44] = [
    "bool", "bytes", "charAt", "contains", "double", "duration", "dyn", "endsWith", "format", "getDate",
    "getDayOfMonth", "getDayOfWeek", "getDayOfYear", "getFullYear", "getHours", "getMilliseconds", "getMinutes",
    "getMonth", "getSeconds", "hasValue", "indexOf", "int", "join", "lastIndexOf", "lowerAscii", "optional.none",
    "optional.of", "optional.ofNonZeroValue", "or", "orValue", "replace", "reverse", "size", "split", "startsWith",
    "string", "strings.quote", "substring", "timestamp", "trim", "type", "uint", "upperAscii", "value",
];

#[derive(Clone, Copy, Debug)]
pub enum Function {
    Not,
    Negate,
    Named { name: &'static str, has_receiver: bool },
}

impl Function {
    pub fn call(self, arguments: &[Value], budget: &Budget) -> Result<Value, Error> {
        match (self, arguments) {
            (Self::Not, [Value::Bool(flag)]) => Ok(Value::Bool(!flag)),
            (Self::Negate, [Value::Number(number)]) => {
                budget.spend(ALLOCATION_STEPS)?;
                number.negate().map(Value::Number)
            }
            (Self::Not, _) => Err(Error::Type { function: "!", given: arguments[0].type_name() }),
            (Self::Negate, _) => Err(Error::Type { function: "-", given: arguments[0].type_name() }),
            (Self::Named { name, has_receiver }, _) => match call_directly(name, arguments, budget)? {
                Some(value) => Ok(value),
                None => call_in_cel(name, has_receiver, arguments, budget),
            },
        }
    }
}

/// The commonest calls, and those for which the `cel` crate would copy a whole value or round a JSON number.
fn call_directly(name: &'static str, arguments: &[Value], budget: &Budget) -> Result<Option<Value>, Error> {
    let size = |count: usize| Value::Number(Number::Int(count as i64));
    budget.spend(ALLOCATION_STEPS)?;
    Ok(Some(match (name, arguments) {
        ("size", [Value::List(list)]) => size(list.items().len()),
        ("size", [Value::Map(map)]) => size(map.entries().len()),
        ("size", [Value::String(text)]) => {
            budget.spend(text.len() / BULK_BYTES)?;
            size(text.chars().count())
        }
        ("startsWith" | "endsWith", [Value::String(text), Value::String(part)]) => {
            budget.spend(part.len() / BULK_BYTES)?;
            Value::Bool(if name == "startsWith" { text.starts_with(&**part) } else { text.ends_with(&**part) })
        }
        ("contains", [Value::String(text), Value::String(part)]) => {
            let bytes = text.len() + part.len();
            budget.spend_likely(bytes / BULK_BYTES, bytes / SCANNED_BYTES)?;
            Value::Bool(text.contains(&**part))
        }
        ("type", [value]) => Value::Opaque(Arc::new(CelType::new_static(value.type_name()))),
        ("string", [number @ Value::Number(_)]) => number.to_text(budget)?.unwrap_or_default().as_str().into(),
        ("dyn", [value]) | ("string", [value @ Value::String(_)]) => value.clone(),
        ("optional.of", [value]) => Value::Optional(Some(Arc::new(value.clone()))),
        ("hasValue", [Value::Optional(inner)]) => Value::Bool(inner.is_some()),
        ("value", [Value::Optional(Some(inner))]) | ("orValue", [Value::Optional(Some(inner)), _]) => (**inner).clone(),
        ("or", [first @ Value::Optional(Some(_)), Value::Optional(_)]) => first.clone(),
        ("or", [Value::Optional(None), second @ Value::Optional(_)]) | ("orValue", [Value::Optional(None), second]) => {
            second.clone()
        }
        _ => return Ok(None),
    }))
}

fn call_in_cel(name: &'static str, has_receiver: bool, arguments: &[Value], budget: &Budget) -> Result<Value, Error> {
    pay(name, arguments, budget)?;
    if let ("duration", [Value::String(text)]) = (name, arguments)
        && !DURATION.is_match(&**text)
    {
        return Err(Error::Value(name));
    }
    let converted: Vec<CowVal<'_, '_>> = arguments.iter().map(to_cel).collect();
    let overload = ENV.function(name).and_then(|it| it.find_overload(has_receiver, &converted));
    let overload = overload.ok_or_else(|| match arguments {
        [only] => Error::Type { function: name, given: only.type_name() },
        _ => Error::Types(name),
    })?;
    let result = from_cel(&*overload(converted).map_err(|_| Error::Value(name))?);
    check_size(result.bytes()).map(|()| result)
}

/// Pays for converting the arguments, for the call and for its result.
fn pay(name: &str, arguments: &[Value], budget: &Budget) -> Result<(), Error> {
    let bytes: usize = arguments.iter().map(Value::bytes).sum();
    // Strings are lent, and anything else is copied.
    let copied = arguments.iter().filter(|it| !matches!(it, Value::String(_))).map(Value::bytes).sum::<usize>();
    budget.spend(CALL_STEPS + copied / SCANNED_BYTES)?;
    let build =
        |result_bytes: usize| check_size(result_bytes).and_then(|()| budget.spend(result_bytes / SCANNED_BYTES));
    match (name, arguments) {
        ("indexOf" | "lastIndexOf", [text, part, ..]) => {
            // The part is compared at every position, four bytes to a character.
            budget.spend(bytes + text.bytes().saturating_mul(part.bytes()) / (2 * BULK_BYTES))
        }
        ("replace", [Value::String(text), Value::String(old), Value::String(new), ..]) => {
            budget.spend(2 * bytes)?;
            build(text.matches(&**old).count().saturating_mul(new.len()).saturating_add(text.len()))
        }
        ("split", [Value::String(text), Value::String(separator), ..]) => {
            budget.spend(2 * bytes)?;
            build(text.len() + text.matches(&**separator).count() * 2 * size_of::<Value>())
        }
        ("join", [Value::List(list), Value::String(separator)]) => {
            build(list.items().len().saturating_mul(separator.len()).saturating_add(bytes))
        }
        ("format", [Value::String(text), values]) => {
            budget.spend(bytes + text.matches('%').count() * 4 * MOST_FORMATTED_BYTES)?;
            build(bytes + values.bytes() / size_of::<Value>() * MOST_FORMATTED_BYTES)
        }
        ("duration", _) => budget.spend(ALLOCATION_STEPS * bytes),
        _ => build(bytes),
    }
}
