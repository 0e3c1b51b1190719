//! What a reload has to tell: what was loaded, and why something was refused.

use std::{fmt, path::PathBuf};

use sandpost_core::{route::Role, text::one_line};

/// Why a plugin's file cannot serve.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Why {
    Missing(PathBuf),
    Broken(PathBuf, String),
    WrongRole(Role),
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(path) => write!(f, "{} is missing", path.display()),
            Self::Broken(path, cause) => write!(f, "{}: {}", path.display(), one_line(cause)),
            Self::WrongRole(Role::Handler) => {
                f.write_str("it exports an interceptor, but the manifest uses it as a handler")
            }
            Self::WrongRole(Role::Interceptor) => {
                f.write_str("it exports a handler, but the manifest uses it as an interceptor")
            }
        }
    }
}

/// A change in what serves, to be told once it has taken effect.
#[derive(Debug)]
pub enum News {
    Loaded { plugin: String, hash: String },
    Refused { plugin: String, why: Why, old_serves: bool },
    Removed { plugin: String },
    ManifestLoaded,
    ManifestRefused(String),
}

impl News {
    pub fn log(&self) {
        match self {
            Self::ManifestLoaded => tracing::info!("loaded manifest"),
            Self::ManifestRefused(why) => tracing::error!("refused manifest, and the old one serves on: {why}"),
            Self::Loaded { plugin, hash } => tracing::info!(%plugin, %hash, "loaded plugin"),
            Self::Removed { plugin } => tracing::warn!(%plugin, "removed plugin; its routes pause until it is back"),
            Self::Refused { plugin, why, old_serves: true } => {
                tracing::error!(%plugin, "refused plugin, and the old version serves on: {why}")
            }
            Self::Refused { plugin, why, .. } => tracing::error!(%plugin, "refused plugin: {why}"),
        }
    }
}
