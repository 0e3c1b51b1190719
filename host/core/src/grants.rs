//! What the manifest lets a plugin reach, and the line that would grant what it does not.

use std::{collections::BTreeMap, fmt, str::FromStr};

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::{
    subject::{self, Pattern},
    text::quoted,
};

pub const MAX_KEY_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallErrorKind {
    Denied,
    Invalid,
    Unavailable,
    Timeout,
}

/// How a plugin's call to the outside failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CallError {
    pub kind: CallErrorKind,
    pub message: String,
}

impl CallError {
    pub fn invalid(message: impl ToString) -> Self {
        Self { kind: CallErrorKind::Invalid, message: message.to_string() }
    }

    pub fn unavailable(message: impl ToString) -> Self {
        Self { kind: CallErrorKind::Unavailable, message: message.to_string() }
    }

    pub fn timeout(message: impl ToString) -> Self {
        Self { kind: CallErrorKind::Timeout, message: message.to_string() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grants {
    pub plugin: String,
    pub request: Vec<Pattern>,
    pub http: Vec<Origin>,
    pub state: BTreeMap<String, Access>,
}

impl Grants {
    pub fn check_request(&self, subject: &str) -> Result<(), CallError> {
        subject::check_literal(subject).map_err(CallError::invalid)?;
        if subject::is_ours(subject) {
            let message = format!("{} is Sandpost's own; no `allow.request` can grant it", quoted(subject));
            return Err(CallError { kind: CallErrorKind::Denied, message });
        }
        let granted = self.request.iter().any(|pattern| pattern.matches(subject));
        self.require(granted, || format!("allow.request = [{subject:?}]"))
    }

    /// Returns the parsed URL, so that the one that was checked is the one that is called.
    pub fn check_http(&self, url: &str) -> Result<Url, CallError> {
        let url = parse_http_url(url).map_err(CallError::invalid)?;
        let origin = Origin(url.origin());
        self.require(self.http.contains(&origin), || format!("allow.http = [\"{origin}\"]"))?;
        Ok(url)
    }

    pub fn check_state(&self, bucket: &str, access: Access) -> Result<(), CallError> {
        let granted = self.state.get(bucket).is_some_and(|granted| *granted >= access);
        let word = if access == Access::Read { "read" } else { "write" };
        self.require(granted, || format!("allow.state = {{ {} = \"{word}\" }}", toml_key(bucket)))
    }

    fn require(&self, granted: bool, line: impl FnOnce() -> String) -> Result<(), CallError> {
        if granted {
            return Ok(());
        }
        let message = format!("not granted: add `{}` under `[plugin.{}]`", line(), toml_key(&self.plugin));
        Err(CallError { kind: CallErrorKind::Denied, message })
    }
}

fn toml_key(key: &str) -> String {
    let bare = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if bare { key.to_owned() } else { format!("{:?}", crate::text::cut(key, 120)) }
}

/// Checks that NATS KV accepts `key` as it is.
pub fn check_key(key: &str) -> Result<(), CallError> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-/_=".contains(&byte);
    if key.len() <= MAX_KEY_BYTES && key.split('.').all(|part| !part.is_empty() && part.bytes().all(allowed)) {
        return Ok(());
    }
    let rule = format!("up to {MAX_KEY_BYTES} letters, digits and `-/_=`, in parts joined by dots");
    Err(CallError::invalid(format!("state key {} must be {rule}; encode other text as hex or base64url", quoted(key))))
}

/// Errors never repeat the URL, which may hold a password.
fn parse_http_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| format!("not a URL such as `https://api.example.com`: {error}"))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err("a URL must start with `http://` or `https://`".into());
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err("a URL may not hold user info; send an `Authorization` header instead".into());
    }
    Ok(url)
}

/// A scheme, a host and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin(url::Origin);

impl FromStr for Origin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = parse_http_url(text)?;
        let origin = Self(url.origin());
        if url.path() != "/" || url.query().is_some() || url.fragment().is_some() {
            return Err(format!("a grant is for a whole origin and cannot be narrowed to a path; write `{origin}`"));
        }
        if text.contains('*') {
            return Err("an origin cannot have a wildcard; list each host".into());
        }
        Ok(origin)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.ascii_serialization())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn origins_are_compared_parsed() {
        let grants = Grants { http: vec!["https://API.example.com:443/".parse().unwrap()], ..Grants::default() };
        assert!(grants.check_http("https://api.example.com/v1?q=1").is_ok());
        for (url, kind) in [
            ("http://api.example.com", CallErrorKind::Denied),
            ("https://api.example.com:8443", CallErrorKind::Denied),
            ("https://api.example.com.other.test", CallErrorKind::Denied),
            ("https://other.test\\@api.example.com", CallErrorKind::Denied),
            ("https://api.example.com@other.test", CallErrorKind::Invalid),
            ("https://me:pw@api.example.com", CallErrorKind::Invalid),
            ("file:///etc/hosts", CallErrorKind::Invalid),
        ] {
            assert_eq!(grants.check_http(url).unwrap_err().kind, kind, "{url}");
        }
    }

    #[test]
    fn a_refusal_names_the_line_that_would_grant_it() {
        let grants = Grants { plugin: "p".into(), state: [("seen".into(), Access::Read)].into(), ..Grants::default() };
        assert_eq!(grants.check_state("seen", Access::Read), Ok(()));
        assert_eq!(
            grants.check_state("seen", Access::Write).unwrap_err().message,
            "not granted: add `allow.state = { seen = \"write\" }` under `[plugin.p]`"
        );
    }
}
