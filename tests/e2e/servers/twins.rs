//! One `name` in two JetStream domains that leaf links join.

use sandpost_tests::{LeafPort, Rig, Server};
use serde_json::json;

use super::{Watched, is_refused, server_with};
use crate::stage::{Stage, WORK};

const TWIN: &str = "also has a deployment named `shop`";

/// A stage in its own domain, whose durable route reads `in.DOMAIN`.
async fn site(port: &LeafPort, domain: &str, name: &str) -> Stage {
    let server = server_with(&format!("jetstream {{ domain: {domain} }}\n{}", port.leaf_config())).await;
    Stage::on(server, &[&format!("route.main.subject = 'in.{domain}'"), &format!("name = '{name}'")]).await
}

async fn join(port: &LeafPort, sites: [&Stage; 2]) -> Server {
    let hub = Server::stopped().without_jetstream().config(&port.hub_config()).started().await;
    sites[0].server.wait_for_domain("b").await;
    sites[1].server.wait_for_domain("a").await;
    hub
}

#[tokio::test]
async fn the_second_of_one_name_is_refused_before_it_makes_anything_and_another_name_is_not() {
    let port = LeafPort::reserve();
    let first = site(&port, "a", "shop").await;
    let second = site(&port, "b", "shop").await;
    let _first_host = first.run().await;
    let _hub = join(&port, [&first, &second]).await;

    is_refused(&second, &[TWIN]).await;
    assert!(second.bus.jetstream.get_stream(WORK).await.is_err());
    second.project.set_manifest(&second.manifest(&["route.main.subject = 'in.b'", "name = 'till'"]));
    let _second_host = second.run().await;
    first.send(json!([])).await;
    first.settled(Rig::EVENTS).await;
}

#[tokio::test]
async fn two_that_are_joined_while_they_run_both_wait_until_they_are_parted() {
    let port = LeafPort::reserve();
    let first = Watched::ready(site(&port, "a", "shop").await).await;
    let second = Watched::ready(site(&port, "b", "shop").await).await;
    let hub = join(&port, [&first.stage, &second.stage]).await;
    first.says_why("main", TWIN).await;
    second.says_why("main", TWIN).await;

    drop(hub);
    first.recovers().await;
    first.stage.send(json!([])).await;
    first.stage.reports(1).await;
}
