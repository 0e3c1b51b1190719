//! Pulls from one consumer, asking only for what there is room for, so that nothing waits unseen on its ack timer.

use std::{
    pin::pin,
    rc::Rc,
    time::{Duration, Instant},
};

use async_nats::{Message, Subject};
use futures_util::StreamExt;
use local_channel::mpsc;
use sandpost_core::event::Post;
use tokio::{sync::Notify, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    consumer::{Content, Pulled, Reading},
    in_flight::InFlight,
    inbox::Inbox,
    order::Continuity,
    orphans::Orphans,
    permissions::AckPermission,
};
use crate::{
    adapters::nats::{
        Nats,
        admin::{RETRIES, RouteConsumer},
        client::{
            ApiError, Client, connection,
            info::ConsumerInfo,
            pull::{End, Pull},
            wire::{self, Stamp},
        },
    },
    engine::admission::{PullSize, Reservation, Window},
    observe::hindrances::Hindrance,
};

/// A pull cannot be taken back, so while events flow it is kept short.
const BUSY_PULL: Duration = Duration::from_secs(1);
const IDLE_PULL: Duration = Duration::from_secs(4);
/// How long after a pull's end the server may stay silent before the pull is taken for lost.
const SILENCE: Duration = Duration::from_secs(1);
/// What the server may count for a message besides its headers and payload.
const ENVELOPE_BYTES: usize = 8 << 10;
const SMALLEST_PULL_BYTES: usize = 8 << 10;

/// How a pull ended.
#[derive(Debug, PartialEq, Eq)]
enum Ended {
    Fine,
    Disconnected,
    /// The consumer may be gone. This says what was heard of it.
    Troubled(String),
}

/// What the last pull showed of the next message.
#[derive(Clone, Copy, PartialEq, Eq)]
enum NextMessage {
    Unknown,
    /// It is larger than that pull.
    Large,
    /// It is larger than `max_payload` now allows, so it must be asked for with no limit in bytes.
    Oversized,
}

pub struct Puller {
    pub(super) client: Rc<Client>,
    pub(super) consumer: RouteConsumer,
    pub(super) content: Content,
    pub(super) window: Rc<Window>,
    pub(super) in_flight: Rc<InFlight>,
    /// The highest sequence that has been received or looked at.
    pub(super) highest: u64,
    pub(super) last_disconnect: Option<Instant>,
    pub(super) continuity: Continuity,
    inbox: Inbox,
    sender: mpsc::Sender<Pulled>,
    trouble: Rc<Notify>,
    /// The bytes that the latest pull has brought.
    received: usize,
    next_message: NextMessage,
    orphans: Orphans,
    hindrance: Hindrance,
    ack_permission: AckPermission,
}

impl Puller {
    pub async fn new(
        nats: &Nats,
        reading: Reading<'_>,
        content: Content,
        in_flight: Rc<InFlight>,
        sender: mpsc::Sender<Pulled>,
    ) -> Self {
        Self {
            client: nats.client.clone(),
            consumer: reading.consumer.clone(),
            content,
            window: reading.window,
            in_flight,
            highest: reading.consumer.first_owed - 1,
            last_disconnect: None,
            continuity: if content == Content::EventsInOrder { Continuity::broken() } else { Continuity::Irrelevant },
            inbox: nats.pulls.open_inbox(&nats.client).await,
            sender,
            trouble: reading.trouble,
            received: 0,
            next_message: NextMessage::Unknown,
            orphans: Orphans::default(),
            hindrance: Hindrance::default(),
            ack_permission: AckPermission::default(),
        }
    }

    pub async fn run(mut self, stop: CancellationToken) {
        while let Some((count, reservation)) = stop.run_until_cancelled(self.next_request()).await {
            let main_connects = self.client.connection.connects();
            let ended = self.pull(count, reservation, &stop).await;
            stop.run_until_cancelled(self.follow_up(ended, main_connects)).await;
        }
        if self.in_flight.withholds_naks.get() && self.inbox.connection.is_connected() {
            // Otherwise the pull runs out by itself, and what it takes waits out the ack wait.
            let _ = tokio::time::timeout(SILENCE, self.withdraw()).await;
        }
        self.in_flight.withholds_naks.set(false);
    }

