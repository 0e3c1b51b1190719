//! The bound on all guests' memory together, and the idle instances that can be given up to keep it.

use std::{
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit};

use super::{
    Call,
    instance::Instance,
    pool::{BUDGET_SLOTS, OVERDRAFT_SLOTS},
    quota::{Permit, Quota, Stock},
};

/// The address space that the host maps for itself: the allocator's arena, and the threads' stacks and heaps.
const OWN_ADDRESS_SPACE: usize = 1_792 << 20;
/// What an instance maps beyond its memory where address space is capped: its stack, and room to grow.
const INSTANCE_ADDRESS_SPACE: usize = 8 << 20;

pub struct Budget {
    limit: usize,
    /// The least that an instance is charged for each slot of wasmtime's pool, so that the budget bounds the pool too.
    bytes_per_slot: usize,
    overdraft_slots: Stock,
    used: AtomicUsize,
    waiting: AtomicUsize,
    relief: Notify,
    pools: Mutex<Vec<Weak<IdlePool>>>,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        // Calls must wait before the cap is reached. Half is spare, since a memory that grows is mapped twice.
        let cap = rustix::process::getrlimit(rustix::process::Resource::As).current;
        let room = cap.map(|cap| ((cap as usize).saturating_sub(OWN_ADDRESS_SPACE) / 2).max(64 << 20));
        let limit = room.map_or(limit, |room| room.min(limit));
        let bytes_per_slot = limit.div_ceil(BUDGET_SLOTS).max(room.map_or(1, |_| INSTANCE_ADDRESS_SPACE));
        Arc::new(Self {
            limit,
            bytes_per_slot,
            overdraft_slots: Stock::new(OVERDRAFT_SLOTS),
            used: AtomicUsize::new(0),
            waiting: AtomicUsize::new(0),
            relief: Notify::new(),
            pools: Mutex::default(),
        })
    }

    /// For a plugin whose instances take `slots` each.
    pub fn idle_pool(&self, slots: u32) -> Arc<IdlePool> {
        let overdraft_slots = self.overdraft_slots.quota();
        let pool = Arc::new(IdlePool { idle: Mutex::default(), held: AtomicUsize::new(0), slots, overdraft_slots });
        self.pools.lock().push(Arc::downgrade(&pool));
        pool
    }

    pub fn release_unneeded(&self) {
        for pool in self.live_pools() {
            pool.release_unneeded();
        }
    }

    /// Wakes the calls that wait for memory: some was freed, or an instance fell idle and can be dropped.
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

    /// Takes `bytes` for a plugin if they fit, dropping idle instances to make room.
    ///
    /// So that a greedy plugin slows only itself, one that would hold more than a sixteenth of the budget may neither
    /// use the last quarter nor drop the idle instances of plugins that hold less than a sixteenth.
    fn try_take(&self, bytes: usize, owner: &IdlePool) -> bool {
        loop {
            let would_hold = owner.held.load(SeqCst) + bytes;
            let limit = if would_hold > self.limit / 16 { self.limit - self.limit / 4 } else { self.limit };
            if self.used.fetch_update(SeqCst, SeqCst, |used| Some(used + bytes).filter(|sum| *sum <= limit)).is_ok() {
                owner.held.fetch_add(bytes, SeqCst);
                return true;
            }
            let mut pools = self.live_pools();
            pools.retain(|pool| {
                std::ptr::eq(&**pool, owner) || pool.held.load(SeqCst) >= would_hold.min(self.limit / 16)
            });
            pools.sort_by_cached_key(|pool| std::cmp::Reverse(pool.held.load(SeqCst)));
            if pools.iter().find_map(|pool| pool.take()).is_none() {
                return false;
            }
        }
    }
}

/// One instance's part of the budget.
pub struct Share {
    budget: Arc<Budget>,
    owner: Weak<IdlePool>,
    bytes: usize,
    overdraft: Option<Overdraft>,
}

