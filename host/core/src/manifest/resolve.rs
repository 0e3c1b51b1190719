//! Fills in defaults and checks the keys against each other. Routes have a module of their own.

use std::{path::Path, time::Duration};

use indexmap::IndexMap;

use super::{
    KeyPath, Manifest, Nats, PluginSpec, Remark, routes,
    spec::{self, Spec},
    values::PluginName,
};
use crate::{grants::Grants, names::Names, route::PluginRef, secrets::Secrets, subject};

const DEFAULT_FUEL: u64 = 10_000_000_000;
const DEFAULT_MEMORY: usize = 256 << 20;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_MAX_HOPS: u32 = 16;
/// All that a 32-bit guest can address.
const MAX_MEMORY: usize = 4 << 30;

#[derive(Default)]
pub struct Remarks {
    pub wrong: Vec<Remark>,
    /// Each points at the table that lacks a key.
    pub missing: Vec<Remark>,
}

impl Remarks {
    pub fn wrong(&mut self, key: KeyPath, message: impl Into<String>) {
        self.wrong.push(Remark { key, message: message.into() });
    }

    pub fn missing(&mut self, table: KeyPath, message: impl Into<String>) {
        self.missing.push(Remark { key: table, message: message.into() });
    }
}

/// Numbers routes, and plugins in the order that routes name them.
#[derive(Default)]
pub struct Used {
    plugins: indexmap::IndexSet<PluginName>,
    routes: usize,
}

impl Used {
    pub fn refer(&mut self, name: PluginName) -> PluginRef {
        PluginRef { name: name.0.clone(), index: self.plugins.insert_full(name).0 }
    }

    pub fn next_route(&mut self) -> usize {
        self.routes += 1;
        self.routes - 1
    }
}

pub fn manifest(spec: Spec, secrets: Secrets, remarks: &mut Remarks) -> Manifest {
    let Spec { name, plugins, interceptors, max_hops, nats, plugin: mut tables, route } = spec;
    if name.is_none() {
        remarks.missing(KeyPath::default(), "`name` is missing; put a line such as `name = \"shop\"` at the top");
    }
    let names = Names(name.map(|name| name.0).unwrap_or_default());
    let mut used = Used::default();
    let subscriptions = routes::resolve(&names, route, interceptors.unwrap_or_default().0, &mut used, remarks);
    let used: IndexMap<_, _> =
        used.plugins.into_iter().map(|name| (name.clone(), tables.shift_remove(&name))).collect();
    let nats = nats.unwrap_or_default();
    check_nats(&nats, remarks);
    Manifest {
        names,
        plugins_folder: plugins.unwrap_or_else(|| "plugins".into()),
        max_hops: max_hops.map_or(DEFAULT_MAX_HOPS, u32::from),
        nats,
        plugins: used.into_iter().map(|(name, table)| plugin(name, table.unwrap_or_default(), remarks)).collect(),
        unused_plugins: tables.into_iter().map(|(name, table)| plugin(name, table, remarks)).collect(),
        subscriptions,
        secrets,
    }
}

fn plugin(PluginName(name): PluginName, table: spec::Plugin, remarks: &mut Remarks) -> PluginSpec {
    let key = |key| KeyPath::new(["plugin", &name, key]);
    let file = table.file.unwrap_or_else(|| format!("{name}.wasm"));
    if Path::new(&file).file_name() != Some(file.as_ref()) {
        remarks.wrong(key("file"), "`file` must name a file directly in the plugins folder, such as \"price.wasm\"");
    }
    let memory = table.memory.map_or(DEFAULT_MEMORY, |size| size.0);
    if memory > MAX_MEMORY {
        remarks.wrong(key("memory"), "`memory` cannot be more than 4GiB");
    }
    let allow = table.allow.unwrap_or_default();
    let grants = Grants {
        plugin: name.clone(),
        request: allow.request.unwrap_or_default().0,
        http: allow.http.unwrap_or_default().0,
        state: allow.state.into_iter().flatten().map(|(bucket, access)| (bucket.0, access)).collect(),
    };
    if grants.request.iter().any(|pattern| subject::is_ours(pattern.as_str())) {
        remarks.wrong(key("allow").join("request"), "no plugin may send to subjects under `sandpost.`");
    }
    PluginSpec {
        file,
        fuel: table.fuel.map_or(DEFAULT_FUEL, u64::from),
        memory,
        timeout: table.timeout.map_or(DEFAULT_TIMEOUT, |period| period.0),
        isolation: table.isolation.unwrap_or_default(),
        config: crate::text::toml_as_json(toml::Value::Table(table.config.unwrap_or_default())).to_string(),
        grants,
        name,
    }
}

fn check_nats(nats: &Nats, remarks: &mut Remarks) {
    let table = KeyPath::new(["nats"]);
    let key = |key| KeyPath::new(["nats", key]);
    let logins = [
        ("user", nats.user.is_some()),
        ("token", nats.token.is_some()),
        ("nkey", nats.nkey.is_some()),
        ("creds", nats.creds.is_some()),
    ];
    if let [first, second, ..] = logins.iter().filter(|(_, set)| *set).map(|(name, _)| *name).collect::<Vec<_>>()[..] {
        remarks.wrong(key(second), format!("`{first}` and `{second}` are two ways to log in; keep one"));
    }
    if nats.user.is_some() != nats.password.is_some() {
        remarks.missing(table, "`user` and `password` go together");
    }
    if nats.tls.as_ref().is_some_and(|tls| tls.cert.is_some() != tls.key.is_some()) {
        remarks.missing(key("tls"), "`tls.cert` and `tls.key` go together");
    }
    if let Some(Err(error)) = nats.inbox_prefix.as_deref().map(subject::check_literal) {
        remarks.wrong(key("inbox_prefix"), format!("`inbox_prefix`: {error}"));
    }
    if nats.replicas.is_some_and(|replicas| replicas.get() > 5) {
        remarks.wrong(key("replicas"), "NATS keeps at most 5 `replicas`");
    }
}
