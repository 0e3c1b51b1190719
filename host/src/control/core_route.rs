//! Serves a core route: its queue subscription, and whatever is stored for it besides.

use std::{pin::pin, rc::Rc, time::Duration};

use sandpost_core::route::Subscription;

use super::{Host, finders, route_task::RouteTask};
use crate::{
    adapters::nats::source::{CoreSources, Listener},
    engine::{Status, Stop},
};

pub async fn serve(host: &Host, task: &RouteTask, replaced: Option<Rc<RouteTask>>) {
    let listener = task.stop.run_until_cancelled(subscribe(host, task)).await;
    // The old subscription goes only now that the new one stands, so that no request falls between them.
    if let Some(replaced) = replaced {
        replaced.stop.cancel();
    }
    let Some(listener) = listener else { return };
    let shard = &task.shard;
    let (sources, [ordinary, reentrant]) = CoreSources::start(listener, shard, &task.stop);
    warn_of_answering_streams(host, task.route().subscription());
    let serve_heard = async {
        let stop = Stop { ending: task.stop.clone(), hurry: host.stop.clone(), finishing_time: host.finishing_time };
        let mut work = pin!(async {
            tokio::join!(biased; shard.serve(ordinary), shard.serve_reentrant(reentrant));
        });
        stop.finish(&host.engine.clock, &mut work).await;
        sources.abandon();
    };
    // `failed retry` sends events back as records, and the route may once have been durable.
    tokio::join!(biased; serve_heard, Box::pin(finders::serve_stored(host, task)));
}

async fn subscribe(host: &Host, task: &RouteTask) -> Listener {
    let route = task.route();
    let Subscription { route, consumer, .. } = route.subscription();
    loop {
        match Listener::subscribe(&host.nats().client, &route.subject, consumer).await {
            Ok(listener) => return listener,
            Err(error) => task.shard.set_status(Status::Waits(format!("cannot subscribe: {error}"))),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn warn_of_answering_streams(host: &Host, subscription: &Subscription) {
    let nats = host.nats();
    let route = &subscription.route;
    for stream in nats.admin.inputs().streams_capturing(&route.subject) {
        if subscription.replies && stream != nats.client.names.events_stream() {
            tracing::warn!(route = %route.path, "stream `{stream}` captures its subject, and will answer its requests first");
        }
    }
}
