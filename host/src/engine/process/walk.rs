//! Takes a job through one route's stages in order, as far as they succeed.

use futures_util::future::join_all;
use sandpost_core::{
    event::Post,
    outcome::Failure,
    steps::{Branch, Remains, Walk},
};
use smallvec::SmallVec;

use super::{Process, RouteRef, RunStep, Step};
use crate::{engine::ports::Broker, observe::observer::Occurrence};

/// A route to walk, and where it had stopped if it is resumed.
pub struct Start<'a> {
    pub route: RouteRef<'a>,
    pub resumed: Option<Box<Branch>>,
}

/// What one route made of the job. What is rare is boxed, since this is moved for every event.
pub struct Walked<'a> {
    pub route: RouteRef<'a>,
    pub remains: Option<Box<Remains>>,
    pub reply: Option<Box<Post>>,
}

impl<'a, B: Broker> Process<'a, B> {
    pub(super) async fn walk(&self, Start { route, resumed }: Start<'a>, run_step: &impl RunStep) -> Walked<'a> {
        let now_ms = if resumed.is_some() { self.engine.clock.now_ms() } else { 0 };
        let mut walk = Walk::new(route.route, resumed.map(|branch| *branch));
        let mut reply = None;
        loop {
            let stage = &route.route.stages()[walk.stage()];
            let run = async |(index, attempt): (usize, u32)| {
                (index, run_step(Step::Handler { route, plugin: &stage[index], attempt }).await)
            };
            for (index, ended) in side_by_side(walk.due(now_ms).collect(), &run).await {
                match ended {
                    Ok(stepped) => {
                        walk.succeed(index, stepped.was_stopped);
                        reply = reply.or(stepped.reply);
                    }
                    Err(failure) => self.stall(&mut walk, route, index, failure),
                }
            }
            if !walk.advance() {
                let remains = walk.finish();
                route.stats().succeeded.add(remains.is_none().into());
                return Walked { route, remains, reply };
            }
        }
    }

    #[cold]
    fn stall(&self, walk: &mut Walk<'_>, route: RouteRef<'_>, index: usize, failure: Box<Failure>) {
        let now_ms = self.engine.clock.now_ms();
        if let Some(wait_ms) = walk.fail(index, failure.clone(), now_ms, &mut fastrand::Rng::new()) {
            route.stats().retried.add(1);
            let retrying = Occurrence::Retrying { route: &route.route.path, failure: &failure, wait_ms };
            self.engine.announce(&self.job.event, retrying);
        }
    }
}

/// Runs `work` on all items at once, and gives the results in the items' order. A lone item allocates nothing.
pub async fn side_by_side<T, F: Future>(
    mut items: SmallVec<[T; 1]>,
    work: impl Fn(T) -> F,
) -> SmallVec<[F::Output; 1]> {
    if items.len() == 1
        && let Some(only) = items.pop()
    {
        return SmallVec::from_buf([work(only).await]);
    }
    Box::pin(join_all(items.into_iter().map(work))).await.into()
}
