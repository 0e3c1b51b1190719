//! The manifest's small value types, each with an error that shows the right spelling.

use std::{borrow::Cow, fmt, marker::PhantomData, str::FromStr, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, IntoDeserializer, SeqAccess, Visitor, value::SeqAccessDeserializer},
};

use crate::{expression::Expression, grants::Origin, subject::Pattern, text::quoted};

/// Makes a type that parses from a string readable from the manifest, and a string in its schema.
macro_rules! written_as_string {
    ($($type:ty: $example:literal),* $(,)?) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                from.deserialize_str(FromText($example, PhantomData))
            }
        }

        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": "string" })
            }
        }
    )*};
}

written_as_string! {
    Pattern: "a subject such as \"orders.*\"",
    Expression: "a CEL expression in quotes",
    Origin: "an origin such as \"https://api.example.com\"",
    Name: "a name in quotes",
    PluginName: "a plugin's name in quotes",
    Period: "a duration with its unit, such as \"10s\"",
    Size: "a size with its unit, such as \"64MiB\"",
}

struct FromText<T>(&'static str, PhantomData<T>);

impl<T: FromStr<Err: fmt::Display>> Visitor<'_> for FromText<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

/// A name that is safe as a stream, a consumer, a bucket and one token of a subject.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(pub String);

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if (1..=64).contains(&text.len()) && text.bytes().all(allowed) {
            return Ok(Self(text.to_owned()));
        }
        Err(format!("{} is used in names on the server, so it must be 1 to 64 of `a-z A-Z 0-9 - _`", quoted(text)))
    }
}

/// The stem of a plugin's file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PluginName(pub String);

impl FromStr for PluginName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(stem) = text.strip_suffix(".wasm") {
            return Err(format!("a plugin is named without its file's ending: write {}", quoted(stem)));
        }
        if text.is_empty() || text.len() > 128 || text.contains(|c: char| c.is_control() || c == '/' || c == '\\') {
            return Err(format!(
                "{} is not a plugin's name: use the stem of a file in the plugins folder",
                quoted(text)
            ));
        }
        Ok(Self(text.to_owned()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period(pub Duration);

impl Period {
    const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

    pub fn ms(self) -> u64 {
        self.0.as_millis() as u64
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
            return Err(format!("{} could mean minutes or months; write `m` or `months`", quoted(text)));
        }
        match humantime::parse_duration(&text.trim().to_lowercase()) {
            Ok(duration) if (Duration::from_millis(1)..=Self::LONGEST).contains(&duration) => Ok(Self(duration)),
            Ok(_) => Err(format!("{} must be between 1ms and 100 years", quoted(text))),
            Err(_) => Err(format!("{} is not a duration such as `250ms`, `10s`, `5m`, `2h` or `7d`", quoted(text))),
        }
    }
}

/// A size of WebAssembly memory, which comes in pages of 64 KiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub usize);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse::<bytesize::ByteSize>() {
            Ok(size) if size.0 >= 64 << 10 => Ok(Self(size.0 as usize)),
            Ok(_) => Err(format!("{} is less than one 64KiB page; is its unit missing?", quoted(text))),
            Err(_) => Err(format!("{} is not a size such as `64MiB` or `1GB`", quoted(text))),
        }
    }
}

/// A list, or one string standing for a list of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OneOrMany<T>(pub Vec<T>);

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self::default())
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrMany<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or a list of strings")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        T::deserialize(text.into_deserializer()).map(|one| Self(vec![one]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(Self)
    }
}

impl<T: Serialize> Serialize for OneOrMany<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0.as_slice() {
            [one] => one.serialize(to),
            many => many.serialize(to),
        }
    }
}

impl<T: JsonSchema> JsonSchema for OneOrMany<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("OneOrMany{}", T::schema_name()).into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<T>(), generator.subschema_for::<Vec<T>>()] })
    }
}
