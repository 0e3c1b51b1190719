//! How the host proves who it is. Every secret on disk is read at each connect, so that it can be renewed.

use std::path::{Path, PathBuf};

use async_nats::Auth;
use nkeys::KeyPair;

use super::settings::SettingsError;

#[derive(Clone)]
pub enum Login {
    Password(String, String),
    Token(String),
    Seed(String),
    SeedFile(PathBuf),
    Credentials(PathBuf),
}

/// The ways to log in that one source of settings gives.
#[derive(Default)]
pub struct LoginOptions {
    pub user: Option<String>,
    pub password: Option<String>,
    pub token: Option<String>,
    pub nkey: Option<String>,
    pub creds: Option<PathBuf>,
}

impl LoginOptions {
    /// Picks the option that takes precedence. Paths are relative to `folder`.
    pub fn choose(self, folder: &Path) -> Option<Login> {
        let Self { user, password, token, nkey, creds } = self;
        // Anything shaped like a seed is taken for one, so that a mistyped seed is never shown as a file's name.
        let looks_secret = |text: &str| text.len() > 40 && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let nkey =
            nkey.map(|nkey| if looks_secret(&nkey) { Login::Seed(nkey) } else { Login::SeedFile(folder.join(nkey)) });
        let user = user.map(|user| match password {
            Some(password) => Login::Password(user, password),
            // As with the `nats` CLI, a lone user is a token.
            None => Login::Token(user),
        });
        creds.map(|path| Login::Credentials(folder.join(path))).or(nkey).or(user).or(token.map(Login::Token))
    }
}

impl Login {
    /// The credentials for a server that has sent `nonce`.
    pub fn answer(self, nonce: &[u8]) -> Result<Auth, SettingsError> {
        let mut auth = Auth::new();
        let key = match self {
            Self::Password(user, password) => {
                auth.username = Some(user);
                auth.password = Some(password);
                return Ok(auth);
            }
            Self::Token(token) => {
                auth.token = Some(token);
                return Ok(auth);
            }
            Self::Seed(seed) => KeyPair::from_seed(&seed).map_err(|_| SettingsError::BadSeed)?,
            Self::SeedFile(path) => find_seed(&read("nkey", &path)?).ok_or(SettingsError::NoSeed("nkey", path))?,
            Self::Credentials(path) => {
                let text = read("creds", &path)?;
                // A JWT begins with `{"` in base64.
                let jwt = text.split_whitespace().find(|word| word.starts_with("eyJ"));
                auth.jwt = Some(jwt.ok_or_else(|| SettingsError::NoJwt(path.clone()))?.to_owned());
                find_seed(&text).ok_or(SettingsError::NoSeed("creds", path))?
            }
        };
        auth.signature = Some(key.sign(nonce).map_err(|_| SettingsError::BadSeed)?);
        auth.nkey = auth.jwt.is_none().then(|| key.public_key());
        Ok(auth)
    }
}

pub fn read(what: &'static str, path: &Path) -> Result<String, SettingsError> {
    std::fs::read_to_string(path).map_err(|error| SettingsError::File(what, path.to_owned(), error))
}

fn find_seed(text: &str) -> Option<KeyPair> {
    text.split_whitespace().filter(|word| word.starts_with("SU")).find_map(|word| KeyPair::from_seed(word).ok())
}
