//! The acts that use the imports of `sandpost:plugin`.

use sandpost_sdk::serde_json::Value;
use sandpost_sdk::state::{Bucket, Entry};
use sandpost_sdk::{CallError, http, json, request};
use serde::Deserialize;

use crate::{headers, pairs};

/// A state act begins with its bucket and its key.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    Get(String, String),
    Set(String, String, String),
    Delete(String, String),
    List(String, String),
    Increment(String, String, i64),
    Swap(String, String, String, Option<u64>),
    Request(Exchange),
    Http(Exchange),
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Exchange {
    /// A subject or a URL.
    pub to: String,
    pub headers: Vec<(String, String)>,
    text: String,
    /// Bytes to add after `text`.
    padding: usize,
    timeout_ms: Option<u64>,
}

impl Call {
    pub fn run(&self) -> Result<Value, CallError> {
        Ok(match self {
            Self::Get(bucket, key) => Bucket::new(bucket).get(key)?.map(describe_entry).into(),
            Self::Set(bucket, key, value) => Bucket::new(bucket).set(key, value)?.into(),
            Self::Delete(bucket, key) => Bucket::new(bucket).delete(key)?.into(),
            Self::List(bucket, prefix) => Bucket::new(bucket).list_keys(prefix)?.into(),
            Self::Increment(bucket, key, by) => Bucket::new(bucket).increment(key, *by)?.into(),
            Self::Swap(bucket, key, value, at) => Bucket::new(bucket).compare_and_set(key, value, *at)?.into(),
            Self::Request(exchange) => exchange.request()?,
            Self::Http(exchange) => exchange.http()?,
        })
    }
}

impl Exchange {
    pub fn body(&self) -> Vec<u8> {
        [self.text.as_bytes(), &vec![b'x'; self.padding]].concat()
    }

    fn request(&self) -> Result<Value, CallError> {
        let (headers, timeout_ms) = (headers(&self.headers), self.timeout_ms);
        let response =
            request::Request { subject: self.to.clone(), headers, payload: self.body(), timeout_ms }.send()?;
        Ok(json!({"headers": pairs(&response.headers), "text": String::from_utf8_lossy(&response.payload)}))
    }

    fn http(&self) -> Result<Value, CallError> {
        let (headers, timeout_ms) = (headers(&self.headers), self.timeout_ms);
        let response =
            http::Request { headers, timeout_ms, ..http::Request::post(&self.to) }.with_body(self.body()).send()?;
        Ok(describe_response(response.status, response.header("x-mock").is_some(), &response.body))
    }
}

pub fn describe_response(status: u16, marked: bool, body: &[u8]) -> Value {
    let start = String::from_utf8_lossy(&body[..body.len().min(100)]);
    json!({"status": status, "marked": marked, "size": body.len(), "text": start})
}

fn describe_entry(entry: Entry) -> Value {
    json!({"value": String::from_utf8_lossy(&entry.value), "revision": entry.revision})
}
