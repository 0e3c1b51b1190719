//! Evaluates an event's expressions: on the serving thread if that is quick, and else again on a thread of their own.

use std::sync::Arc;

use sandpost_core::{
    event::Event,
    facts::{Facts, Parsed},
    lanes::Key,
    matching::Matches,
    route::Subscription,
};

use super::Run;

/// An event's ordering key, none on a route without order, or why it has none.
pub type Keyed = Result<Option<Key>, String>;

impl<'a, B> Run<'a, B> {
    /// The key and the parse that it took, or none if that is too much work for this thread.
    pub fn key_briefly(&self) -> Option<(Keyed, Parsed)> {
        let facts = Facts::brief(&self.job.event, &self.subscription.reads, Parsed::default());
        let key = self.subscription.order_key(&facts);
        (!facts.gave_up()).then(|| (key, facts.suspend(&self.subscription.reads)))
    }

    pub async fn key_on_worker(&self) -> Keyed {
        let key = self.on_worker(|subscription, facts| {
            subscription.order_key(facts).map(|key| key.as_deref().map(str::to_owned))
        });
        key.await.map(|key| key.map(Key::from))
    }

    /// None if matching is too much work for this thread.
    pub(super) fn match_briefly(&self, parsed: Parsed) -> Option<Matches<'a>> {
        let top = &self.subscription.route;
        if top.subject.leaves_alone(&self.job.event.subject) {
            return Some(Matches::default());
        }
        let facts = Facts::brief(&self.job.event, &self.subscription.reads, parsed);
        let matches = Matches::find(top, &facts);
        (!facts.gave_up()).then_some(matches)
    }

    pub(super) async fn match_on_worker(&self) -> Matches<'a> {
        let paths = self.on_worker(|subscription, facts| Matches::find(&subscription.route, facts).into_paths());
        paths.await.within(&self.subscription.route)
    }

    /// The payload is parsed and its values are dropped there too.
    async fn on_worker<T: Send + 'static>(&self, evaluate: fn(&Subscription, &Facts<'_>) -> T) -> T {
        let manifest = self.snapshot.manifest.clone();
        let index = manifest.subscriptions.iter().position(|it| std::ptr::eq(it, self.subscription));
        let index = index.expect("a run's subscription is its snapshot's");
        let event: Arc<Event> = self.job.event.clone();
        let permit = self.caller.evaluations.clone().acquire_owned().await.expect("it is never closed");
        let worker = tokio::task::spawn_blocking(move || {
            // The thread holds it, since the thread goes on even if this future is dropped.
            let _permit = permit;
            let subscription = &manifest.subscriptions[index];
            evaluate(subscription, &Facts::new(&event, &subscription.reads))
        });
        worker.await.unwrap_or_else(|failed| std::panic::resume_unwind(failed.into_panic()))
    }
}
