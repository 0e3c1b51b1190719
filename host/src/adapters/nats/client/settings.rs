//! Where the server is and how to log in: `--nats` beats the manifest, which beats the `nats` CLI's variables.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_nats::{Auth, AuthError, ConnectError, ConnectErrorKind, ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;
use sandpost_core::manifest;

use super::login::{self, Login, LoginOptions};
use crate::{observe::repeats, reload::Process};

const DEFAULT_INBOX: &str = "_INBOX";
const DEFAULT_URL: &str = "nats://127.0.0.1:4222";

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    /// The message never repeats the URL, which may hold a password.
    #[error("server {0} in the NATS URL is not an address such as `nats://127.0.0.1:4222`: {1}")]
    Url(usize, String),
    #[error("cannot read the {0} file {1}: {2}")]
    File(&'static str, PathBuf, std::io::Error),
    #[error("a client certificate needs both `tls.cert` and `tls.key`, or NATS_CERT and NATS_KEY")]
    HalfIdentity,
    #[error("the {0} file {1} holds no user's seed, which is 58 characters that start with `SU`")]
    NoSeed(&'static str, PathBuf),
    #[error("the `nkey` is not a valid seed")]
    BadSeed,
    #[error("the creds file {0} holds no JWT")]
    NoJwt(PathBuf),
    #[error("{0}")]
    Renewal(String),
    #[error("cannot connect to {0}: {1}{2}")]
    Connect(String, ConnectError, &'static str),
}

pub struct Settings {
    pub(super) servers: Vec<ServerAddr>,
    login: Arc<LoginSources>,
    authority: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
    is_tls_first: bool,
    pub inbox_prefix: String,
    pub domain: Option<String>,
    pub replicas: Option<u32>,
    pub provision: bool,
}

/// Where the URL and the login come from.
#[derive(Default)]
struct LoginSources {
    flag: Option<String>,
    table: manifest::Nats,
    /// Paths in `table` are relative to this folder.
    folder: PathBuf,
    reads_variables: bool,
}

impl LoginSources {
    fn urls(&self, table: &manifest::Nats) -> String {
        let given = self.flag.clone().or_else(|| table.url.clone());
        given.or_else(|| variable("NATS_URL")).unwrap_or_else(|| DEFAULT_URL.into())
    }

    /// Reads every file afresh, and so blocks.
    fn answer(&self, nonce: &[u8]) -> Result<Auth, SettingsError> {
        let table = self.table.renewed(&mut Process::at(&self.folder)).map_err(SettingsError::Renewal)?;
        let (_, in_url) = parse_urls(&self.urls(&table))?;
        let is_url_a_variable = self.flag.is_none() && table.url.is_none();
        let manifest::Nats { user, password, token, nkey, creds, .. } = table;
        let in_table = LoginOptions { user, password, token, nkey, creds }.choose(&self.folder);
        let in_variables = || {
            let [user, password, token, nkey] = ["NATS_USER", "NATS_PASSWORD", "NATS_TOKEN", "NATS_NKEY"].map(variable);
            let given = LoginOptions { user, password, token, nkey, creds: variable("NATS_CREDS").map(Into::into) };
            given.choose(Path::new("")).filter(|_| self.reads_variables)
        };
        let login = if is_url_a_variable { in_table.or(in_url) } else { in_url.or(in_table) };
        login.or_else(in_variables).map_or_else(|| Ok(Auth::new()), |login| login.answer(nonce))
    }
}

impl Settings {
    /// Paths in `table` are relative to `folder`.
    pub fn new(table: &manifest::Nats, folder: &Path, url: Option<&str>) -> Result<Self, SettingsError> {
        let flag = url.map(str::to_owned);
        let login = LoginSources { flag, table: table.clone(), folder: folder.to_owned(), reads_variables: true };
        let tls = table.tls.clone().unwrap_or_default();
        let file =
            |path: Option<PathBuf>, name| path.map(|path| folder.join(path)).or_else(|| variable(name).map(Into::into));
        let identity = match (file(tls.cert, "NATS_CERT"), file(tls.key, "NATS_KEY")) {
            (Some(_), None) | (None, Some(_)) => return Err(SettingsError::HalfIdentity),
            (certificate, key) => certificate.zip(key),
        };
        let settings = Self {
            servers: parse_urls(&login.urls(table))?.0,
            login: Arc::new(login),
            authority: file(tls.ca, "NATS_CA"),
            identity,
            is_tls_first: tls.first.unwrap_or(false),
            inbox_prefix: table
                .inbox_prefix
                .clone()
                .or_else(|| variable("NATS_INBOX_PREFIX"))
                .unwrap_or_else(|| DEFAULT_INBOX.into()),
            domain: table.domain.clone().map(|name| name.0).or_else(|| variable("NATS_JS_DOMAIN")),
            replicas: table.replicas.map(u32::from),
            provision: table.provision.unwrap_or(true),
        };
        settings.check_files().map(|()| settings)
    }

    /// For a server that Sandpost started, to which nothing in the manifest or the environment applies.
    pub fn private(url: &str) -> Result<Self, SettingsError> {
        Ok(Self {
            servers: parse_urls(url)?.0,
            login: Arc::new(LoginSources { flag: Some(url.to_owned()), ..LoginSources::default() }),
            authority: None,
            identity: None,
            is_tls_first: false,
            inbox_prefix: DEFAULT_INBOX.into(),
            domain: None,
            replicas: None,
            provision: true,
        })
    }

    /// A file that is wrong from the start is named at once, not waited for.
    fn check_files(&self) -> Result<(), SettingsError> {
        self.login.answer(&[])?;
        if let Some(authority) = &self.authority {
            login::read("tls.ca", authority)?;
        }
        if let Some((certificate, key)) = &self.identity {
            login::read("tls.cert", certificate)?;
            login::read("tls.key", key)?;
        }
        Ok(())
    }

    pub(super) fn explain(&self, error: ConnectError) -> SettingsError {
        let may_want_tls_first = error.kind() == ConnectErrorKind::TimedOut && !self.is_tls_first;
        let hint = if may_want_tls_first { "; a server with `handshake_first` needs `tls.first = true`" } else { "" };
        SettingsError::Connect(self.describe(), error, hint)
    }

    /// The servers without their credentials, fit for a log.
    pub fn describe(&self) -> String {
        self.servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect::<Vec<_>>().join(", ")
    }

    pub(super) fn options(&self) -> ConnectOptions {
        let login = self.login.clone();
        let mut options = ConnectOptions::with_auth_callback(move |nonce| {
            // async-nats passes on only that the login failed.
            let answer = login.answer(&nonce).inspect_err(|error| repeats::warn("cannot log in", error));
            std::future::ready(answer.map_err(AuthError::new))
        });
        // async-nats reads these files at each handshake.
        if let Some(authority) = &self.authority {
            options = options.add_root_certificates(authority.clone()).require_tls(true);
        }
        if let Some((certificate, key)) = &self.identity {
            options = options.add_client_certificate(certificate.clone(), key.clone()).require_tls(true);
        }
        if self.is_tls_first {
            options = options.tls_first();
        }
        options
            .custom_inbox_prefix(&self.inbox_prefix)
            // Three missed pings end a silent connection.
            .ping_interval(Duration::from_secs(2))
            .reconnect_delay_callback(|tries| {
                Duration::from_millis((tries.saturating_sub(1) as u64 * 50).min(500) + fastrand::u64(..10))
            })
            // async-nats silently drops what does not fit. Each subscription is drained into a queue bounded in bytes.
            .subscription_capacity(1 << 24)
            .skip_subject_validation(true)
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// async-nats neither splits a list nor logs in with a URL's user, so both are done here.
fn parse_urls(urls: &str) -> Result<(Vec<ServerAddr>, Option<Login>), SettingsError> {
    let mut servers = Vec::new();
    let mut login = None;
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
        let given = LoginOptions { user, password: url.password().map(decode), ..LoginOptions::default() };
        login = login.or(given.choose(Path::new("")));
        // These fail only for a URL with no host.
        let _ = url.set_username("");
        let _ = url.set_password(None);
        servers.push(ServerAddr::from_url(url).map_err(|error| invalid(&error))?);
    }
    Ok((servers, login))
}
