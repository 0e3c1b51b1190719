//! Pulls from one consumer, asking only for what there is room for, so that nothing waits unseen on its ack timer.

use std::{
    pin::pin,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use async_nats::{Message, Subject, Subscriber};
use futures_util::StreamExt;
use local_channel::mpsc;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{
    Delivery, Nats, Placement, Reading,
    ledger::Ledger,
    link::{self, Link, LinkError},
    order::Order,
    phantoms::Phantoms,
    placement::RETRIES,
    pull::{End, Pull},
    wire::{self, Stamp},
};
use crate::{broker::Broker, observe::hindrances::Hindrance};

/// A pull cannot be taken back, so while events flow it is kept short.
const BUSY_PULL: Duration = Duration::from_secs(1);
const IDLE_PULL: Duration = Duration::from_secs(4);
/// How long after a pull's end the server may stay silent before the pull is taken for lost.
const SILENCE: Duration = Duration::from_secs(1);
/// The server disconnects a client that has 64 MiB pending, and routes share the connection.
const MOST_BYTES_IN_PULL: usize = 4 << 20;
/// What the server counts for a message besides its headers and payload.
const ENVELOPE_BYTES: usize = 8 << 10;

/// How a pull ended.
#[derive(Debug, PartialEq, Eq)]
pub enum Pulled {
    Fine,
    Disconnected,
    /// The consumer may be gone. This says what was heard of it.
    Troubled(String),
}

pub struct Puller {
    pub nats: Nats,
    pub placement: Placement,
    pub reading: Reading,
    pub ledger: Rc<Ledger>,
    pub link: Arc<Link>,
    inbox: String,
    subscriber: Subscriber,
    sender: mpsc::Sender<Delivery>,
    trouble: Rc<Notify>,
    pulls: u64,
    /// Whether this pull or the last has brought anything.
    busy: bool,
    /// The next message is larger than `max_payload` now allows, so it must be asked for with no limit in bytes.
    oversized: bool,
    phantoms: Phantoms,
    /// The highest sequence that has been received or looked at.
    pub highest: u64,
    pub last_disconnect: Option<Instant>,
    pub order: Order,
    hindrance: Hindrance,
    /// The server's refusals of subscriptions on the connection since the inbox was opened.
    refusals: watch::Receiver<String>,
    /// Whether an acknowledgement in the form that this server uses is known to be allowed.
    may_ack: bool,
    /// If not, a delivery's reply subject to try it with.
    unchecked_ack: Option<Subject>,
}

impl Puller {
    pub async fn new(
        nats: &Nats,
        placement: &Placement,
        reading: Reading,
        ledger: Rc<Ledger>,
        sender: mpsc::Sender<Delivery>,
        trouble: Rc<Notify>,
    ) -> Self {
        let link = nats.pulls.get_or_init(|| nats.open_link("pulls")).await.clone();
        let refusals = link.subscription_refusals();
        let (inbox, subscriber) = open_inbox(&link).await;
        let order = if reading == Reading::EventsInOrder { Order::broken() } else { Order::Irrelevant };
        let (nats, placement, highest) = (nats.clone(), placement.clone(), placement.first_owed - 1);
        let (pulls, busy, oversized, last_disconnect) = (0, false, false, None);
        Self {
            nats,
            placement,
            reading,
            ledger,
            link,
            inbox,
            subscriber,
            sender,
            trouble,
            pulls,
            busy,
            oversized,
            phantoms: Phantoms::default(),
            highest,
            last_disconnect,
            order,
            hindrance: Hindrance::default(),
            refusals,
            may_ack: false,
            unchecked_ack: None,
        }
    }

    pub async fn run(mut self, stop: CancellationToken) {
        while let Some(Some((count, bytes))) = stop.run_until_cancelled(self.next_request()).await {
            let pulled = self.pull(count, bytes, &stop).await;
            stop.run_until_cancelled(self.follow_up(pulled)).await;
        }
        if self.ledger.keeps_returns.get() && self.link.is_connected() {
            // Otherwise the pull runs out by itself, and what it takes waits out the ack wait.
            let _ = tokio::time::timeout(SILENCE, self.withdraw()).await;
        }
        self.ledger.keeps_returns.set(false);
    }

    /// Makes the server forget the open pull.
    async fn withdraw(&mut self) {
        let last = self.link.unsubscribe(&mut self.subscriber).await;
        self.receive_late(last);
        // 2.9 loses a redelivery to a pull that nobody listens to any more, but drops those when it counts them.
        if self.placement.is_before_2_10 {
            let _ = self.info().await;
        }
    }

    /// Waits until there is something to ask for.
    async fn next_request(&mut self) -> Option<(usize, usize)> {
        let largest = self.nats.max_payload() + ENVELOPE_BYTES;
        loop {
            self.link.connected().await;
            // A pull that was given up can still be answered. Counted against the next, that would leave each pull
            // reading the one before it.
            let late = link::arrived(&mut self.subscriber).collect();
            self.receive_late(late);
            if let Some(missing) = self.restore_order().await {
                return Some((missing, MOST_BYTES_IN_PULL.max(largest)));
            }
            if let Some((count, bytes)) = self.ledger.room(largest) {
                return Some((count, bytes.min(MOST_BYTES_IN_PULL.max(largest))));
            }
            self.ledger.changed.notified().await;
        }
    }

    async fn follow_up(&mut self, pulled: Pulled) {
        if pulled != Pulled::Fine || matches!(self.order, Order::Broken(_)) {
            self.phantoms.suspect();
        }
        match pulled {
            Pulled::Fine => {
                self.hindrance.clear();
                self.check_acks().await;
                // They matter only if they starve a pull.
                if !self.busy {
                    self.phantoms.look(&self.ledger, &self.placement);
                }
            }
            Pulled::Disconnected => self.rescue().await,
            Pulled::Troubled(mut why) => {
                if self.refusals.has_changed().unwrap_or(false) {
                    why = self.refusals.borrow().clone();
                    self.reopen_inbox().await;
                }
                self.hinder(format!("cannot pull from consumer `{}`: {why}", self.placement.consumer.name));
                self.trouble.notify_one();
                sleep(Duration::from_millis(250)).await;
            }
        }
    }

    /// Pulls nothing more while this user may not acknowledge, since each event would run again and again.
    async fn check_acks(&mut self) {
        if let Some(subject) = self.unchecked_ack.take() {
            while let Err(LinkError::Denied(_)) = self.nats.check_ack_subject(&subject).await {
                // What follows the consumer's name differs from event to event.
                let start = subject.rsplitn(6, '.').last().unwrap_or_default();
                self.hinder(format!("the server's permissions do not allow this user to acknowledge on `{start}.>`"));
                sleep(Duration::from_secs(1)).await;
            }
            self.hindrance.clear();
            self.may_ack = true;
        }
        self.may_ack &= !self.nats.is_being_refused();
    }

    fn hinder(&mut self, why: String) {
        let consumer = &self.placement.consumer;
        let route = match self.reading {
            Reading::Records => consumer.name.strip_prefix(RETRIES),
            Reading::Events | Reading::EventsInOrder => Some(consumer.name.as_str()),
        };
        self.hindrance.set(route, why);
    }

    async fn pull(&mut self, count: usize, bytes: usize, stop: &CancellationToken) -> Pulled {
        let config = &self.placement.consumer.config;
        let hurried = self.busy || self.hindrance.is_set() || matches!(self.order, Order::Broken(_));
        let mut pull = Pull::new(config, count, bytes, if hurried { BUSY_PULL } else { IDLE_PULL });
        if self.oversized {
            pull.batch = 1;
            pull.max_bytes = 0;
        }
        let Pull { batch: mut count, max_bytes, .. } = pull;
        let (mut changes, connects) = (self.link.changes(), self.link.connects());
        let reply = self.request(&pull).await;
        let mut deadline = pin!(sleep(pull.lasts() + SILENCE));
        let (mut stopped, mut stopping, mut received) = (pin!(stop.cancelled()), false, 0);
        let was_busy = std::mem::take(&mut self.busy);
        self.oversized = false;
        while count > 0 && (max_bytes == 0 || received < max_bytes) {
            tokio::select! {
                biased;
                Some(message) = self.subscriber.next() => match message.reply.as_deref().and_then(Stamp::parse) {
                    Some(stamp) => {
                        (count, received, self.busy) = (count - 1, received + message.length, true);
                        self.receive(message, stamp);
                    }
                    None if message.subject.as_str() == reply => return self.ended(&message, received),
                    None => {}
                },
                _ = changes.changed() => if !self.link.is_connected() || self.link.connects() != connects {
                    return Pulled::Disconnected;
                },
                // Events that are on their way would wait out the ack wait unless they are received and handed back.
                () = &mut stopped, if !stopping => {
                    stopping = true;
                    self.ledger.keeps_returns.set(true);
                    let linger = if was_busy || self.busy { BUSY_PULL } else { Duration::ZERO };
                    let end = deadline.deadline().min(tokio::time::Instant::now() + linger);
                    deadline.as_mut().reset(end);
                }
                () = &mut deadline => return if self.link.connects() == connects { Pulled::Troubled("it does not answer".into()) } else { Pulled::Disconnected },
            }
        }
        Pulled::Fine
    }

    /// Returns the subject on which the pull's status will come.
    async fn request(&mut self, pull: &Pull) -> String {
        self.pulls += 1;
        let (consumer, reply) = (&self.placement.consumer, format!("{}.{}", self.inbox, self.pulls));
        let subject = self.nats.api.subject(&format!("CONSUMER.MSG.NEXT.{}.{}", consumer.stream_name, consumer.name));
        // A request that is lost ends in silence, which is handled.
        let _ = self.link.client.publish_with_reply(subject, reply.clone(), pull.to_json().into()).await;
        reply
    }

    fn ended(&mut self, status: &Message, received: usize) -> Pulled {
        match End::of(status) {
            End::Done => Pulled::Fine,
            End::TooLarge => {
                self.oversized = received == 0;
                Pulled::Fine
            }
            End::Refused(why) => Pulled::Troubled(why),
        }
    }

    fn receive_late(&mut self, messages: Vec<Message>) {
        for message in messages {
            if let Some(stamp) = message.reply.as_deref().and_then(Stamp::parse) {
                self.receive(message, stamp);
            }
        }
    }

    fn receive(&mut self, mut message: Message, stamp: Stamp) {
        if !self.may_ack {
            self.unchecked_ack.clone_from(&message.reply);
        }
        self.order.follow(stamp, self.highest);
        self.highest = self.highest.max(stamp.sequence);
        let Some(receipt) = message.reply.take().and_then(|reply| self.ledger.enter(stamp, reply, message.length))
        else {
            return;
        };
        let delivery = Delivery { message: wire::to_post(message), fault: None, receipt };
        match &mut self.order {
            Order::Broken(kept) => kept.deliveries.push(delivery),
            _ => self.pass_on(delivery),
        }
    }

    pub fn pass_on(&self, delivery: Delivery) {
        if self.placement.until.is_some_and(|until| delivery.receipt.stamp.sequence > until) {
            // It belongs to the route's next place.
            self.trouble.notify_one();
            return delivery.receipt.forget();
        }
        self.ledger.untaken.update(|untaken| untaken + 1);
        // If the feed has stopped, the delivery is dropped and so handed back.
        let _ = self.sender.send(delivery);
    }

    /// Moves to a connection of its own, so that this consumer's events can no longer drop other routes' pulls.
    pub async fn isolate(&mut self) {
        if self.nats.pulls.get().is_some_and(|shared| Arc::ptr_eq(shared, &self.link)) {
            self.link = self.nats.open_link(&format!("pulls {}", self.placement.consumer.name)).await;
            self.reopen_inbox().await;
        }
    }

    async fn reopen_inbox(&mut self) {
        self.refusals = self.link.subscription_refusals();
        (self.inbox, self.subscriber) = open_inbox(&self.link).await;
    }

    pub async fn hand_back_unseen(&self, sequence: u64, consumer_sequence: u64) {
        if !self.ledger.holds(sequence) {
            self.ledger
                .say(
                    Subject::from(self.placement.consumer.acknowledgement_subject(sequence, consumer_sequence)),
                    "-NAK".into(),
                )
                .await;
        }
    }
}

async fn open_inbox(link: &Link) -> (String, Subscriber) {
    let inbox = link.client.new_inbox();
    let subscriber = link::subscribe(&link.client, format!("{inbox}.*"), None).await;
    (inbox, subscriber)
}
