//! Whether the host is ready, and if not, why. The log, the probes, `status` and the console all ask here.

use sandpost_core::route::{DeliveryMode, Route, Subscription};

use super::{Host, route_task::RouteTask};
use crate::{
    engine::Status,
    observe::{
        hindrances::{self, Cause},
        report::explain,
    },
    reload::Snapshot,
};

pub const NO_SERVER: &str = "no connection to the server";

/// A route's status as it is shown, and why it is not serving.
#[derive(Clone)]
pub struct Shown {
    pub status: &'static str,
    pub why: Option<String>,
}

impl Shown {
    /// A standby and a paused route are as they should be.
    fn is_ready(&self) -> bool {
        matches!(self.status, "serving" | "standby" | "paused")
    }
}

/// Empty if the host is ready.
pub fn why_unready(host: &Host) -> Vec<String> {
    let client = &host.nats().client;
    let of_host = [
        (!client.is_connected(), NO_SERVER),
        (client.was_denied_lately(), "the server's permissions refuse a subject, which the log names"),
        (host.stop.is_cancelled(), "the host is stopping"),
    ];
    let mut reasons: Vec<_> = of_host.into_iter().filter(|(holds, _)| *holds).map(|(_, why)| why.to_owned()).collect();

    let config = host.config();
    let snapshot = &config.snapshot;
    let subscriptions = &snapshot.manifest.subscriptions;
    let causes = hindrances::lasting();
    let is_a_routes =
        |cause: &&Cause| subscriptions.iter().any(|route| cause.consumer.as_ref() == Some(&route.consumer));
    reasons.extend(causes.iter().filter(|cause| !is_a_routes(cause)).map(|cause| cause.why.clone()));

    for subscription in subscriptions {
        for (route, shown) in show_tree(host, snapshot, subscription, &causes) {
            if !shown.is_ready() {
                reasons.push(explain(&route.path, shown.why.as_deref().unwrap_or(shown.status)));
            }
        }
    }
    let unloaded = snapshot.manifest.plugins.iter().zip(&snapshot.plugins).filter(|(_, loaded)| loaded.is_none());
    reasons.extend(unloaded.map(|(spec, _)| format!("plugin {}: not loaded", spec.name)));
    reasons
}

/// Whether what is published to the routes' subjects is stored or heard. Once it has been, this stays true.
pub fn has_started(host: &Host) -> bool {
    if !host.has_started.get() {
        let inputs = host.nats().admin.inputs();
        let is_stored = |route: &Subscription| route.delivery == DeliveryMode::Core || inputs.is_captured(route);
        let is_listening = |task: &RouteTask| {
            task.route().subscription().delivery == DeliveryMode::Durable || *task.shard.status() == Status::Serving
        };
        let all_are_stored = host.manifest().subscriptions.iter().all(is_stored);
        host.has_started.set(all_are_stored && host.routes.borrow().values().all(|task| is_listening(task)));
    }
    host.has_started.get()
}

/// A top-level route and those nested in it.
pub fn show_tree<'s>(
    host: &Host,
    snapshot: &Snapshot,
    subscription: &'s Subscription,
    causes: &[Cause],
) -> Vec<(&'s Route, Shown)> {
    let of_top = match host.routes.borrow().get(&subscription.consumer) {
        Some(task) => show_task(task, &subscription.consumer, causes),
        None => Shown { status: "waiting", why: Some("none of its routes has its plugins".into()) },
    };
    let show = |route: &'s Route| match &snapshot.lacks[route.index] {
        Some(why) => (route, Shown { status: "waiting", why: Some(why.clone()) }),
        None => (route, of_top.clone()),
    };
    subscription.route.tree().into_iter().map(show).collect()
}

fn show_task(task: &RouteTask, consumer: &str, causes: &[Cause]) -> Shown {
    let own = causes.iter().filter(|cause| cause.consumer.as_deref() == Some(consumer));
    let held_up = own.map(|cause| cause.why.clone()).reduce(|first, next| format!("{first}; {next}"));
    let (status, why) = match (task.shard.status().clone(), task.trouble.borrow().clone().or(held_up)) {
        (Status::Waits(why), _) => ("waiting", Some(why)),
        (Status::StandsDown(why), _) => ("stood down", Some(why)),
        (_, Some(why)) => ("waiting", Some(why)),
        (Status::Starting, _) => ("starting", None),
        _ if task.is_paused.get() => ("paused", Some("its consumer is paused on the server".into())),
        (Status::StandsBy, _) => ("standby", None),
        (Status::Serving | Status::HoldsLease, _) => ("serving", None),
    };
    Shown { status, why }
}
