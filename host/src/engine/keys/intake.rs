//! Finds an ordered route's next piece of work: a move of its lanes, a key whose wait is over, or a new event.

use std::{
    collections::VecDeque,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::{FutureExt, Stream, StreamExt, future::LocalBoxFuture};
use sandpost_core::{
    facts::Parsed,
    lanes::{Key, Move},
};

use super::{Driver, Waiting, Work};
use crate::engine::{
    Sources,
    admission::{MOST_KEYS, Window},
    ports::{Broker, Delivery, Flaw},
    process::evaluation::{self, Keyed},
};

/// Its item is none when it has only put an event in a lane. That takes time too, which the dispatcher must see.
pub(super) struct Intake<'a, B: Broker> {
    driver: &'a Driver<'a, B>,
    sources: &'a mut Sources<B::Ack>,
    /// An event whose key is being worked out on another thread. No later event may pass it.
    entering: Option<LocalBoxFuture<'a, Option<Work<B::Ack>>>>,
    /// Keys that wait for room to resume, each with whether it is due. Here they hold up no new event.
    resumable: VecDeque<(Key, bool)>,
    resume_window: Rc<Window>,
    /// The steady time of the first alarm, and the wait for it.
    alarm: Option<(u64, LocalBoxFuture<'static, ()>)>,
}

impl<'a, B: Broker> Intake<'a, B> {
    pub(super) fn new(driver: &'a Driver<'a, B>, sources: &'a mut Sources<B::Ack>) -> Self {
        let resume_window = driver.shard.admission.resume_window();
        Self { driver, sources, entering: None, resumable: VecDeque::new(), resume_window, alarm: None }
    }

    fn next_move(&mut self) -> Option<Work<B::Ack>> {
        loop {
            if self.resume_window.has_room()
                && let Some((key, is_due)) = self.resumable.pop_front()
            {
                let charge = self.resume_window.charge(self.driver.shard.engine.broker.max_payload());
                return Some(Work::Resume { key, is_due, charge });
            }
            match self.driver.keys.lanes.borrow_mut().next_move()? {
                Move::Run(key, waiting) => return Some(Work::Handle(Some(key), waiting)),
                Move::Park(key, waiting) => return Some(Work::Park(key, waiting)),
                Move::Resume { key, is_due } => self.resumable.push_back((key, is_due)),
            }
        }
    }

    /// Wakes the keys whose wait is over. Returns whether there were any.
    fn poll_alarm(&mut self, cx: &mut Context<'_>) -> bool {
        let mut lanes = self.driver.keys.lanes.borrow_mut();
        let Some(due_ms) = lanes.next_alarm_ms() else { return false };
        let clock = &self.driver.shard.engine.clock;
        self.alarm.take_if(|(set_for_ms, _)| *set_for_ms != due_ms);
        let set = || (due_ms, clock.sleep_until(Duration::from_millis(due_ms)).boxed_local());
        let rings = self.alarm.get_or_insert_with(set).1.poll_unpin(cx).is_ready();
        if rings {
            self.alarm = None;
            lanes.wake(due_ms.max(clock.steady().as_millis() as u64));
        }
        if let Some(route) = self.driver.shard.assignment().route() {
            route.stats().keys_waiting.set(lanes.keys_waiting() as u64);
        }
        rings
    }

    /// Brings the next delivery a step nearer to its lane. Returns the work of settling it if it can have none.
    fn poll_delivery(&mut self, cx: &mut Context<'_>) -> Poll<Option<Work<B::Ack>>> {
        if let Some(entering) = &mut self.entering {
            let work = ready!(entering.poll_unpin(cx));
            self.entering = None;
            return Poll::Ready(work);
        }
        let driver = self.driver;
        if driver.keys.lanes.borrow().keys() >= MOST_KEYS {
            return Poll::Pending;
        }
        let Some(mut delivery) = ready!(self.sources.poll_next_unpin(cx)) else { return Poll::Pending };
        driver.shard.receive(&mut delivery);
        let assignment = driver.shard.assignment();
        let Some(route) = assignment.route().filter(|_| delivery.flaw.is_none()) else {
            return Poll::Ready(Some(Work::Handle(None, Box::new(Waiting { delivery, parsed: Parsed::default() }))));
        };
        if let Some((key, parsed)) = evaluation::key_briefly(route, &delivery.job.event) {
            return Poll::Ready(driver.enter(delivery, key, parsed));
        }
        let key = evaluation::key_on_worker(route, &delivery.job.event, &driver.shard.admission);
        self.entering = Some(key.map(|key| driver.enter(delivery, key, Parsed::default())).boxed_local());
        Poll::Ready(None)
    }
}

impl<B: Broker> Stream for Intake<'_, B> {
    type Item = Option<Work<B::Ack>>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(work) = self.next_move() {
            return Poll::Ready(Some(Some(work)));
        }
        if self.poll_alarm(cx) {
            return Poll::Ready(Some(self.next_move()));
        }
        let Poll::Ready(work) = self.poll_delivery(cx) else {
            self.driver.keys.lanes_changed.register(cx);
            self.resume_window.wake_on_change(cx, 1);
            return Poll::Pending;
        };
        Poll::Ready(Some(work.or_else(|| self.next_move())))
    }
}

impl<B: Broker> Driver<'_, B> {
    /// Puts an event in its key's lane. Returns the work of failing it if it has no key.
    fn enter(&self, mut delivery: Delivery<B::Ack>, key: Keyed, parsed: Parsed) -> Option<Work<B::Ack>> {
        let key = match key {
            Ok(key) => key.unwrap_or_default(),
            Err(why) => {
                delivery.flaw = Some(Box::new(Flaw::Unreadable(why)));
                return Some(Work::Handle(None, Box::new(Waiting { delivery, parsed })));
            }
        };
        let bytes = delivery.charge.bytes() + parsed.bytes();
        delivery.charge.resize(bytes);
        self.keys.lanes.borrow_mut().arrive(key, Box::new(Waiting { delivery, parsed }), bytes);
        None
    }
}
