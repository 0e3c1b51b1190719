//! Evaluates an event's expressions: on the serving thread if that is quick, and else again on a thread of their own.

use std::sync::Arc;

use futures_util::FutureExt;
use sandpost_core::{
    event::Event,
    facts::{Facts, Parsed},
    lanes::Key,
    matching::Matches,
    route::Subscription,
};

use crate::engine::{RouteConfig, admission::Admission};

/// An event's ordering key, none on a route without order, or why it has none.
pub type Keyed = Result<Option<Key>, String>;

/// The key and the parse that it took, or none if that is too much work for this thread.
pub fn key_briefly(route: &RouteConfig, event: &Event) -> Option<(Keyed, Parsed)> {
    let subscription = route.subscription();
    let facts = Facts::brief(event, &subscription.reads, Parsed::default());
    let key = subscription.order_key(&facts);
    (!facts.gave_up()).then(|| (key, facts.suspend(&subscription.reads)))
}

pub fn key_on_worker(
    route: &RouteConfig,
    event: &Arc<Event>,
    admission: &Admission,
) -> impl Future<Output = Keyed> + use<> {
    let key = on_worker(route, event, admission, |subscription, facts| {
        subscription.order_key(facts).map(|key| key.as_deref().map(str::to_owned))
    });
    key.map(|key| key.map(|key| key.map(Key::from)))
}

/// None if matching is too much work for this thread.
pub fn match_briefly<'a>(route: &'a RouteConfig, event: &Event, parsed: Parsed) -> Option<Matches<'a>> {
    let subscription = route.subscription();
    if subscription.route.subject.leaves_alone(&event.subject) {
        return Some(Matches::default());
    }
    let facts = Facts::brief(event, &subscription.reads, parsed);
    let matches = Matches::find(&subscription.route, &facts);
    (!facts.gave_up()).then_some(matches)
}

pub async fn match_on_worker<'a>(route: &'a RouteConfig, event: &Arc<Event>, admission: &Admission) -> Matches<'a> {
    let find = |subscription: &Subscription, facts: &Facts<'_>| Matches::find(&subscription.route, facts).into_paths();
    on_worker(route, event, admission, find).await.within(&route.subscription().route)
}

/// The payload is parsed and its values are dropped there too.
fn on_worker<T: Send + 'static>(
    route: &RouteConfig,
    event: &Arc<Event>,
    admission: &Admission,
    evaluate: fn(&Subscription, &Facts<'_>) -> T,
) -> impl Future<Output = T> + use<T> {
    let manifest = route.snapshot().manifest.clone();
    let index = route.index;
    let event = event.clone();
    let threads = admission.evaluations.clone();
    async move {
        let permit = threads.acquire_owned().await.expect("the semaphore is never closed");
        let worker = tokio::task::spawn_blocking(move || {
            // The thread holds it, since the thread goes on even if this future is dropped.
            let _permit = permit;
            let subscription = &manifest.subscriptions[index];
            evaluate(subscription, &Facts::new(&event, &subscription.reads))
        });
        worker.await.unwrap_or_else(|failed| std::panic::resume_unwind(failed.into_panic()))
    }
}
