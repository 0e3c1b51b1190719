//! Something countable that all plugins draw on, of which no one plugin may hold more than a quarter.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Stock {
    units: Arc<Semaphore>,
    per_plugin: usize,
}

/// One plugin's claim on a [`Stock`].
pub struct Quota {
    own: Arc<Semaphore>,
    stock: Arc<Semaphore>,
}

/// Gives its units back when it is dropped.
pub struct Permit {
    _own: OwnedSemaphorePermit,
    _stock: OwnedSemaphorePermit,
}

impl Stock {
    pub fn new(units: usize) -> Self {
        Self { units: Arc::new(Semaphore::new(units)), per_plugin: units.div_ceil(4) }
    }

    pub fn quota(&self) -> Quota {
        Quota { own: Arc::new(Semaphore::new(self.per_plugin)), stock: self.units.clone() }
    }
}

impl Quota {
    /// A plugin that is at its quota waits in a queue of its own, and so in no other plugin's way.
    pub async fn acquire(&self, units: u32) -> Permit {
        let own = self.own.clone().acquire_many_owned(units).await.expect("the semaphore is never closed");
        let stock = self.stock.clone().acquire_many_owned(units).await.expect("the semaphore is never closed");
        Permit { _own: own, _stock: stock }
    }
}
