//! Confirms core publishes with one round trip for all that are waiting.

use std::{cell::RefCell, rc::Rc, sync::Arc};

use futures_util::FutureExt;
use tokio::sync::{Notify, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    adapters::nats::client::{
        batch::Verdict,
        connection::{Connection, ConnectionError},
    },
    task::spawn_owned,
};

pub struct Barrier {
    shared: Rc<Shared>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Shared {
    next: RefCell<Option<RoundTrip>>,
    wanted: Notify,
}

struct RoundTrip {
    result: oneshot::Sender<Result<(), ConnectionError>>,
    verdict: Verdict<ConnectionError>,
}

impl Barrier {
    pub fn start(connection: Arc<Connection>) -> Self {
        let shared = Rc::new(Shared::default());
        Self { shared: shared.clone(), _task: spawn_owned(async move { shared.serve(&connection).await }) }
    }

    /// The result of a round trip that begins after this call.
    pub fn next_round_trip(&self) -> Verdict<ConnectionError> {
        let ask = || {
            self.shared.wanted.notify_one();
            let (result, heard) = oneshot::channel();
            let verdict = heard.map(|heard| heard.unwrap_or(Err(ConnectionError::Interrupted)));
            RoundTrip { result, verdict: verdict.boxed_local().shared() }
        };
        self.shared.next.borrow_mut().get_or_insert_with(ask).verdict.clone()
    }
}

impl Shared {
    async fn serve(&self, connection: &Connection) {
        loop {
            self.wanted.notified().await;
            if let Some(round_trip) = self.next.take() {
                // Those who asked may have been dropped since.
                let _ = round_trip.result.send(connection.round_trip().await);
            }
        }
    }
}
