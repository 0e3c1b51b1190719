//! The manifest's keys as they are written. The doc comments here are the descriptions in its JSON Schema.

use std::{
    collections::BTreeMap,
    num::{NonZeroU32, NonZeroU64},
    path::PathBuf,
};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    login::WrittenLogin,
    values::{Name, OneOrMany, Period, PluginName, Size},
};
use crate::{
    expression::Expression,
    grants::{Access, Origin},
    route::{DeliveryMode, Start},
    subject::Pattern,
};

/// A Sandpost manifest.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(title = "sandpost.toml")]
pub struct Spec {
    /// Hosts with one name share the work. It names consumers, queue groups and streams.
    #[schemars(required)]
    pub name: Option<Name>,
    /// The watched folder. Default: "plugins".
    pub plugins: Option<PathBuf>,
    /// Wrap every handler, outside any route's own.
    pub interceptors: Option<OneOrMany<PluginName>>,
    /// An event at the end of a chain this long goes to the failed queue. Default: 16.
    pub max_hops: Option<NonZeroU32>,
    /// How to reach the server.
    pub nats: Option<Nats>,
    /// Limits, config and grants, by plugin.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Plugin>")]
    pub plugin: IndexMap<PluginName, Plugin>,
    /// Routes, by name. Each is one subscription.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Route>")]
    pub route: IndexMap<Name, Route>,
}

#[derive(Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Nats {
    /// One server, or several separated by commas. Default: "nats://127.0.0.1:4222".
    pub url: Option<String>,
    /// Log in as this user.
    pub user: Option<String>,
    /// The user's password.
    pub password: Option<String>,
    /// Log in with this token.
    pub token: Option<String>,
    /// Log in with this nkey: a seed, or the path of a file that holds one.
    pub nkey: Option<String>,
    /// Log in with this credentials file.
    pub creds: Option<PathBuf>,
    /// Certificates. Setting any requires TLS.
    pub tls: Option<Tls>,
    /// The JetStream domain.
    pub domain: Option<Name>,
    /// The prefix of the host's reply subjects. Default: "_INBOX".
    pub inbox_prefix: Option<String>,
    /// Copies of each stream that the host creates. Default: 3 where that is allowed, else 1.
    pub replicas: Option<NonZeroU32>,
    /// False to create nothing on the server.
    pub provision: Option<bool>,
    #[serde(skip)]
    pub(super) written_login: WrittenLogin,
}

impl std::fmt::Debug for Nats {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Nats").finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Tls {
    /// The authority to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// The client's certificate, for mutual TLS.
    pub cert: Option<PathBuf>,
    /// The key of that certificate.
    pub key: Option<PathBuf>,
    /// True to begin with the TLS handshake, for a server that has `handshake_first`.
    pub first: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Plugin {
    /// Its file in the plugins folder. Default: its name with ".wasm".
    pub file: Option<String>,
    /// Instructions per call. Default: 10_000_000_000, about a second.
    pub fuel: Option<NonZeroU64>,
    /// Memory per instance. Default: "256MiB".
    pub memory: Option<Size>,
    /// Time per call, host calls and sleeps included. Default: "10s".
    pub timeout: Option<Period>,
    /// Whether instances are reused. Default: "shared".
    pub isolation: Option<Isolation>,
    /// Values that the plugin can read. Never logged.
    #[schemars(with = "Option<BTreeMap<String, serde_json::Value>>")]
    pub config: Option<toml::Table>,
    /// What the plugin may reach. Default: nothing.
    pub allow: Option<Allow>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    /// Warm instances serve event after event.
    #[default]
    Shared,
    /// A fresh instance for each call.
    Event,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Allow {
    /// Subjects that it may send requests to.
    pub request: Option<OneOrMany<Pattern>>,
    /// Origins that it may call.
    pub http: Option<OneOrMany<Origin>>,
    /// KV buckets, each with "read" or "write".
    pub state: Option<BTreeMap<Name, Access>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as [route.NAME]")]
pub struct Route {
    /// A NATS pattern. In a nested route, a full pattern inside its parent's.
    pub subject: Option<Pattern>,
    /// An event type, or a list of them.
    #[serde(rename = "type")]
    pub types: Option<OneOrMany<String>>,
    /// The expression that gives the type. Default: "data.type".
    pub type_from: Option<Expression>,
    /// An expression that must hold.
    pub when: Option<Expression>,
    /// Nested only: takes what no ordinary sibling took.
    pub fallback: Option<bool>,
    /// A plugin, or a list of plugins that run independently.
    pub handler: Option<OneOrMany<PluginName>>,
    /// Plugins that run in order; a list inside runs side by side.
    pub steps: Option<Vec<OneOrMany<PluginName>>>,
    /// Patterns that the route's plugins may post to, added to the parent's.
    pub emits: Option<OneOrMany<Pattern>>,
    /// Nested routes, in place of `handler` or `steps`.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Route>")]
    pub route: IndexMap<Name, Route>,
    /// Wrap each handler call, inside the parent's.
    pub interceptors: Option<OneOrMany<PluginName>>,
    /// When a failed step is tried again.
    pub retry: Option<Retry>,
    /// A handler that is told of each event that has failed for good.
    pub on_error: Option<PluginName>,
    /// Top level only. Default: "durable".
    pub delivery: Option<DeliveryMode>,
    /// Top level only: false for a core route that only listens, and answers no request. Default: true.
    pub reply: Option<bool>,
    /// Top level only: the stream to read. Default: the one that covers the subject.
    pub stream: Option<String>,
    /// Top level only: the consumer or queue group that holds the route's place. Default: "<name>-<route>".
    pub consumer: Option<String>,
    /// Top level only: where a new consumer begins.
    pub start: Option<Start>,
    /// Top level only: the most calls at once on one host. Default: 256.
    pub concurrency: Option<NonZeroU32>,
    /// Top level only: events for which this expression is equal are handled one at a time, in order.
    pub order_by: Option<Expression>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { attempts = 3 }")]
pub struct Retry {
    /// Failures after which the event goes to the failed queue. Default: 10.
    pub attempts: Option<NonZeroU32>,
    /// The first wait, which then doubles. Default: "1s".
    pub first: Option<Period>,
    /// The longest wait. Default: "5m".
    pub max: Option<Period>,
    /// The limit on all the waits together. Default: "7d".
    pub within: Option<Period>,
}
