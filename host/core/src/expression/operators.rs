//! What each operator that takes two values gives, and what it costs.

use std::{cmp::Ordering, sync::Arc};

use super::{
    budget::{ALLOCATION_STEPS, BULK_BYTES, Budget, check_size},
    convert::from_cel,
    error::Error,
    number::{Arithmetic, Number},
    value::{List, ListIndex, Value},
};

/// Searching a shorter list is as quick as using an index.
const LEAST_INDEXED_ITEMS: usize = 16;

#[derive(Clone, Copy, Debug)]
pub enum Operator {
    Arithmetic(Arithmetic),
    Equal,
    NotEqual,
    Order(fn(Ordering) -> bool),
    /// Inside a loop, a list is worth indexing.
    In {
        is_in_loop: bool,
    },
    /// `a[b]` and `a.b`.
    Index,
    /// `a[?b]` and `a.?b`.
    OptionalIndex,
    Has,
}

impl Operator {
    pub fn apply(self, left: &Value, right: &Value, budget: &Budget) -> Result<Value, Error> {
        match self {
            Self::Arithmetic(operator) => arithmetic(operator, left, right, budget),
            Self::Equal => equal(left, right, budget).map(Value::Bool),
            Self::NotEqual => equal(left, right, budget).map(|is_equal| Value::Bool(!is_equal)),
            Self::Order(accepts) => order(left, right, budget).map(|order| Value::Bool(order.is_some_and(accepts))),
            Self::In { is_in_loop } => is_in(left, right, is_in_loop, budget).map(Value::Bool),
            Self::Index if !matches!(left, Value::Optional(_)) => {
                index(left, right, budget)?.cloned().ok_or(Error::Missing)
            }
            Self::Index | Self::OptionalIndex => {
                budget.spend(ALLOCATION_STEPS)?;
                Ok(Value::Optional(index(left, right, budget)?.cloned().map(Arc::new)))
            }
            Self::Has if matches!(left, Value::Map(_) | Value::Optional(_)) => {
                Ok(Value::Bool(index(left, right, budget)?.is_some()))
            }
            Self::Has => Err(Error::Missing),
        }
    }
}

fn index<'a>(container: &'a Value, key: &Value, budget: &Budget) -> Result<Option<&'a Value>, Error> {
    match (container, key) {
        (Value::Map(map), _) => map.get(key, budget),
        (Value::List(list), Value::Number(number)) => {
            let position = number.exact().ok_or(Error::Value("[]"))?;
            Ok(usize::try_from(position).ok().and_then(|position| list.items().get(position)))
        }
        (Value::Optional(Some(inner)), _) => index(inner, key, budget),
        _ => Ok(None),
    }
}

fn arithmetic(operator: Arithmetic, left: &Value, right: &Value, budget: &Budget) -> Result<Value, Error> {
    let mismatch = || Error::Operands { verb: operator.verb(), left: left.type_name(), right: right.type_name() };
    let bytes = left.bytes() + right.bytes();
    match (operator, left, right) {
        (_, Value::Number(left), Value::Number(right)) => {
            budget.spend(ALLOCATION_STEPS + left.steps() + right.steps())?;
            left.apply(operator, right).map(Value::Number)
        }
        (Arithmetic::Add, Value::String(left), Value::String(right)) => {
            pay_for_copy(bytes, budget)?;
            Ok(Value::String([&**left, &**right].concat().into()))
        }
        (Arithmetic::Add, Value::List(left), Value::List(right)) => {
            check_size(bytes)?;
            budget.spend(2 * ALLOCATION_STEPS + left.items().len() + right.items().len())?;
            Ok([left.items(), right.items()].concat().into())
        }
        (_, Value::Opaque(left), Value::Opaque(right)) => {
            pay_for_copy(bytes, budget)?;
            let result = match operator {
                Arithmetic::Add => left.as_adder().ok_or_else(mismatch)?.add(&**right),
                Arithmetic::Subtract => left.as_subtractor().ok_or_else(mismatch)?.sub(&**right),
                _ => return Err(mismatch()),
            };
            match result {
                Ok(value) => Ok(from_cel(&*value)),
                Err(cel::ExecutionError::Overflow(..)) => Err(Error::Overflow),
                Err(_) => Err(mismatch()),
            }
        }
        _ => Err(mismatch()),
    }
}

fn pay_for_copy(bytes: usize, budget: &Budget) -> Result<(), Error> {
    check_size(bytes)?;
    budget.spend(2 * (ALLOCATION_STEPS + bytes / BULK_BYTES))
}

