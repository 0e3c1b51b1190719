//! A route with everything that it inherits filled in.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    expression::{Expression, Reads},
    facts::Facts,
    ids,
    lanes::Key,
    matching::Nested,
    retry,
    subject::{self, Pattern},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Delivery")]
pub enum DeliveryMode {
    /// JetStream: at least once, with retries.
    #[default]
    Durable,
    /// A queue subscription: at most once, for request/reply and telemetry.
    Core,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    /// With the oldest event that the stream holds.
    All,
    /// With the next event to arrive.
    New,
}

/// A top-level route, which reads from the broker by itself and at its own pace.
#[derive(Debug)]
pub struct Subscription {
    pub route: Route,
    pub delivery: DeliveryMode,
    /// False for a core route that only listens.
    pub replies: bool,
    pub stream: Option<String>,
    pub consumer: String,
    pub start: Option<Start>,
    pub concurrency: Option<usize>,
    pub order_by: Option<Expression>,
    /// What all of its expressions together read of the payload.
    pub reads: Arc<Reads>,
}

impl Subscription {
    /// Whether a task that serves `self` can go on to serve `other`.
    pub fn reads_like(&self, other: &Self) -> bool {
        fn outline(it: &Subscription) -> impl PartialEq + '_ {
            let order = it.order_by.as_ref().map(|order_by| &order_by.source);
            (&it.route.subject, it.delivery, &it.stream, &it.consumer, it.start, it.concurrency, order)
        }
        outline(self) == outline(other)
    }

    /// The event's ordering key, hashed so that it fits in a subject. None on a route without order.
    pub fn order_key(&self, facts: &Facts<'_>) -> Result<Option<Key>, String> {
        let Some(order_by) = &self.order_by else { return Ok(None) };
        let key =
            facts.text(order_by)?.ok_or_else(|| format!("no key for `order_by`: `{}` is missing", order_by.source))?;
        Ok(Some(ids::derive(&[&key]).into()))
    }
}

#[derive(Debug)]
pub struct Route {
    /// Its name after those of its parents, joined by dots.
    pub path: String,
    /// Its position among all the manifest's routes.
    pub index: usize,
    pub subject: Pattern,
    /// Empty for any type.
    pub types: Vec<String>,
    pub type_from: Arc<Expression>,
    pub when: Option<Expression>,
    pub fallback: bool,
    pub emits: Vec<Pattern>,
    /// Outermost first.
    pub interceptors: Vec<PluginRef>,
    pub retry: retry::Policy,
    pub on_error: Option<PluginRef>,
    pub body: Body,
}

#[derive(Debug)]
pub enum Body {
    /// Stages run in order; the steps of one run side by side.
    Stages(Vec<Vec<PluginRef>>),
    Nested(Box<Nested>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PluginRef {
    pub name: String,
    /// Its position in the manifest's list of plugins.
    pub index: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Handler,
    Interceptor,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Handler => "handler",
            Self::Interceptor => "interceptor",
        }
    }
}

impl Route {
    pub fn stages(&self) -> &[Vec<PluginRef>] {
        if let Body::Stages(stages) = &self.body { stages } else { &[] }
    }

    pub fn children(&self) -> &[Route] {
        if let Body::Nested(nested) = &self.body { nested.routes() } else { &[] }
    }

    pub fn stage_of(&self, step: &str) -> Option<usize> {
        self.stages().iter().position(|stage| stage.iter().any(|plugin| plugin.name == step))
    }

    /// Itself and every route below it, parents first.
    pub fn tree(&self) -> Vec<&Route> {
        std::iter::once(self).chain(self.children().iter().flat_map(Route::tree)).collect()
    }

    /// The routes at or below it that run plugins.
    pub fn leaves(&self) -> impl Iterator<Item = &Route> {
        self.tree().into_iter().filter(|route| route.children().is_empty())
    }

    /// Finds a route at or below this top-level one. The first name in `path` is not compared: a route that is
    /// renamed but keeps its consumer keeps its records too.
    pub fn find(&self, path: &str) -> Option<&Route> {
        path.split('.').skip(1).try_fold(self, |route, name| match &route.body {
            Body::Nested(nested) => nested.named(name),
            Body::Stages(_) => None,
        })
    }

    /// Every plugin that an event on this route may call.
    pub fn plugins(&self) -> impl Iterator<Item = (&PluginRef, Role)> {
        let handlers = self.stages().iter().flatten().chain(&self.on_error).map(|plugin| (plugin, Role::Handler));
        handlers.chain(self.interceptors.iter().map(|plugin| (plugin, Role::Interceptor)))
    }

    pub fn may_emit(&self, subject: &str) -> bool {
        self.emits.iter().any(|pattern| pattern.matches(subject))
    }

    /// The requester picks the reply subject, and must not gain the host's rights by it.
    pub fn may_reply_to(&self, subject: &str) -> bool {
        subject::check_literal(subject).is_ok()
            && !subject::is_ours(subject)
            && (subject.starts_with('_') || self.may_emit(subject))
    }
}
