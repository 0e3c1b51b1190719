//! Clusters: how many replicas, a node that is down, and one that is too old.

use sandpost_tests::{Cluster, LeafPort, Project, Rig, Sandpost, Server};
use serde_json::json;

use crate::stage::{manifest, project};

fn shop(settings: &[&str]) -> Project {
    project(&manifest(&[&["plugin.errand.allow.http"], settings].concat()))
}

/// A cluster with the domain `hub`, and an unnamed leaf node that has no JetStream.
async fn cluster_and_leaf() -> (Cluster, Server, LeafPort) {
    let port = LeafPort::reserve();
    let hub =
        |node| format!("jetstream {{ domain: hub }}\n{}", if node == 0 { port.hub_config() } else { String::new() });
    let cluster = Cluster::start_with(hub).await;
    let leaf = Server::stopped().without_jetstream().config(&port.leaf_config()).started().await;
    leaf.wait_for_domain("hub").await;
    (cluster, leaf, port)
}

mod since_2_10 {
    use futures_util::{StreamExt, stream};
    use sandpost_tests::{Message, until};

    use super::*;
    use crate::operator::Operator;
    use crate::servers::event;

    #[tokio::test]
    async fn behind_an_unnamed_leaf_node_streams_get_three_replicas() {
        let (cluster, leaf, _port) = cluster_and_leaf().await;
        let _host = shop(&["nats.domain = 'hub'"]).sandpost(&["run"]).on(&leaf).spawn().ready().await;
        let stream = cluster.bus().await.jetstream.get_stream(Rig::EVENTS).await.unwrap();
        assert_eq!(stream.cached_info().config.num_replicas, 3);
    }

    #[tokio::test]
    async fn an_account_that_allows_only_one_replica_gets_one() {
        let tier = json!({"disk_storage": 1u64 << 30, "streams": 10, "consumer": 100, "max_bytes_required": true});
        let operator = Operator::with_jetstream(json!({"tiered_limits": {"R1": tier}}));
        let cluster = Cluster::unformed(|_| operator.config.clone()).await;
        let project = shop(&["nats.creds = 'user.creds'"]);
        project.write("user.creds", operator.creds());
        let host = project.sandpost(&["run", "--nats", &cluster.url()]).spawn().ready().await;
        assert_eq!(host.lines(&["gets one replica"]).len(), 3);
    }

    #[tokio::test]
    async fn with_a_node_down_every_one_of_more_than_a_page_of_streams_is_seen() {
        const PAGE: usize = 256;
        const DOWN: usize = 8;
        let mut cluster = Cluster::start().await;
        let bus = cluster.nodes[0].bus().await;
        let on = |node, name: &str, subject: &str| {
            let placement = json!({"tags": [format!("node-{node}")]});
            json!({"name": name, "subjects": [subject], "storage": "memory", "placement": placement})
        };
        let filler = |number| on(if number < DOWN { 2 } else { 0 }, &format!("A{number:03}"), &format!("a.{number}"));
        stream::iter(0..PAGE).for_each_concurrent(16, |number| bus.add_stream(filler(number))).await;
        // It comes first on the second page.
        bus.add_stream(on(0, Rig::OUTPUTS, "out.>")).await;
        bus.edit_stream(Rig::OUTPUTS, json!({"max_msgs": 1, "discard": "new"})).await;
        bus.publish(event("out.filler")).await;
        let project = shop(&[]);
        project.sandpost(&["provision"]).on(&cluster.nodes[0]).output().await.exits(0);

        cluster.nodes[2].stop();
        let names_them_twice = async || {
            let page = bus.client.request("$JS.API.STREAM.LIST", "".into()).await.ok().map(Message::from);
            let count = |field: &str| page.as_ref().and_then(|page| page.data()[field].as_array().map(Vec::len));
            count("streams") == Some(PAGE) && count("missing") == Some(DOWN)
        };
        until("the cluster to know that the node is down", names_them_twice).await;
        let host = project.sandpost(&["run"]).on(&cluster.nodes[0]).spawn().ready().await;
        bus.publish(event("in.a")).await;
        host.wait_for_log(&["outputs are waiting", Rig::OUTPUTS]).await;
        assert_eq!(bus.owed(Rig::EVENTS, "shop-main").await, Some(1));
    }
}

mod before_2_10 {
    use super::*;

    const CORE_ONLY: [&str; 4] = ["route.main.subject", "route.main.handler", "route.main.emits", "route.main.retry"];

    async fn assert_too_old(run: Sandpost, what: &str) {
        let output = run.output().await.exits(1);
        assert!(output.stderr.contains("older than nats-server 2.10") && output.stderr.contains(what), "{output:?}");
    }

    #[tokio::test]
    async fn a_cluster_is_refused_durable_routes_and_writable_state_but_serves_the_rest() {
        let cluster = Cluster::start().await;
        let run = |project: &Project| project.sandpost(&["run", "--nats", &cluster.url()]);
        assert_too_old(run(&shop(&[])), "durable routes").await;
        let with_state =
            |access| shop(&[&CORE_ONLY[..], &[&format!("plugin.errand.allow.state.seen = '{access}'")]].concat());
        assert_too_old(run(&with_state("write")), "writable state").await;

        let project = with_state("read");
        let _host = run(&project).spawn().ready().await;
        assert_eq!(cluster.bus().await.request(crate::servers::event("desk")).await.data()["results"], json!([]));
    }

    #[tokio::test]
    async fn a_cluster_is_refused_from_behind_a_leaf_node_too() {
        let (cluster, leaf, _port) = cluster_and_leaf().await;
        assert_too_old(shop(&["nats.domain = 'hub'"]).sandpost(&["run"]).on(&leaf), "durable routes").await;
        assert!(cluster.bus().await.jetstream.get_stream(Rig::EVENTS).await.is_err());
    }
}