    /// Makes the server forget the open pull.
    async fn withdraw(&mut self) {
        let last = self.inbox.connection.unsubscribe(&mut self.inbox.subscriber).await;
        self.receive_late(last);
        // 2.9 loses a redelivery to a pull that nobody listens to any more, but drops those when it counts them.
        if self.consumer.is_before_2_10 {
            let _ = self.info().await;
        }
    }

    /// Waits until there is something to ask for.
    async fn next_request(&mut self) -> (usize, Reservation) {
        let largest = self.largest_message();
        let (count, room) = loop {
            self.inbox.connection.connected().await;
            // A pull that was given up can still be answered. Counted against the next, that would leave each pull
            // reading the one before it.
            let late = connection::arrived(&mut self.inbox.subscriber).collect();
            self.receive_late(late);
            if let Some(missing) = self.restore_order().await {
                break (missing, usize::MAX);
            }
            let room = self.window.room_to_pull(largest).await;
            if self.inbox.connection.is_connected() {
                break room;
            }
        };
        let size = PullSize {
            // 2.9 drops a redelivery that does not fit a pull, until the ack wait has passed again.
            least: if self.consumer.is_before_2_10 { largest } else { SMALLEST_PULL_BYTES },
            expected: 2 * self.received,
            largest,
            needs_largest: self.next_message != NextMessage::Unknown,
        };
        (count, self.window.budget.reserve(size, room).await)
    }

    fn largest_message(&self) -> usize {
        self.client.max_payload() + ENVELOPE_BYTES
    }

    /// `main_connects` is the main connection's count of connects from before the pull.
    async fn follow_up(&mut self, ended: Ended, main_connects: u64) {
        if ended != Ended::Fine || self.continuity.is_broken() {
            self.orphans.suspect();
        }
        match ended {
            Ended::Fine => {
                self.hindrance.clear();
                self.check_acks().await;
                // They matter only if they starve a pull.
                if self.received == 0 {
                    self.orphans.look(&self.in_flight, &self.consumer);
                }
            }
            Ended::Disconnected => self.recover_unparseable(main_connects).await,
            Ended::Troubled(why) => {
                let why = self.inbox.reopen_if_refused().await.unwrap_or(why);
                self.hinder(format!("cannot pull from consumer `{}`: {why}", self.consumer.info.name));
                self.trouble.notify_one();
                sleep(Duration::from_millis(250)).await;
            }
        }
    }

    /// Pulls nothing more while this user may not ack, since each event would run again and again.
    async fn check_acks(&mut self) {
        while let Err(why) = self.ack_permission.check(&self.client).await {
            self.hinder(why);
            sleep(Duration::from_secs(1)).await;
        }
        self.hindrance.clear();
    }

    fn hinder(&mut self, why: String) {
        let name = &self.consumer.info.name;
        let of_route = if self.content == Content::Records { name.strip_prefix(RETRIES) } else { Some(name.as_str()) };
        self.hindrance.set(of_route, why);
    }

