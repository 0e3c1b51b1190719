//! What all the calls of one top-level route share.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use sandpost_core::{
    event::Post,
    header::{self, Header},
    route::Subscription,
    subject::Pattern,
};
use tokio::sync::Semaphore;

use super::{Gate, Sandbox};
use crate::outside::Outside;

const DEFAULT_CONCURRENCY: usize = 256;
/// Two, so that one costly event does not hold up every large one.
const EVALUATION_THREADS: usize = 2;

pub struct Caller {
    pub gate: Gate,
    pub outside: Outside,
    /// A permit for each thread that the route's costly expressions may take.
    pub evaluations: Arc<Semaphore>,
    route: Arc<Shared>,
    /// A plugin that asks its own route holds one of that route's places while it waits. So that it cannot be waiting
    /// for itself, such requests have places of their own at each hop count.
    nested: Mutex<BTreeMap<u32, Arc<Caller>>>,
}

struct Shared {
    subject: Pattern,
    cores: usize,
    concurrency: usize,
    /// Marks such a request. It is random, so that a publisher cannot get past `concurrency` by copying the header.
    token: String,
}

impl Caller {
    pub fn new(sandbox: &Sandbox, subscription: &Subscription, outside: Outside) -> Arc<Self> {
        let (subject, concurrency) =
            (subscription.route.subject.clone(), subscription.concurrency.unwrap_or(DEFAULT_CONCURRENCY));
        Self::of(
            Arc::new(Shared { subject, cores: sandbox.cores, concurrency, token: format!("{:x}", fastrand::u128(..)) }),
            outside,
        )
    }

    fn of(route: Arc<Shared>, outside: Outside) -> Arc<Self> {
        let gate = Gate::new(route.cores, route.concurrency);
        let evaluations = Arc::new(Semaphore::new(EVALUATION_THREADS));
        Arc::new(Self { gate, outside, evaluations, route, nested: Mutex::default() })
    }

    /// The header to add to a plugin's request, if it is to this very route.
    pub(super) fn mark_for(&self, subject: &str) -> Option<Header> {
        self.route.subject.matches(subject).then(|| Header::new(header::REENTRY, &self.route.token))
    }

    /// The caller for a request that one of this route's own plugins sent, if `message` is one.
    pub fn nested_for(&self, message: &Post, max_hops: u32) -> Option<Arc<Self>> {
        header::first(&message.headers, header::REENTRY).filter(|token| *token == self.route.token)?;
        let hops = header::hops(&message.headers).min(max_hops);
        Some(
            self.nested
                .lock()
                .entry(hops)
                .or_insert_with(|| Self::of(self.route.clone(), self.outside.clone()))
                .clone(),
        )
    }
}
