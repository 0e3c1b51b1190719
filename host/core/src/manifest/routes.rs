//! Turns route tables into routes: inheritance, and the keys that would have no effect.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, LazyLock},
};

use indexmap::IndexMap;

use super::{
    KeyPath,
    resolve::{Remarks, Used},
    spec,
    values::{Name, PluginName},
};
use crate::{
    expression::{Expression, Reads},
    matching::Nested,
    names::{self, Names},
    retry::Policy,
    route::{Body, DeliveryMode, PluginRef, Route, Subscription},
    subject::{self, Pattern},
};

static DEFAULT_TYPE_FROM: LazyLock<Arc<Expression>> =
    LazyLock::new(|| Arc::new("data.type".parse().expect("a plain field is a valid expression")));

struct Resolver<'a> {
    used: &'a mut Used,
    remarks: &'a mut Remarks,
    delivery: DeliveryMode,
}

pub fn resolve(
    names: &Names,
    tables: IndexMap<Name, spec::Route>,
    interceptors: Vec<PluginName>,
    used: &mut Used,
    remarks: &mut Remarks,
) -> Vec<Subscription> {
    let root = Route {
        path: String::new(),
        index: 0,
        subject: Pattern::trusted(">"),
        types: Vec::new(),
        type_from: DEFAULT_TYPE_FROM.clone(),
        when: None,
        fallback: false,
        emits: Vec::new(),
        interceptors: interceptors.into_iter().map(|name| used.refer(name)).collect(),
        retry: Policy::default(),
        on_error: None,
        body: Body::Stages(Vec::new()),
    };
    let mut subscriptions = Vec::new();
    let mut route_of_consumer = HashMap::new();
    for (Name(name), table) in tables {
        let delivery = table.delivery.unwrap_or_default();
        let subscription = Resolver { used, remarks, delivery }.subscription(names, &name, table, &root);
        if let Some(other) = route_of_consumer.insert(subscription.consumer.clone(), name.clone()) {
            let message =
                format!("route `{other}` has the consumer `{}` too; each needs its own", subscription.consumer);
            remarks.wrong(KeyPath::of_route(&name).join("consumer"), message);
        }
        subscriptions.push(subscription);
    }
    subscriptions
}