/// None if either is NaN.
fn order(left: &Value, right: &Value, budget: &Budget) -> Result<Option<Ordering>, Error> {
    let mismatch = || Error::Operands { verb: "compare", left: left.type_name(), right: right.type_name() };
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => compare_numbers(left, right, budget),
        (Value::Bool(left), Value::Bool(right)) => Ok(Some(left.cmp(right))),
        (Value::String(left), Value::String(right)) => {
            budget.spend(left.len().min(right.len()) / BULK_BYTES)?;
            Ok(Some(left.cmp(right)))
        }
        (Value::Opaque(ours), Value::Opaque(theirs)) => {
            budget.spend((left.bytes() + right.bytes()) / BULK_BYTES)?;
            ours.as_comparer().and_then(|ours| ours.compare(&**theirs).ok()).map(Some).ok_or_else(mismatch)
        }
        _ => Err(mismatch()),
    }
}

fn compare_numbers(left: &Number, right: &Number, budget: &Budget) -> Result<Option<Ordering>, Error> {
    budget.spend(left.steps() + right.steps())?;
    Ok(left.compare(right))
}

fn equal(left: &Value, right: &Value, budget: &Budget) -> Result<bool, Error> {
    budget.spend(1)?;
    match (left, right) {
        (Value::Null, Value::Null) | (Value::Optional(None), Value::Optional(None)) => Ok(true),
        (Value::Bool(left), Value::Bool(right)) => Ok(left == right),
        (Value::Number(left), Value::Number(right)) => {
            Ok(compare_numbers(left, right, budget)? == Some(Ordering::Equal))
        }
        (Value::String(left), Value::String(right)) if left.len() == right.len() => {
            budget.spend(left.len() / BULK_BYTES).map(|()| left == right)
        }
        (Value::List(left), Value::List(right)) if left.items().len() == right.items().len() => {
            let mut pairs = left.items().iter().zip(right.items());
            pairs.find_map(|(left, right)| unless(true, equal(left, right, budget))).unwrap_or(Ok(true))
        }
        (Value::Map(left), Value::Map(right)) if left.entries().len() == right.entries().len() => {
            let mut pairs = left.entries().iter().zip(right.entries());
            let difference = pairs.find_map(|((our_key, ours), (their_key, theirs))| {
                unless(true, equal(&our_key.into(), &their_key.into(), budget))
                    .or_else(|| unless(true, equal(ours, theirs, budget)))
            });
            difference.unwrap_or(Ok(true))
        }
        (Value::Optional(Some(left)), Value::Optional(Some(right))) => equal(left, right, budget),
        (Value::Opaque(ours), Value::Opaque(theirs)) => {
            budget.spend(left.bytes().min(right.bytes()) / BULK_BYTES).map(|()| ours.equals(&**theirs))
        }
        _ => Ok(false),
    }
}

/// The outcome of a comparison, unless it is the one after which a search goes on.
fn unless(goes_on: bool, outcome: Result<bool, Error>) -> Option<Result<bool, Error>> {
    (outcome != Ok(goes_on)).then_some(outcome)
}

fn is_in(item: &Value, container: &Value, is_in_loop: bool, budget: &Budget) -> Result<bool, Error> {
    let search =
        |items: &[Value]| items.iter().find_map(|other| unless(false, equal(item, other, budget))).unwrap_or(Ok(false));
    match (container, item.key()) {
        (Value::Map(map), _) => Ok(map.get(item, budget)?.is_some()),
        (Value::List(list), Some(key)) if is_in_loop && list.items().len() >= LEAST_INDEXED_ITEMS => {
            let index = index_of(list, budget)?;
            budget.spend(key.steps_to_hash())?;
            if index.keys.contains(&key) { Ok(true) } else { search(&index.rest) }
        }
        (Value::List(list), _) => search(list.items()),
        _ => Err(Error::Type { function: "in", given: container.type_name() }),
    }
}

fn index_of<'a>(list: &'a List, budget: &Budget) -> Result<&'a ListIndex, Error> {
    if let Some(index) = list.index.get() {
        return Ok(index);
    }
    let mut index = ListIndex::default();
    for item in list.items() {
        match item.key() {
            Some(key) => {
                budget.spend(key.steps_to_hash())?;
                index.keys.insert(key);
            }
            None => {
                budget.spend(1)?;
                index.rest.push(item.clone());
            }
        }
    }
    Ok(list.index.get_or_init(|| Box::new(index)))
}
