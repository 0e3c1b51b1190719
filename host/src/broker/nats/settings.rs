//! Where the server is and how to log in: `--nats` beats the manifest, which beats the `nats` CLI's variables.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;
use sandpost_core::manifest;

const DEFAULT_INBOX: &str = "_INBOX";
const DEFAULT_URL: &str = "nats://127.0.0.1:4222";

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    /// It never repeats the URL, which may hold a password.
    #[error("server {0} in the NATS URL is not an address such as `nats://127.0.0.1:4222`: {1}")]
    Url(usize, String),
    #[error("cannot read the {0} file {1}: {2}")]
    File(&'static str, PathBuf, std::io::Error),
    #[error("a client certificate needs both `tls.cert` and `tls.key`, or NATS_CERT and NATS_KEY")]
    HalfIdentity,
    #[error("the nkey file {0} holds no user's seed, which is 58 characters that start with `SU`")]
    NoSeed(PathBuf),
    #[error("cannot connect to {0}: {1}")]
    Connect(String, async_nats::ConnectError),
}

enum Login {
    Password(String, String),
    Token(String),
    Seed(String),
    SeedFile(PathBuf),
    Credentials(PathBuf),
}

pub struct Settings {
    pub(super) servers: Vec<ServerAddr>,
    login: Option<Login>,
    authority: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
    pub(super) inbox_prefix: String,
    pub(super) domain: Option<String>,
    pub(super) replicas: Option<u32>,
    pub provision: bool,
}

impl Settings {
    /// Paths in `table` are relative to `folder`.
    pub fn new(table: &manifest::Nats, folder: &Path, url: Option<&str>) -> Result<Self, SettingsError> {
        let given = url.map(str::to_owned);
        let from_environment = given.is_none() && table.url.is_none();
        let urls = given.or_else(|| table.url.clone()).or_else(|| variable("NATS_URL"));
        let (servers, in_url) = parse_urls(urls.as_deref().unwrap_or(DEFAULT_URL))?;
        let in_table = login(
            table.user.clone(),
            table.password.clone(),
            table.token.clone(),
            table.nkey.clone(),
            table.creds.clone(),
            folder,
        );
        let in_variables = || {
            let [user, password, token, nkey] = ["NATS_USER", "NATS_PASSWORD", "NATS_TOKEN", "NATS_NKEY"].map(variable);
            login(user, password, token, nkey, variable("NATS_CREDS").map(Into::into), Path::new(""))
        };
        let login = if from_environment { in_table.or(in_url) } else { in_url.or(in_table) }.or_else(in_variables);
        let tls = table.tls.clone().unwrap_or_default();
        let file =
            |path: Option<PathBuf>, name| path.map(|path| folder.join(path)).or_else(|| variable(name).map(Into::into));
        let identity = match (file(tls.cert, "NATS_CERT"), file(tls.key, "NATS_KEY")) {
            (Some(_), None) | (None, Some(_)) => return Err(SettingsError::HalfIdentity),
            (certificate, key) => certificate.zip(key),
        };
        let settings = Self {
            servers,
            login,
            authority: file(tls.ca, "NATS_CA"),
            identity,
            inbox_prefix: table
                .inbox_prefix
                .clone()
                .or_else(|| variable("NATS_INBOX_PREFIX"))
                .unwrap_or_else(|| DEFAULT_INBOX.into()),
            domain: table.domain.clone().map(|name| name.0).or_else(|| variable("NATS_JS_DOMAIN")),
            replicas: table.replicas.map(u32::from),
            provision: table.provision.unwrap_or(true),
        };
        settings.options().map(|_| settings)
    }

    /// For a server of our own, to which nothing in the manifest or the environment applies.
    pub fn private(url: &str) -> Result<Self, SettingsError> {
        let ((servers, login), (authority, identity, domain, replicas)) = (parse_urls(url)?, Default::default());
        Ok(Self {
            servers,
            login,
            authority,
            identity,
            inbox_prefix: DEFAULT_INBOX.into(),
            domain,
            replicas,
            provision: true,
        })
    }

