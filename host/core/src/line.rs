//! A message as JSON, the way `pipe` reads and prints it and test cases write it.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{event::Post, header::Header, manifest::OneOrMany, subject};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Line {
    pub subject: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, OneOrMany<String>>,
    /// Kept as written, so that a signature over the payload still holds.
    #[serde(default, deserialize_with = "even_null", skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base64: Option<String>,
}

fn even_null<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(from).map(Some)
}

impl From<&Post> for Line {
    fn from(post: &Post) -> Self {
        let mut line = Self { subject: post.subject.clone(), ..Self::default() };
        for Header { name, value } in &post.headers {
            line.headers.entry(name.to_string()).or_default().0.push(value.clone());
        }
        match str::from_utf8(&post.payload) {
            Ok(text) => {
                // Only JSON that stays the same bytes on one line, so that the line can be read back.
                let exact = text.trim() == text && !text.contains(['\r', '\n']);
                line.data = exact.then(|| RawValue::from_string(text.to_owned()).ok()).flatten();
                line.text = line.data.is_none().then(|| text.to_owned());
            }
            Err(_) => line.base64 = Some(BASE64_STANDARD.encode(&post.payload)),
        }
        line
    }
}

impl TryFrom<Line> for Post {
    type Error = String;

    fn try_from(line: Line) -> Result<Self, String> {
        subject::check_literal(&line.subject).map_err(|error| error.to_string())?;
        let payload = match (line.data, line.text, line.base64) {
            (None, None, None) => Bytes::new(),
            (Some(data), None, None) => String::from(Box::<str>::from(data)).into(),
            (None, Some(text), None) => text.into(),
            (None, None, Some(text)) => {
                BASE64_STANDARD.decode(text).map_err(|error| format!("`base64`: {error}"))?.into()
            }
            _ => return Err("give only one of `data`, `text` and `base64`".into()),
        };
        let mut headers = Vec::new();
        for (name, values) in line.headers {
            headers.extend(values.0.into_iter().map(|value| Header::new(&name, value)));
        }
        headers.iter().try_for_each(Header::check_syntax).map_err(|error| error.to_string())?;
        Ok(Self { subject: line.subject, headers, payload })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_message_reads_back_from_its_line() {
        for payload in [&b""[..], b"null", b"{\"a\": 1.0}", b"{\n}", b" 1", b"plain", b"\xff\x00"] {
            let headers = vec![Header::new("A", "1"), Header::new("A", ""), Header::new("b", "é")];
            let post = Post { subject: "a.b".into(), headers, payload: payload.into() };
            let json = serde_json::to_string(&Line::from(&post)).unwrap();
            assert!(!json.contains('\n'));
            assert_eq!(Post::try_from(serde_json::from_str::<Line>(&json).unwrap()), Ok(post));
        }
    }
}