    async fn pull(&mut self, count: usize, reservation: Reservation, stop: &CancellationToken) -> Ended {
        let was_busy = std::mem::take(&mut self.received) > 0;
        let next_message = std::mem::replace(&mut self.next_message, NextMessage::Unknown);
        let is_hurried =
            was_busy || next_message != NextMessage::Unknown || self.hindrance.is_set() || self.continuity.is_broken();
        let lasts = if is_hurried { BUSY_PULL } else { IDLE_PULL };
        let mut pull = Pull::new(&self.consumer.info.config, count, reservation.bytes, lasts);
        if next_message == NextMessage::Oversized {
            pull.batch = 1;
            pull.max_bytes = 0;
        }
        let connection = self.inbox.connection.clone();
        let connects = connection.connects();
        let mut changes = connection.changes();
        let status_subject = self.inbox.request(&self.client.api, &self.consumer.info, &pull).await;
        let mut deadline = pin!(sleep(pull.lasts() + SILENCE));
        let mut stopped = pin!(stop.cancelled());
        let mut left = pull.batch;
        while left > 0 && (pull.max_bytes == 0 || self.received < pull.max_bytes) {
            tokio::select! {
                biased;
                Some(message) = self.inbox.subscriber.next() => match message.reply.as_deref().and_then(Stamp::parse) {
                    Some(stamp) => {
                        left -= 1;
                        self.received += message.length;
                        self.receive(message, stamp);
                    }
                    None if message.subject.as_str() == status_subject => return self.ended(&message, &reservation),
                    None => {}
                },
                _ = changes.changed() => if !connection.is_connected() || connection.connects() != connects {
                    return Ended::Disconnected;
                },
                // Events that are on their way would wait out the ack wait unless they are received and nak'd.
                () = &mut stopped, if !self.in_flight.withholds_naks.get() => {
                    self.in_flight.withholds_naks.set(true);
                    let linger = if was_busy || self.received > 0 { BUSY_PULL } else { Duration::ZERO };
                    let end = deadline.deadline().min(tokio::time::Instant::now() + linger);
                    deadline.as_mut().reset(end);
                }
                () = &mut deadline => {
                    let is_silent = connection.connects() == connects;
                    return if is_silent { Ended::Troubled("it does not answer".into()) } else { Ended::Disconnected };
                }
            }
        }
        Ended::Fine
    }

    fn ended(&mut self, status: &Message, reservation: &Reservation) -> Ended {
        match End::of(status) {
            End::Done => {}
            End::TooLarge if self.received > 0 => {}
            End::TooLarge if reservation.bytes < self.largest_message() => self.next_message = NextMessage::Large,
            End::TooLarge => self.next_message = NextMessage::Oversized,
            End::Refused(why) => return Ended::Troubled(why),
        }
        Ended::Fine
    }

    fn receive_late(&mut self, messages: Vec<Message>) {
        for message in messages {
            if let Some(stamp) = message.reply.as_deref().and_then(Stamp::parse) {
                self.receive(message, stamp);
            }
        }
    }

    fn receive(&mut self, mut message: Message, stamp: Stamp) {
        let Some(ack_subject) = message.reply.take() else { return };
        self.ack_permission.note(&ack_subject);
        self.continuity.follow(stamp, self.highest);
        self.highest = self.highest.max(stamp.sequence);
        let Some(pulled) = self.admit(wire::to_post(message), stamp, ack_subject) else { return };
        match &mut self.continuity {
            Continuity::Broken(withheld) => withheld.messages.push(pulled),
            _ => self.pass_on(pulled),
        }
    }

    /// None if this very message is in flight already.
    pub(super) fn admit(&self, message: Post, stamp: Stamp, ack_subject: Subject) -> Option<Pulled> {
        let ack = self.in_flight.enter(stamp, ack_subject)?;
        Some(Pulled { charge: self.window.charge(message.memory()), message, fault: None, ack })
    }

    pub(super) fn pass_on(&self, pulled: Pulled) {
        if self.consumer.until.is_some_and(|until| pulled.ack.stamp.sequence > until) {
            // It belongs to the consumer that the route is migrating to.
            self.trouble.notify_one();
            return pulled.ack.forget();
        }
        // If the source has ended, the message is dropped and so nak'd.
        let _ = self.sender.send(pulled);
    }

    pub(super) async fn isolate(&mut self) {
        self.inbox.isolate(&self.client, &self.consumer.info.name).await;
    }

    /// Has a message that never arrived here delivered again, if it is pending.
    pub(super) async fn nak_unseen(&self, sequence: u64, consumer_sequence: u64) {
        if !self.in_flight.has(sequence) {
            let subject = self.consumer.info.ack_subject(sequence, consumer_sequence);
            self.in_flight.send(subject.into(), "-NAK".into()).await;
        }
    }

    /// No message below this sequence is pending.
    pub(super) fn floor(&self, info: &ConsumerInfo) -> u64 {
        info.first_owed().max(self.consumer.first_owed)
    }

    pub(super) async fn info(&self) -> Result<Option<ConsumerInfo>, ApiError> {
        self.client.api.consumer(&self.consumer.info.stream_name, &self.consumer.info.name).await
    }
}