    /// The servers without their credentials, fit for a log.
    pub fn describe(&self) -> String {
        self.servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect::<Vec<_>>().join(", ")
    }

    pub(super) fn options(&self) -> Result<ConnectOptions, SettingsError> {
        let read = |what, path: &PathBuf| {
            std::fs::read_to_string(path).map_err(|error| SettingsError::File(what, path.clone(), error))
        };
        let mut options = match &self.login {
            None => ConnectOptions::new(),
            Some(Login::Password(user, password)) => {
                ConnectOptions::with_user_and_password(user.clone(), password.clone())
            }
            Some(Login::Token(token)) => ConnectOptions::with_token(token.clone()),
            Some(Login::Seed(seed)) => ConnectOptions::with_nkey(seed.clone()),
            Some(Login::SeedFile(path)) => {
                let text = read("nkey", path)?;
                let seed = text.split_whitespace().find(|word| is_seed(word));
                ConnectOptions::with_nkey(seed.ok_or_else(|| SettingsError::NoSeed(path.clone()))?.to_owned())
            }
            Some(Login::Credentials(path)) => ConnectOptions::with_credentials(&read("creds", path)?)
                .map_err(|error| SettingsError::File("creds", path.clone(), error))?,
        };
        if let Some(authority) = &self.authority {
            read("tls.ca", authority)?;
            options = options.add_root_certificates(authority.clone()).require_tls(true);
        }
        if let Some((certificate, key)) = &self.identity {
            read("tls.cert", certificate).and(read("tls.key", key))?;
            options = options.add_client_certificate(certificate.clone(), key.clone()).require_tls(true);
        }
        Ok(options
            .custom_inbox_prefix(&self.inbox_prefix)
            // Three missed pings end a silent connection.
            .ping_interval(Duration::from_secs(2))
            .reconnect_delay_callback(|tries| {
                Duration::from_millis((tries.saturating_sub(1) as u64 * 50).min(500) + fastrand::u64(..10))
            })
            // The client would drop what does not fit, unseen. We drain each subscription into a queue with a bound in bytes.
            .subscription_capacity(1 << 24)
            .skip_subject_validation(true))
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_seed(text: &str) -> bool {
    text.len() == 58 && text.starts_with("SU")
}

fn login(
    user: Option<String>,
    password: Option<String>,
    token: Option<String>,
    nkey: Option<String>,
    creds: Option<PathBuf>,
    folder: &Path,
) -> Option<Login> {
    // Anything shaped like a seed is taken for one, so that a mistyped seed is never shown as a missing file's name.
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

/// The client neither splits a list nor logs in with a URL's user, so both are done here.
fn parse_urls(urls: &str) -> Result<(Vec<ServerAddr>, Option<Login>), SettingsError> {
    let (mut servers, mut found) = (Vec::new(), None);
    for (index, text) in urls.split(',').map(str::trim).enumerate() {
        let invalid = |why: &dyn std::fmt::Display| SettingsError::Url(index + 1, why.to_string());
        let text = if text.contains("://") { text.to_owned() } else { format!("nats://{text}") };
        let mut url = url::Url::parse(&text).map_err(|error| invalid(&error))?;
        if !matches!(url.scheme(), "nats" | "tls") || url.host_str().is_none_or(str::is_empty) || url.path().len() > 1 {
            return Err(invalid(
                &"it needs `nats://` or `tls://` and a host, with any `/`, `@` or `,` in a password percent-encoded",
            ));
        }
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let user = Some(decode(url.username())).filter(|user| !user.is_empty());
        found = found.or(login(user, url.password().map(decode), None, None, None, Path::new("")));
        // These fail only for a URL with no host.
        let _ = (url.set_username(""), url.set_password(None));
        servers.push(ServerAddr::from_url(url).map_err(|error| invalid(&error))?);
    }
    Ok((servers, found))
}
