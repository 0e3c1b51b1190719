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
use serde_json::json;
use tokio::{sync::Notify, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    Delivery, Nats, Placement, Reading,
    ledger::Ledger,
    link::{self, Link},
    order::Order,
    phantoms::Phantoms,
    wire::{self, Stamp},
};
use crate::{broker::Broker, observe::repeats};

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
    /// The consumer may be gone.
    Troubled,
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

    /// Makes the server forget the open pull. 2.9 loses a redelivery to one that nobody listens to any more.
    async fn withdraw(&mut self) {
        let last = self.link.unsubscribe(&mut self.subscriber).await;
        self.receive_late(last);
        // To count the pulls, it drops the abandoned ones.
        let _ = self.info().await;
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
            // They matter only if they starve a pull.
            Pulled::Fine if !self.busy => self.phantoms.look(&self.ledger, &self.placement),
            Pulled::Fine => {}
            Pulled::Disconnected => self.rescue().await,
            Pulled::Troubled => {
                self.trouble.notify_one();
                sleep(Duration::from_millis(250)).await;
            }
        }
    }

    async fn pull(&mut self, count: usize, bytes: usize, stop: &CancellationToken) -> Pulled {
        let config = &self.placement.consumer.config;
        let at_most = |wanted: usize, limit: usize| if limit == 0 { wanted } else { wanted.min(limit) };
        let hurried = self.busy || matches!(self.order, Order::Broken(_));
        let expires =
            at_most(if hurried { BUSY_PULL } else { IDLE_PULL }.as_nanos() as usize, config.max_expires as usize);
        let (mut count, max_bytes) =
            if self.oversized { (1, 0) } else { (at_most(count, config.max_batch), at_most(bytes, config.max_bytes)) };
        let (mut changes, connects) = (self.link.changes(), self.link.connects());
        let reply = self.request(json!({ "batch": count, "max_bytes": max_bytes, "expires": expires })).await;
        let mut deadline = pin!(sleep(Duration::from_nanos(expires as u64) + SILENCE));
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
                () = &mut deadline => return if self.link.connects() == connects { Pulled::Troubled } else { Pulled::Disconnected },
            }
        }
        Pulled::Fine
    }

    /// Returns the subject on which the pull's status will come.
    async fn request(&mut self, body: serde_json::Value) -> String {
        self.pulls += 1;
        let (consumer, reply) = (&self.placement.consumer, format!("{}.{}", self.inbox, self.pulls));
        let subject = self.nats.api.subject(&format!("CONSUMER.MSG.NEXT.{}.{}", consumer.stream_name, consumer.name));
        // A request that is lost ends in silence, which is handled.
        let _ = self.link.client.publish_with_reply(subject, reply.clone(), body.to_string().into()).await;
        reply
    }

    fn ended(&mut self, status: &Message, received: usize) -> Pulled {
        match (status.status.map(|code| code.as_u16()), status.description.as_deref().unwrap_or_default()) {
            (Some(404 | 408), _) | (Some(409), "Batch Completed") => Pulled::Fine,
            (Some(409), "Message Size Exceeds MaxBytes") => {
                self.oversized = received == 0;
                Pulled::Fine
            }
            (Some(409), why) if why.starts_with("Exceeded") => {
                repeats::warn(&format!("consumer `{}` refuses a pull", self.placement.consumer.name), why);
                Pulled::Troubled
            }
            _ => Pulled::Troubled,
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
            (self.inbox, self.subscriber) = open_inbox(&self.link).await;
        }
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
