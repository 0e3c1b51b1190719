//! The bound on all guests' memory together, and the idle instances that can be given up to keep it.

use std::{
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit};

use super::{Call, instance::Instance};

/// Each instance is charged at least its share of the budget, so the budget bounds their number too.
pub const MAX_INSTANCES: usize = 1024;

pub struct Budget {
    limit: usize,
    used: AtomicUsize,
    waiting: AtomicUsize,
    relief: Notify,
    pools: Mutex<Vec<Weak<IdlePool>>>,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: 0.into(), waiting: 0.into(), relief: Notify::new(), pools: Mutex::default() })
    }

    pub fn idle_pool(&self) -> Arc<IdlePool> {
        let pool = Arc::new(IdlePool::default());
        self.pools.lock().push(Arc::downgrade(&pool));
        pool
    }

    pub fn release_unneeded(&self) {
        self.live_pools().iter().for_each(|pool| pool.release_unneeded());
    }

    pub fn is_exceeded(&self) -> bool {
        self.used.load(SeqCst) > self.limit
    }

    /// Tells those who wait that memory was freed, or that an instance is idle and can be.
    pub fn announce_relief(&self) {
        if self.waiting.load(SeqCst) > 0 {
            self.relief.notify_waiters();
        }
    }

    fn live_pools(&self) -> Vec<Arc<IdlePool>> {
        let mut pools = self.pools.lock();
        pools.retain(|pool| pool.strong_count() > 0);
        pools.iter().filter_map(Weak::upgrade).collect()
    }

    /// Takes `bytes` if they fit, dropping idle instances to make them.
    fn try_take(&self, bytes: usize) -> bool {
        while self
            .used
            .fetch_update(SeqCst, SeqCst, |used| Some(used + bytes).filter(|sum| *sum <= self.limit))
            .is_err()
        {
            let fullest = self.live_pools().into_iter().max_by_key(|pool| pool.0.lock().instances.len());
            if fullest.and_then(|pool| pool.take()).is_none() {
                return false;
            }
        }
        true
    }
}

/// One instance's part of the budget.
pub struct Share {
    budget: Arc<Budget>,
    bytes: usize,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl Share {
    pub async fn open(budget: &Arc<Budget>, call: &Call) -> Self {
        let mut share = Self { budget: budget.clone(), bytes: 0, overdraft: None };
        share.grow_to(budget.limit / MAX_INSTANCES, call).await;
        share
    }

    /// Waits until the budget has room, or until the call may overdraw it.
    pub async fn grow_to(&mut self, bytes: usize, call: &Call) {
        let more = bytes.saturating_sub(self.bytes);
        if more > 0 && !self.budget.try_take(more) {
            call.stopwatch.excusing(self.wait_for(more, call)).await;
        }
        self.bytes += more;
    }

    async fn wait_for(&mut self, more: usize, call: &Call) {
        let budget = &*self.budget;
        let _waiting = Waiting::new(budget);
        let mut overdraft = pin!(call.caller.gate.overdraft());
        while self.overdraft.is_none() {
            let relief = budget.relief.notified();
            if budget.try_take(more) {
                return;
            }
            tokio::select! {
                permit = &mut overdraft => self.overdraft = Some(permit),
                () = relief => {}
            }
        }
        budget.used.fetch_add(more, SeqCst);
    }

    pub fn end_call(&mut self) {
        self.overdraft = None;
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, SeqCst);
        self.budget.announce_relief();
    }
}

struct Waiting<'a>(&'a Budget);

impl<'a> Waiting<'a> {
    fn new(budget: &'a Budget) -> Self {
        budget.waiting.fetch_add(1, SeqCst);
        Self(budget)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, SeqCst);
    }
}

/// A plugin's warm instances. The one used last is used next, so that the rest fall idle and can go.
#[derive(Default)]
pub struct IdlePool(Mutex<Idle>);

#[derive(Default)]
struct Idle {
    instances: Vec<Box<Instance>>,
    /// The fewest there have been since the last release: that many were never needed.
    fewest: usize,
}

impl IdlePool {
    pub fn take(&self) -> Option<Box<Instance>> {
        let mut idle = self.0.lock();
        let instance = idle.instances.pop();
        idle.fewest = idle.fewest.min(idle.instances.len());
        instance
    }

    pub fn put(&self, instance: Box<Instance>) {
        self.0.lock().instances.push(instance);
    }

    fn release_unneeded(&self) {
        let mut idle = self.0.lock();
        let fewest = idle.fewest;
        let unneeded: Vec<_> = idle.instances.drain(..fewest).collect();
        idle.fewest = idle.instances.len();
        // Unmapping is slow, and calls should not wait for it.
        drop(idle);
        drop(unneeded);
    }
}
