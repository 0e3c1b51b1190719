//! `sandpost.toml`, from its text to routes that are ready to serve.

mod expand;
mod lint;
mod login;
mod read;
mod resolve;
mod routes;
mod spec;
mod values;

use std::{ops::Range, path::PathBuf, time::Duration};

pub use self::{
    expand::Surroundings,
    read::{KeyPath, Source, read_leniently},
    spec::{Isolation, Nats, Tls},
    values::{Name, OneOrMany, Period, Size},
};
use crate::{
    grants::Grants,
    names::Names,
    route::{Route, Subscription},
    secrets::Secrets,
};

pub const MAX_MANIFEST_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct Manifest {
    pub names: Names,
    /// Relative to the manifest's folder.
    pub plugins_folder: PathBuf,
    pub max_hops: u32,
    pub nats: Nats,
    /// The plugins that some route uses.
    pub plugins: Vec<PluginSpec>,
    /// The plugins that have a table, but no route.
    pub unused_plugins: Vec<PluginSpec>,
    pub subscriptions: Vec<Subscription>,
    pub secrets: Secrets,
}

#[derive(Clone, PartialEq, Eq)]
pub struct PluginSpec {
    pub name: String,
    /// A file directly in the plugins folder.
    pub file: String,
    pub fuel: u64,
    pub memory: usize,
    pub timeout: Duration,
    pub isolation: Isolation,
    /// A JSON object.
    pub config: String,
    pub grants: Grants,
}

impl std::fmt::Debug for PluginSpec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PluginSpec").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Something wrong with a manifest, and where in its text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub message: String,
    pub span: Option<Range<usize>>,
}

/// Something to say about a key. A [`Source`] finds where the key is written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    pub key: KeyPath,
    pub message: String,
}

/// Every problem of a manifest, and what could be made of the rest, so that its plugins can be checked as well.
#[derive(Debug)]
pub struct Refused {
    pub problems: Vec<Problem>,
    pub salvaged: Option<Box<Manifest>>,
}

impl Manifest {
    pub fn parse(text: &str, surroundings: &mut dyn Surroundings) -> Result<Self, Refused> {
        let source = Source::parse(text).map_err(|problem| Refused { problems: vec![problem], salvaged: None })?;
        let mut secrets = Secrets::default();
        let mut problems = Vec::new();
        let mut table = source.table();
        let written_login = login::WrittenLogin::read(table.get_ref());
        expand::expand(table.get_mut(), surroundings, &mut secrets, &mut problems);
        let spec = read::leniently(table, &mut problems);
        let mut remarks = resolve::Remarks::default();
        let mut manifest = spec.map(|spec| resolve::manifest(spec, secrets.clone(), &mut remarks));
        if let Some(manifest) = &mut manifest {
            manifest.nats.written_login = written_login;
        }
        // A key that was dropped as faulty is not missing as well.
        remarks.missing.retain(|remark| !source.has_problem_under(&remark.key, &problems));
        problems.extend(remarks.missing.into_iter().chain(remarks.wrong).map(|remark| source.locate(remark)));
        problems.sort_by_key(|problem| problem.span.as_ref().map(|span| span.start));
        for problem in &mut problems {
            problem.message = secrets.redact(&problem.message).into_owned();
        }
        match manifest {
            Some(manifest) if problems.is_empty() => Ok(manifest),
            salvaged => Err(Refused { problems, salvaged: salvaged.map(Box::new) }),
        }
    }

    pub fn schema() -> serde_json::Value {
        schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<spec::Spec>().into()
    }

    /// In the order of their `index`.
    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.subscriptions.iter().flat_map(|subscription| subscription.route.tree())
    }

    pub fn leaves(&self) -> impl Iterator<Item = &Route> {
        self.subscriptions.iter().flat_map(|subscription| subscription.route.leaves())
    }

    /// The first key that differs from `running` and that only a restart can change.
    pub fn needs_restart(&self, running: &Manifest) -> Option<&'static str> {
        let changes = [
            ("name", self.names != running.names),
            ("plugins", self.plugins_folder != running.plugins_folder),
            ("[nats]", self.nats.needs_restart(&running.nats)),
        ];
        changes.into_iter().find_map(|(key, changed)| changed.then_some(key))
    }
}

#[cfg(test)]
pub(crate) mod tests;
