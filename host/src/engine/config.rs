//! What a shard serves with: a snapshot of the manifest and its plugins, and their counters.

use std::{collections::HashMap, rc::Rc, sync::Arc};

use sandpost_core::route::{Route, Subscription};

use crate::{
    observe::stats::{PluginStats, RouteStats},
    reload::Snapshot,
};

pub struct Config {
    pub snapshot: Arc<Snapshot>,
    /// By the index of a `Route`.
    route_stats: Vec<Rc<RouteStats>>,
    /// By the index of a `PluginRef`.
    pub plugin_stats: Vec<Rc<PluginStats>>,
}

impl Config {
    /// The counters of the routes and plugins that `before` has too run on.
    pub fn new(snapshot: Arc<Snapshot>, before: Option<&Self>) -> Rc<Self> {
        let mut routes = HashMap::new();
        let mut plugins = HashMap::new();
        if let Some(before) = before {
            let manifest = &before.snapshot.manifest;
            routes.extend(manifest.routes().map(|route| (&route.path, before.route_stats[route.index].clone())));
            plugins.extend(manifest.plugins.iter().map(|spec| &spec.name).zip(before.plugin_stats.iter().cloned()));
        }
        let manifest = &snapshot.manifest;
        let route_stats = manifest.routes().map(|route| routes.remove(&route.path).unwrap_or_default()).collect();
        let plugin_stats = manifest.plugins.iter().map(|spec| plugins.remove(&spec.name).unwrap_or_default()).collect();
        Rc::new(Self { snapshot, route_stats, plugin_stats })
    }

    pub fn stats(&self, route: &Route) -> &RouteStats {
        &self.route_stats[route.index]
    }

    /// One for each top-level route.
    pub fn routes(self: &Rc<Self>) -> impl Iterator<Item = RouteConfig> {
        (0..self.snapshot.manifest.subscriptions.len()).map(|index| RouteConfig { config: self.clone(), index })
    }
}

/// One top-level route of one [`Config`].
#[derive(Clone)]
pub struct RouteConfig {
    pub config: Rc<Config>,
    /// Among the manifest's subscriptions.
    pub index: usize,
}

impl RouteConfig {
    pub fn snapshot(&self) -> &Snapshot {
        &self.config.snapshot
    }

    pub fn subscription(&self) -> &Subscription {
        &self.snapshot().manifest.subscriptions[self.index]
    }

    pub fn stats(&self) -> &RouteStats {
        self.config.stats(&self.subscription().route)
    }
}

/// What a shard is for.
pub enum Assignment {
    Route(RouteConfig),
    /// Publishing delayed messages, which all routes share.
    Delays,
    /// Failing the retries of a top-level route that the manifest has not had since this time.
    RemovedRoute {
        consumer: String,
        since_ms: u64,
    },
}

impl Assignment {
    pub fn route(&self) -> Option<&RouteConfig> {
        if let Self::Route(route) = self { Some(route) } else { None }
    }

    /// The consumer whose queue takes its retries.
    pub fn consumer(&self) -> Option<&str> {
        match self {
            Self::Route(route) => Some(&route.subscription().consumer),
            Self::Delays => None,
            Self::RemovedRoute { consumer, .. } => Some(consumer),
        }
    }
}
