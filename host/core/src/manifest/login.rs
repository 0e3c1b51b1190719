//! The keys of `[nats]` that log in. Their secrets may be renewed on disk while a host runs.

use toml::de::DeTable;

use super::{Nats, Surroundings, expand};

/// The text of each of [`KEYS`], before `${…}` is expanded.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct WrittenLogin([Option<String>; KEYS.len()]);

const KEYS: [&str; 5] = ["url", "user", "password", "token", "nkey"];

impl WrittenLogin {
    pub(super) fn read(manifest: &DeTable<'_>) -> Self {
        let table = manifest.get("nats").and_then(|nats| nats.get_ref().as_table());
        Self(KEYS.map(|key| Some(table?.get(key)?.get_ref().as_str()?.to_owned())))
    }
}

impl Nats {
    /// In the order of [`KEYS`].
    fn login_values(&mut self) -> [&mut Option<String>; KEYS.len()] {
        [&mut self.url, &mut self.user, &mut self.password, &mut self.token, &mut self.nkey]
    }

    /// This table, with the files that its login names read again.
    pub fn renewed(&self, surroundings: &mut dyn Surroundings) -> Result<Self, String> {
        let mut renewed = self.clone();
        for (value, written) in renewed.login_values().into_iter().zip(&self.written_login.0) {
            if let Some(written) = written {
                *value = Some(expand::text(written, surroundings)?);
            }
        }
        Ok(renewed)
    }

    /// Whether it differs from `other` in more than a renewed secret.
    pub(super) fn needs_restart(&self, other: &Self) -> bool {
        self.without_secrets() != other.without_secrets()
    }

    fn without_secrets(&self) -> Self {
        let addresses = self.url.iter().flat_map(|urls| urls.split(',')).filter_map(|url| url.rsplit('@').next());
        Self { url: Some(addresses.collect()), user: None, password: None, token: None, nkey: None, ..self.clone() }
    }
}
