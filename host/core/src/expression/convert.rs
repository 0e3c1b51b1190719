//! Turns values into those of the `cel` crate, and back.

use std::{collections::HashMap, sync::Arc};

use cel::common::{
    types::{
        CelBool, CelBytes, CelDouble, CelDuration, CelInt, CelList, CelMap, CelMapKey, CelNull, CelOptional, CelString,
        CelTimestamp, CelType, CelUInt,
    },
    value::{CowVal, Val},
};

use super::{
    number::Number,
    value::{Key, Map, Value},
};

pub fn to_cel(value: &Value) -> CowVal<'_, '_> {
    match value {
        Value::Null => CowVal::Borrowed(&CelNull),
        Value::Bool(flag) => CowVal::owned(CelBool::from(*flag)),
        Value::Number(number) => match number {
            Number::Int(value) | Number::Whole(value) => CowVal::owned(CelInt::from(*value)),
            Number::UInt(value) => CowVal::owned(CelUInt::from(*value)),
            Number::Wide(value) if let Ok(value) = u64::try_from(**value) => CowVal::owned(CelUInt::from(value)),
            other => CowVal::owned(CelDouble::from(other.real())),
        },
        Value::String(text) => CowVal::owned(CelString::from(&**text)),
        Value::List(list) => {
            CowVal::owned(CelList::from(list.items().iter().map(|item| to_cel(item).into_owned()).collect::<Vec<_>>()))
        }
        Value::Map(map) => {
            let entries = map.entries().iter().map(|(key, value)| (to_cel_key(key), to_cel(value).into_owned()));
            CowVal::owned(CelMap::from(entries.collect::<HashMap<_, _>>()))
        }
        Value::Optional(None) => CowVal::owned(CelOptional::none()),
        Value::Optional(Some(inner)) => CowVal::owned(CelOptional::of(to_cel(inner).into_owned())),
        Value::Opaque(opaque) => CowVal::Borrowed(&**opaque),
    }
}

fn to_cel_key(key: &Key) -> CelMapKey<'_> {
    match key {
        Key::Bool(flag) => (*flag).into(),
        Key::Int(value) => (*value).into(),
        Key::UInt(value) => (*value).into(),
        Key::String(text) => (&**text).into(),
        Key::Fraction(_) => unreachable!("no map has such a key"),
    }
}

pub fn from_cel(value: &dyn Val) -> Value {
    if let Some(flag) = value.downcast_ref::<CelBool>() {
        Value::Bool(*flag.inner())
    } else if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().into()
    } else if let Some(number) = value.downcast_ref::<CelInt>() {
        Value::Number(Number::Int(*number.inner()))
    } else if let Some(number) = value.downcast_ref::<CelUInt>() {
        Value::Number(Number::UInt(*number.inner()))
    } else if let Some(number) = value.downcast_ref::<CelDouble>() {
        Value::Number(Number::Double(*number.inner()))
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| from_cel(&**item)).collect::<Vec<_>>().into()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        let entries =
            map.inner().iter().filter_map(|(key, value)| Some((from_cel(key.inner()).key()?, from_cel(&**value))));
        Map::new(entries.collect()).into()
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        Value::Optional(optional.inner().map(|inner| Arc::new(from_cel(inner))))
    } else if let Some(time) = value.downcast_ref::<CelTimestamp>() {
        // `getHours()` and its like are in UTC, not in whatever offset the time was written with.
        Value::Opaque(Arc::new(CelTimestamp::from(time.inner().to_utc().fixed_offset())))
    } else if let Some(duration) = value.downcast_ref::<CelDuration>() {
        Value::Opaque(Arc::new(*duration))
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        Value::Opaque(Arc::new(CelBytes::from(bytes.inner().to_vec())))
    } else if let Some(name) = value.downcast_ref::<CelType>() {
        Value::Opaque(Arc::new(name.clone()))
    } else {
        Value::Null
    }
}
