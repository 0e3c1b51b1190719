//! Publishes outputs, and decides what to do when the broker does not accept one.

use std::time::Duration;

use sandpost_core::{event::Post, text::quoted};

use super::{Commit, NEXT_EVENT_WITHIN, Refusal};
use crate::{
    backoff::Backoff,
    engine::ports::{Broker, Guarantee, Outlook, Sink, Unaccepted},
    observe::hindrances::Hindrance,
};

/// How soon a delayed message that could not be published is tried again, at the latest.
const NEXT_DELAYED_WITHIN: Duration = Duration::from_secs(16);

/// What a job does about an obstacle that may pass.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// It came by core NATS, where nothing waits.
    GiveUp,
    Wait,
    /// It is a delayed message. All routes share their queue, so none may wait in it.
    ComeBack,
}

/// One try, for a command. Fails with why the broker did not accept it.
pub async fn publish_once(sink: &impl Sink, post: Post) -> Result<(), String> {
    sink.publish(vec![post], Guarantee::AtMostOnce).await.map_err(|unaccepted| describe(&unaccepted))
}

impl<B: Broker> Commit<'_, B> {
    pub(super) async fn publish(&self, posts: Vec<Post>, patience: Patience) -> Result<(), Refusal> {
        match self.engine.broker.publish(posts, patience.guarantee()).await {
            Ok(()) => Ok(()),
            Err(unaccepted) => Box::pin(self.persist(unaccepted, patience)).await,
        }
    }

    async fn persist(&self, mut unaccepted: Box<Unaccepted>, patience: Patience) -> Result<(), Refusal> {
        let mut backoff = Backoff::default();
        let mut hindrance = Hindrance::default();
        loop {
            self.decide_to_wait(&unaccepted, patience, &mut hindrance)?;
            self.engine.clock.sleep(backoff.next_pause()).await;
            match self.engine.broker.publish(unaccepted.posts, patience.guarantee()).await {
                Ok(()) => return Ok(()),
                Err(rest) => unaccepted = rest,
            }
        }
    }

    /// Says what holds the outputs up, and fails unless they should be waited for here.
    fn decide_to_wait(
        &self,
        unaccepted: &Unaccepted,
        patience: Patience,
        hindrance: &mut Hindrance,
    ) -> Result<(), Refusal> {
        let Unaccepted { why, stream, outlook, .. } = unaccepted;
        if *outlook == Outlook::Never {
            return Err(Refusal::Final(describe(unaccepted)));
        }
        let fate = if patience == Patience::GiveUp { "failing" } else { "waiting" };
        match stream {
            Some(stream) => {
                hindrance.set(self.consumer, format_args!("outputs are {fate} at stream `{stream}`: {why}"))
            }
            None => hindrance.set(self.consumer, format_args!("outputs are {fate}: {why}")),
        }
        let (refusal, back_within) = match (patience, outlook) {
            (Patience::GiveUp, _) => (Refusal::Final(describe(unaccepted)), NEXT_EVENT_WITHIN),
            (Patience::ComeBack, _) => (Refusal::NotNow, NEXT_DELAYED_WITHIN),
            (Patience::Wait, Outlook::NoRoom) => (Refusal::NotNow, NEXT_EVENT_WITHIN),
            (Patience::Wait, _) => return Ok(()),
        };
        hindrance.linger(back_within);
        Err(refusal)
    }
}

pub(super) fn describe(unaccepted: &Unaccepted) -> String {
    let subject = unaccepted.posts.first().map_or("", |post| &post.subject);
    format!("cannot post to {}: {}", quoted(subject), unaccepted.why)
}
