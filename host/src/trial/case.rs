//! A test case as it is written.

use std::collections::BTreeMap;

use sandpost_core::{
    event::Post,
    line::Line,
    manifest::{OneOrMany, Period},
    outcome::Kind,
    text::toml_as_json,
};
use serde::{Deserialize, Serialize};
use serde_json::value::to_raw_value;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CaseFile {
    #[serde(default)]
    pub case: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    #[serde(rename = "in")]
    pub inputs: Vec<Written>,
    /// Every message posted, in order. If it is left out, they are not compared.
    pub out: Option<Vec<Written>>,
    #[serde(default)]
    pub failed: Vec<ExpectedFailure>,
    /// For all the case's calls together.
    pub max_fuel: Option<u64>,
    /// How much simulated time passes. By default, as much as retries and delays need.
    pub wait: Option<Period>,
    /// By bucket and key. A string is stored as it is, and any other value as JSON.
    #[serde(default)]
    pub state: BTreeMap<String, toml::Table>,
    #[serde(default)]
    pub http: Vec<HttpStub>,
    /// Each answers the requests on its subject.
    #[serde(default)]
    pub request: Vec<Written>,
    #[serde(default)]
    pub replace: BTreeMap<String, Replacement>,
}

/// A message, as `pipe` has it but in TOML.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Written {
    pub subject: String,
    pub data: Option<toml::Value>,
    pub text: Option<String>,
    pub base64: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, OneOrMany<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExpectedFailure {
    pub route: Option<String>,
    pub plugin: Option<String>,
    pub kind: Option<Kind>,
    /// Part of the error's text.
    pub error: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HttpStub {
    pub url: String,
    pub method: Option<String>,
    pub status: Option<u16>,
    data: Option<toml::Value>,
    text: Option<String>,
    base64: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, OneOrMany<String>>,
}

/// What runs in a plugin's place. With none of these, nothing does: the event passes as if it had succeeded.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Replacement {
    /// Another module, by its name in the plugins folder or by its path from the case's file.
    pub with: Option<String>,
    pub out: Option<Vec<Written>>,
    /// Fails with this reason, and is retried.
    pub fail: Option<String>,
    /// Fails with this reason, for good.
    pub reject: Option<String>,
}

impl Written {
    pub fn has_payload(&self) -> bool {
        self.data.is_some() || self.text.is_some() || self.base64.is_some()
    }

    pub fn to_post(&self) -> Result<Post, String> {
        let Self { subject, data, text, base64, headers } = self.clone();
        let data = data.map(|data| to_raw_value(&toml_as_json(data))).transpose().map_err(|error| error.to_string())?;
        Line { subject, headers, data, text, base64 }.try_into()
    }
}

impl HttpStub {
    /// The response's headers and body.
    pub fn content(&self) -> Result<Post, String> {
        let (data, text, base64, headers) =
            (self.data.clone(), self.text.clone(), self.base64.clone(), self.headers.clone());
        Written { subject: "response".into(), data, text, base64, headers }.to_post()
    }
}

/// A case that gives the routes this message, and passes once nothing fails.
pub fn as_case(name: &str, message: &Post) -> Result<String, toml::ser::Error> {
    #[derive(Serialize)]
    struct File<'a> {
        case: [Outline<'a>; 1],
    }
    #[derive(Serialize)]
    struct Outline<'a> {
        name: &'a str,
        r#in: [Written; 1],
    }
    // JSON stays text, so that the payload is the same to the byte.
    let Line { subject, headers, data, text, base64 } = Line::from(message);
    let text = text.or(data.map(|data| data.get().to_owned()));
    toml::to_string(&File { case: [Outline { name, r#in: [Written { subject, data: None, text, base64, headers }] }] })
}