/// A call's permission to go past the budget. Each route has one, so that no route starves.
struct Overdraft {
    /// What the share has to grow to, if the instance is to be kept.
    bytes: usize,
    _route: OwnedSemaphorePermit,
    /// Only if the budget had no room even for the instance's slots.
    _slots: Option<Permit>,
}

impl Share {
    pub async fn open(budget: &Arc<Budget>, owner: &Arc<IdlePool>, call: &Call) -> Self {
        let mut share = Self { budget: budget.clone(), owner: Arc::downgrade(owner), bytes: 0, overdraft: None };
        share.grow_to(budget.bytes_per_slot * owner.slots as usize, call).await;
        share
    }

    /// Waits until the budget has room, or until the call may overdraw it.
    pub async fn grow_to(&mut self, bytes: usize, call: &Call) {
        if !self.try_grow_to(bytes) {
            call.stopwatch.excusing(self.wait_for(bytes, call)).await;
        }
    }

    /// Ends any overdraft. Returns whether the instance fits the budget without it, and so may be kept.
    pub fn end_overdraft(&mut self) -> bool {
        self.overdraft.take().is_none_or(|overdraft| self.try_grow_to(overdraft.bytes))
    }

    fn try_grow_to(&mut self, bytes: usize) -> bool {
        let more = bytes.saturating_sub(self.bytes);
        let fits = more == 0 || self.owner.upgrade().is_some_and(|owner| self.budget.try_take(more, &owner));
        if fits {
            self.bytes += more;
        }
        fits
    }

    async fn wait_for(&mut self, bytes: usize, call: &Call) {
        if let Some(overdraft) = &mut self.overdraft {
            overdraft.bytes = overdraft.bytes.max(bytes);
            return;
        }
        let budget = self.budget.clone();
        let _waiting = Waiting::new(&budget);
        let without_slots = self.owner.upgrade().filter(|_| self.bytes == 0);
        let mut overdraft = pin!(async {
            let route = call.context.scheduler.overdraft(&call.entry).await;
            let slots = OptionFuture::from(without_slots.as_ref().map(|it| it.overdraft_slots.acquire(it.slots))).await;
            Overdraft { bytes, _route: route, _slots: slots }
        });
        loop {
            let relief = budget.relief.notified();
            if self.try_grow_to(bytes) {
                return;
            }
            tokio::select! {
                overdraft = &mut overdraft => {
                    self.overdraft = Some(overdraft);
                    return;
                }
                () = relief => {}
            }
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, SeqCst);
        if let Some(owner) = self.owner.upgrade() {
            owner.held.fetch_sub(self.bytes, SeqCst);
        }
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
pub struct IdlePool {
    idle: Mutex<Idle>,
    /// The part of the budget that all its instances hold, idle or not.
    held: AtomicUsize,
    /// How much of wasmtime's pool each instance takes.
    slots: u32,
    overdraft_slots: Quota,
}

#[derive(Default)]
struct Idle {
    #[expect(clippy::vec_box, reason = "an instance moves in and out on every call")]
    instances: Vec<Box<Instance>>,
    /// The fewest idle instances since the last release: that many were never needed.
    fewest: usize,
}

impl IdlePool {
    pub fn take(&self) -> Option<Box<Instance>> {
        let mut idle = self.idle.lock();
        let instance = idle.instances.pop();
        idle.fewest = idle.fewest.min(idle.instances.len());
        instance
    }

    pub fn put(&self, instance: Box<Instance>) {
        self.idle.lock().instances.push(instance);
    }

    fn release_unneeded(&self) {
        let mut idle = self.idle.lock();
        let fewest = idle.fewest;
        let unneeded: Vec<_> = idle.instances.drain(..fewest).collect();
        idle.fewest = idle.instances.len();
        // Unmapping is slow, and calls should not wait for it.
        drop(idle);
        drop(unneeded);
    }
}
