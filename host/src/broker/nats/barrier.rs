//! Confirms core publishes with one round trip for all that are waiting.

use std::{cell::RefCell, rc::Rc, sync::Arc};

use tokio::sync::{Notify, oneshot};

use super::link::{Link, LinkError};

#[derive(Default)]
pub struct Barrier {
    waiting: RefCell<Vec<oneshot::Sender<Result<(), LinkError>>>>,
    wanted: Notify,
}

impl Barrier {
    /// Waits for a round trip that begins after this call.
    pub async fn pass(&self) -> Result<(), LinkError> {
        let (passed, verdict) = oneshot::channel();
        self.waiting.borrow_mut().push(passed);
        self.wanted.notify_one();
        verdict.await.unwrap_or(Err(LinkError::Interrupted))
    }

    pub async fn serve(self: Rc<Self>, link: Arc<Link>) {
        loop {
            self.wanted.notified().await;
            let waiting = self.waiting.take();
            if !waiting.is_empty() {
                let verdict = link.round_trip().await;
                waiting.into_iter().for_each(|waiter| drop(waiter.send(verdict.clone())));
            }
        }
    }
}
