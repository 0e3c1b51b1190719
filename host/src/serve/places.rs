//! Keeps something reading its consumers whatever happens to them: finds them, watches them, and starts again when
//! they are deleted, replaced or drained.

use std::{rc::Rc, time::Duration};

use tokio::{sync::Notify, time::sleep};
use tokio_util::sync::CancellationToken;

use super::Host;
use crate::broker::nats::{Feed, Nats, PlaceError, Placement, Reading};

const CHECK_IDLE: Duration = Duration::from_secs(5);
const CHECK_BUSY: Duration = Duration::from_secs(1);
const CHECK_MOVING: Duration = Duration::from_millis(100);
const CHECK_TROUBLED: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct Places {
    pub events: Option<Placement>,
    pub records: Option<Placement>,
}

/// One stretch of reading, which ends with `ending`.
pub struct Session<'a> {
    nats: &'a Nats,
    pub places: Places,
    pub ending: CancellationToken,
    /// Cancelled too if what is running must not take long: the host is stopping, or the route cannot go on until it has.
    pub hurry: CancellationToken,
    trouble: Rc<Notify>,
}

pub trait Reader {
    async fn find(&self, last: &Places) -> Result<Places, PlaceError>;
    /// Is told the outcome of each look at the server.
    fn report(&self, error: Option<&PlaceError>);
    async fn read(&self, session: &Session<'_>);
}

impl Session<'_> {
    pub async fn open(&self, placement: &Option<Placement>, reading: Reading) -> Option<Feed> {
        let open = Feed::open(self.nats, placement.as_ref()?, reading, &self.ending, self.trouble.clone());
        self.ending.run_until_cancelled(open).await
    }
}

pub async fn keep_reading(host: &Host, stop: &CancellationToken, reader: impl Reader) {
    let nats = host.nats();
    let (mut places, mut changes) = (Places::default(), nats.changes());
    let find = async |last: &Places| {
        let found = reader.find(last).await?;
        for placement in found.events.iter().chain(&found.records) {
            nats.check_permissions(placement).await?;
        }
        Ok(found)
    };
    while let Some(found) = stop.run_until_cancelled(find(&places)).await {
        reader.report(found.as_ref().err());
        let Ok(found) = found else {
            let pause = if matches!(found, Err(PlaceError::Trouble(_))) { CHECK_TROUBLED } else { CHECK_BUSY * 2 };
            stop.run_until_cancelled(async {
                let _ = tokio::time::timeout(pause, changes()).await;
                // If this fails, so will the next look, which says why.
                let _ = nats.refresh().await;
            })
            .await;
            continue;
        };
        places = found;
        let session = Session {
            nats,
            places: places.clone(),
            ending: stop.child_token(),
            hurry: host.stop.child_token(),
            trouble: Rc::default(),
        };
        let watching = async {
            if session.ending.run_until_cancelled(watch(&reader, &session, &mut places, &mut changes)).await.is_some() {
                session.ending.cancel();
                session.hurry.cancel();
            }
        };
        tokio::join!(biased; reader.read(&session), watching);
    }
}

/// Returns when the session can no longer go on as it is. Until then it keeps `places` up to date.
async fn watch(reader: &impl Reader, session: &Session<'_>, places: &mut Places, changes: &mut impl AsyncFnMut()) {
    let mut pause = CHECK_BUSY;
    while !places.events.as_ref().is_some_and(Placement::is_drained) {
        let moving = places.events.as_ref().is_some_and(|events| events.until.is_some());
        tokio::select! {
            () = session.trouble.notified() => drop(tokio::join!(sleep(CHECK_MOVING), session.nats.refresh())),
            () = changes() => {}
            () = sleep(if moving { CHECK_MOVING } else { pause }) => {}
        }
        let found = reader.find(places).await;
        reader.report(found.as_ref().err());
        match found {
            Ok(now) if is_same(&now.events, &places.events) && is_same(&now.records, &places.records) => {
                let advanced = now.events.iter().zip(&places.events).any(|(now, before)| now.has_advanced_from(before));
                (pause, *places) = (if advanced { CHECK_BUSY } else { CHECK_IDLE }, now);
            }
            Ok(now) => return *places = now,
            Err(PlaceError::Trouble(_)) => {
                pause = CHECK_TROUBLED;
                session.trouble.notify_one();
                sleep(CHECK_TROUBLED).await;
            }
            Err(_) => return,
        }
    }
}

fn is_same(now: &Option<Placement>, before: &Option<Placement>) -> bool {
    match (now, before) {
        (Some(now), Some(before)) => now.is_same(before),
        (now, before) => now.is_none() && before.is_none(),
    }
}