impl Resolver<'_> {
    fn subscription(mut self, names: &Names, name: &str, mut table: spec::Route, root: &Route) -> Subscription {
        let at = KeyPath::of_route(name);
        if table.subject.is_none() {
            self.remarks.missing(at.clone(), format!("route `{name}` needs a `subject`"));
        }
        self.refuse(&at, &[("fallback", table.fallback.is_some())], "has no effect on a top-level route");
        if self.delivery == DeliveryMode::Core {
            let set = [
                ("stream", table.stream.is_some()),
                ("start", table.start.is_some()),
                ("order_by", table.order_by.is_some()),
            ];
            self.refuse(&at, &set, "has no effect with `delivery = \"core\"`, which has no stream");
        } else {
            let why = "has no effect on a durable route, which never replies; set `delivery = \"core\"`";
            self.refuse(&at, &[("reply", table.reply.is_some())], why);
        }
        if table.consumer.as_ref().is_some_and(|consumer| consumer.ends_with(names::SUCCESSOR)) {
            let message = format!("a `consumer` may not end in `{}`, which marks the host's own", names::SUCCESSOR);
            self.remarks.wrong(at.join("consumer"), message);
        }
        for (key, text) in [("stream", &table.stream), ("consumer", &table.consumer)] {
            let unfit = |c: char| c.is_whitespace() || c.is_control() || ".*>/\\".contains(c);
            if text.as_ref().is_some_and(|text| text.is_empty() || text.len() > 200 || text.contains(unfit)) {
                self.remarks
                    .wrong(at.join(key), format!("`{key}` must be a name without spaces or any of `. * > / \\`"));
            }
        }
        let stream = table.stream.take();
        let start = table.start.take();
        let order_by = table.order_by.take();
        let consumer = table.consumer.take().unwrap_or_else(|| names.default_consumer(name));
        let concurrency = table.concurrency.take().map(|most| most.get() as usize);
        let replies = table.reply.take().unwrap_or(true);
        table.delivery = None;
        let route = self.route(name.to_owned(), table, root);
        let mut reads = Reads::default();
        for route in route.tree() {
            let type_from = (!route.types.is_empty()).then_some(&*route.type_from);
            for expression in route.when.iter().chain(type_from).chain(&order_by) {
                reads.include(&expression.reads);
            }
        }
        Subscription {
            route,
            delivery: self.delivery,
            replies,
            stream,
            consumer,
            start,
            concurrency,
            order_by,
            reads: Arc::new(reads),
        }
    }

    fn route(&mut self, path: String, table: spec::Route, parent: &Route) -> Route {
        let at = KeyPath::of_route(&path);
        self.check(&at, &table, parent);
        let sets_type_from = table.type_from.is_some();
        let own_interceptors = table.interceptors.unwrap_or_default().0.into_iter().map(|name| self.used.refer(name));
        let mut route = Route {
            interceptors: parent.interceptors.iter().cloned().chain(own_interceptors).collect(),
            subject: table.subject.unwrap_or_else(|| parent.subject.clone()),
            types: table.types.unwrap_or_default().0,
            type_from: table.type_from.map_or_else(|| parent.type_from.clone(), Arc::new),
            when: table.when,
            fallback: table.fallback.unwrap_or(false),
            emits: parent.emits.iter().cloned().chain(table.emits.unwrap_or_default().0).collect(),
            retry: self.retry(&at, table.retry, parent.retry),
            on_error: table.on_error.map(|name| self.used.refer(name)).or_else(|| parent.on_error.clone()),
            body: Body::Stages(Vec::new()),
            index: self.used.next_route(),
            path,
        };
        route.body = match (table.handler, table.steps) {
            (Some(handlers), _) => self.stages(at.join("handler"), vec![handlers.0]),
            (_, Some(steps)) => self.stages(at.join("steps"), steps.into_iter().map(|stage| stage.0).collect()),
            _ => {
                let child = |(Name(name), table)| self.route(format!("{}.{name}", route.path), table, &route);
                Body::Nested(Box::new(Nested::new(table.route.into_iter().map(child).collect())))
            }
        };
        let uses_it = |below: &&Route| !below.types.is_empty() && Arc::ptr_eq(&below.type_from, &route.type_from);
        if sets_type_from && !route.tree().iter().any(uses_it) {
            self.remarks
                .wrong(at.join("type_from"), "`type_from` has no effect without a `type` here or in a nested route");
        }
        route
    }

    fn check(&mut self, at: &KeyPath, table: &spec::Route, parent: &Route) {
        let top_only = [
            ("delivery", table.delivery.is_some()),
            ("reply", table.reply.is_some()),
            ("stream", table.stream.is_some()),
            ("consumer", table.consumer.is_some()),
            ("start", table.start.is_some()),
            ("concurrency", table.concurrency.is_some()),
            ("order_by", table.order_by.is_some()),
        ];
        self.refuse(at, &top_only, "has no effect on a nested route; set it on the top-level one");
        let bodies = [
            ("handler", table.handler.is_some()),
            ("steps", table.steps.is_some()),
            ("route", !table.route.is_empty()),
        ];
        match bodies.iter().position(|(_, set)| *set) {
            Some(first) => self.refuse(at, &bodies[first + 1..], &format!("cannot go with `{}`", bodies[first].0)),
            None => self.remarks.missing(at.clone(), "a route needs a `handler`, `steps` or nested routes"),
        }
        if let Some(subject) = table.subject.as_ref().filter(|subject| !parent.subject.covers(subject)) {
            let message =
                format!("`{subject}` is not inside its parent's `{}`; write the full pattern", parent.subject);
            self.remarks.wrong(at.join("subject"), message);
        }
        if table.types.as_ref().is_some_and(|types| types.0.is_empty()) {
            self.remarks.wrong(at.join("type"), "`type` is empty; leave it out to take any type");
        }
        if table.emits.iter().flat_map(|emits| &emits.0).any(|pattern| subject::is_ours(pattern.as_str())) {
            self.remarks.wrong(at.join("emits"), "`emits`: no plugin may post to subjects under `sandpost.`");
        }
    }

    fn retry(&mut self, at: &KeyPath, table: Option<spec::Retry>, parent: Policy) -> Policy {
        if self.delivery == DeliveryMode::Core {
            let why = "has no effect with `delivery = \"core\"`, which makes one attempt";
            self.refuse(at, &[("retry", table.is_some())], why);
            return Policy::NEVER;
        }
        let spec::Retry { attempts, first, max, within } = table.unwrap_or_default();
        // If only one of `first` and `max` is set, the inherited one is adjusted so that the two do not conflict.
        let first_ms =
            first.map_or(max.map_or(parent.first_ms, |max| parent.first_ms.min(max.ms())), |first| first.ms());
        let max_ms = max.map_or(parent.max_ms.max(first_ms), |max| max.ms());
        if first_ms > max_ms {
            self.remarks.wrong(at.join("retry"), "`retry.first` is longer than `retry.max`");
        }
        let within_ms = within.map_or(parent.within_ms, |within| within.ms());
        Policy { attempts: attempts.map_or(parent.attempts, u32::from), first_ms, max_ms, within_ms }
    }

    fn stages(&mut self, at: KeyPath, stages: Vec<Vec<PluginName>>) -> Body {
        if stages.is_empty() || stages.iter().any(Vec::is_empty) {
            self.remarks.wrong(at.clone(), "an empty list runs nothing; name a plugin");
        }
        let mut seen = HashSet::new();
        if let Some(PluginName(name)) = stages.iter().flatten().find(|name| !seen.insert(*name)) {
            let fix = format!("give it a second name with `file = \"{name}.wasm\"` under `[plugin.NAME]`");
            self.remarks.wrong(at, format!("`{name}` is listed twice, and a step is known by its name; {fix}"));
        }
        let refer = |stage: Vec<PluginName>| -> Vec<PluginRef> {
            stage.into_iter().map(|name| self.used.refer(name)).collect()
        };
        Body::Stages(stages.into_iter().map(refer).collect())
    }

    fn refuse(&mut self, at: &KeyPath, keys: &[(&str, bool)], why: &str) {
        for (key, _) in keys.iter().filter(|(_, set)| *set) {
            self.remarks.wrong(at.join(key), format!("`{key}` {why}"));
        }
    }
}
