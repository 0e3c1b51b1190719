//! The ports by which one host writes to the shared server and looks up parked events.

use std::rc::Rc;

use futures_util::future::join_all;
use sandpost_core::{
    event::Post,
    lanes::Key,
    names::{Names, Queue},
    output::Checked,
    record::{Encoded, Record},
};

use super::{
    Bug, Fault, HostId, Place, Server,
    ack::{FaultyAck, InFlight},
    link::{Link, Risks},
    server::Full,
};
use crate::{
    adapters::memory::MAX_PAYLOAD,
    engine::ports::{Guarantee, Outlook, Parked, Sink, Store, Unaccepted},
};

pub(super) const NO_ANSWER: &str = "no answer came";

pub struct Connection {
    pub link: Rc<Link>,
    pub in_flight: Rc<InFlight>,
    names: Names,
}

impl Connection {
    pub fn new(server: &Rc<Server>, host: HostId, names: Names) -> Self {
        let link = Rc::new(Link::new(server, host));
        Self { in_flight: Rc::new(InFlight::new(&link)), link, names }
    }

    /// Each of `posts` meets its own fate.
    async fn write_all(&self, posts: Vec<Post>, place: Place) -> Result<(), Box<Unaccepted>> {
        if posts.is_empty() {
            return Ok(());
        }
        let results = join_all(posts.iter().map(|post| self.write_one(post.clone(), place.clone()))).await;
        let Some(outlook) = results.iter().find_map(|result| result.err()) else { return Ok(()) };
        let posts = posts.into_iter().zip(results).filter_map(|(post, result)| result.is_err().then_some(post));
        let why = if outlook == Outlook::NoRoom { "it is full" } else { NO_ANSWER };
        Err(Box::new(Unaccepted { posts: posts.collect(), why: why.into(), stream: None, outlook }))
    }

    async fn write_one(&self, post: Post, place: Place) -> Result<(), Outlook> {
        let Link { server, host, .. } = &*self.link;
        if server.has_bug(Bug::ConfirmsLostWrite) && server.injects(Fault::LostWrite) {
            return Ok(());
        }
        let host = *host;
        match self.link.ask(Risks::OF_WRITE, move |server| server.write(host, post, place)).await {
            Some(Ok(())) => Ok(()),
            Some(Err(Full)) => Err(Outlook::NoRoom),
            None => Err(Outlook::Later),
        }
    }
}

impl Sink for Connection {
    fn max_payload(&self) -> usize {
        MAX_PAYLOAD
    }

    fn check(&self, _: &Checked) -> Result<(), String> {
        Ok(())
    }

    async fn publish(&self, posts: Vec<Post>, _: Guarantee) -> Result<(), Box<Unaccepted>> {
        self.write_all(posts, Place::Outputs).await
    }
}

impl Store for Connection {
    type Ack = FaultyAck;

    fn encode(&self, record: &Record, queue: Queue<'_>) -> Encoded {
        record.encode(&self.names, queue, usize::MAX)
    }

    async fn write(&self, posts: Vec<Post>, queue: Queue<'_>, _: Guarantee) -> Result<(), Box<Unaccepted>> {
        self.write_all(posts, queue.into()).await
    }

    async fn parked_keys(&self, consumer: &str) -> Result<Vec<Key>, String> {
        let consumer = consumer.to_owned();
        let keys = self.link.ask(Risks::OF_OTHERS, move |server| server.storage.parked_keys(&consumer)).await;
        keys.ok_or_else(|| NO_ANSWER.into())
    }

    async fn first_parked(&self, consumer: &str, key: &str) -> Result<Option<Parked<FaultyAck>>, String> {
        let lane = (consumer.to_owned(), key.to_owned());
        let first = self.link.ask(Risks::OF_OTHERS, move |server| server.storage.first_parked(&lane.0, &lane.1)).await;
        let Some((id, job)) = first.ok_or(NO_ANSWER)? else { return Ok(None) };
        let position = id.position;
        let sequence = id.write;
        let ack = FaultyAck::of_parked(&self.in_flight, id, Queue::Parked { consumer, key, position }.into(), &job);
        Ok(Some(Parked { job: Some(job), sequence, ack }))
    }

    fn restarts(&self) -> impl AsyncFnMut() {
        self.link.reconnects()
    }
}
