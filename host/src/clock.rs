//! Time, real or simulated.
//!
//! Wall time goes into events and records, and can be set back. Steady time only moves forward, so waits go by it.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
    time::{Duration, Instant, SystemTime},
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// Where the system's steady time is counted from.
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The system's clock, or one that stands still until it is moved.
#[derive(Clone, Default)]
pub struct Clock(Option<Arc<Mutex<Simulated>>>);

#[derive(Default)]
struct Simulated {
    wall: Duration,
    steady: Duration,
    /// By steady time, and then in the order in which they were set.
    timers: BTreeMap<(Duration, u64), oneshot::Sender<()>>,
    timers_set: u64,
}

impl Clock {
    pub fn system() -> Self {
        Self(None)
    }

    pub fn simulated() -> Self {
        let wall = Duration::from_millis(Self::system().now_ms());
        Self(Some(Arc::new(Mutex::new(Simulated { wall, ..Simulated::default() }))))
    }

    pub fn since_epoch(&self) -> Duration {
        match &self.0 {
            Some(simulated) => simulated.lock().wall,
            None => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        }
    }

    pub fn now_ms(&self) -> u64 {
        self.since_epoch().as_millis() as u64
    }

    pub fn steady(&self) -> Duration {
        match &self.0 {
            Some(simulated) => simulated.lock().steady,
            None => START.elapsed(),
        }
    }

    /// The steady time at which the wall clock will show `time_ms`, unless someone sets it.
    pub fn steady_at(&self, time_ms: u64) -> Duration {
        let wait = Duration::from_millis(time_ms.saturating_sub(self.now_ms()));
        self.steady() + wait
    }

    pub fn sleep(&self, time: Duration) -> impl Future<Output = ()> + use<> {
        self.sleep_until(self.steady() + time)
    }

    pub fn sleep_until(&self, steady: Duration) -> impl Future<Output = ()> + use<> {
        let Some(simulated) = &self.0 else {
            return tokio::time::sleep(steady.saturating_sub(self.steady())).left_future();
        };
        let mut simulated = simulated.lock();
        let (timer, fired) = oneshot::channel();
        simulated.timers_set += 1;
        let serial = simulated.timers_set;
        simulated.timers.insert((steady, serial), timer);
        fired.map(drop).right_future()
    }

    /// The wall time of a simulated clock's next timer.
    pub fn next_timer_ms(&self) -> Option<u64> {
        let mut simulated = self.0.as_ref()?.lock();
        let wait = simulated.next_timer()?.saturating_sub(simulated.steady);
        Some((simulated.wall + wait).as_millis() as u64)
    }

    /// Moves a simulated clock on to the wall time `time_ms`, and fires no timer.
    pub fn skip_to(&self, time_ms: u64) {
        if let Some(simulated) = &self.0 {
            let mut simulated = simulated.lock();
            let wait = Duration::from_millis(time_ms).saturating_sub(simulated.wall);
            simulated.wall += wait;
            simulated.steady += wait;
        }
    }

    /// Sets a simulated wall clock forward or back, as an operator would. Steady time stays where it is.
    #[cfg(test)]
    pub fn step_wall(&self, by_ms: i64) {
        let mut simulated = self.0.as_ref().expect("the clock is simulated").lock();
        let step = Duration::from_millis(by_ms.unsigned_abs());
        simulated.wall = if by_ms < 0 { simulated.wall - step } else { simulated.wall + step };
    }

    /// Moves a simulated clock to its next timer, and fires that one alone. Returns false if it has none.
    pub fn fire_next_timer(&self) -> bool {
        let Some(mut simulated) = self.0.as_ref().map(|simulated| simulated.lock()) else { return false };
        let Some(due) = simulated.next_timer() else { return false };
        let wait = due.saturating_sub(simulated.steady);
        simulated.wall += wait;
        simulated.steady += wait;
        simulated.timers.pop_first().is_some_and(|(_, timer)| timer.send(()).is_ok())
    }
}

impl Simulated {
    /// Forgets the timers in front that nobody waits for any more.
    fn next_timer(&mut self) -> Option<Duration> {
        loop {
            let first = self.timers.first_entry()?;
            if !first.get().is_closed() {
                return Some(first.key().0);
            }
            first.remove();
        }
    }
}
