//! Several servers, domains, inbox prefixes, replicas and permissions.

use async_nats::ConnectOptions;
use sandpost_tests::{Bus, Cluster, LeafPort, Rig, Sandpost, Server, until};

use super::admin::Admin;
use super::{CORE, project_with, server_with, serves};
use crate::cast::{cast, event};

#[tokio::test]
async fn a_host_passes_over_a_dead_server_and_moves_on_when_its_own_dies() {
    let (mut first, second) = (Server::start().await, Server::stopped());
    let project = cast(&format!("[nats]\nurl = '{}, {}'\n{CORE}", second.url(), first.url()), "desk=reply", "");
    let _host = project.sandpost(&["run"]).spawn().ready().await;
    first.bus().await.request(event("desk")).await;
    first.kill();
    let second = second.started().await;
    let bus = second.bus().await;
    until("the host to answer on the second server", async || bus.try_request(event("desk")).await.is_ok()).await;
}

#[tokio::test]
async fn a_host_on_a_leaf_node_works_in_the_domain_that_it_names() {
    for (table, variable) in [("domain = 'hub'", "edge"), ("", "hub")] {
        let port = LeafPort::reserve();
        let hub = server_with(&format!("jetstream {{ domain: hub }}\n{}", port.hub_config())).await;
        let edge = server_with(&format!("jetstream {{ domain: edge }}\n{}", port.leaf_config())).await;
        let (rig, at_edge) = (Rig::on(hub, project_with(table)).await, edge.bus().await);
        edge.wait_for_domain("hub").await;

        let _host = rig.project.sandpost(&["run"]).on(&edge).env("NATS_JS_DOMAIN", variable).spawn().ready().await;
        rig.bus.publish(event("in")).await;
        rig.outputs(1).await;
        rig.bus.wait_until_settled(Rig::EVENTS, "shop-in").await;
        assert!(at_edge.jetstream.get_stream(Rig::EVENTS).await.is_err());
    }
}

/// The user `host` has these permissions, and `admin` has all.
fn permitting(permissions: &str) -> String {
    let host = format!("{{ user: host, password: host, permissions: {{ {permissions} }} }}");
    format!("authorization {{ users: [{host}, {{ user: admin, password: admin }}] }}")
}

async fn admin_bus(server: &Server) -> Bus {
    Bus::new(
        ConnectOptions::with_user_and_password("admin".into(), "admin".into()).connect(server.url()).await.unwrap(),
    )
}

const LOGIN: &str = "user = 'host'\npassword = 'host'";

#[tokio::test]
async fn an_inbox_prefix_lets_a_host_work_where_the_usual_inboxes_are_forbidden() {
    let server = server_with(&permitting("subscribe: { deny: \"_INBOX.>\" }")).await;
    let by_table =
        serves(&project_with(&format!("{LOGIN}\ninbox_prefix = '_SHOP'")), |it: Sandpost| it.on(&server)).await;
    let by_variable =
        serves(&project_with(LOGIN), |it: Sandpost| it.on(&server).env("NATS_INBOX_PREFIX", "_SHOP")).await;
    assert!(!(by_table + &by_variable).contains("Violation"));

    let project = project_with(LOGIN);
    let (host, admin) = Admin::spawn(project.sandpost(&["run"]).on(&server)).await;
    host.wait_for_log(&["Permissions Violation", "_INBOX."]).await;
    assert_eq!(admin.get("/readyz").await.status, 503);
}

#[tokio::test]
async fn a_forbidden_output_is_named_makes_the_host_unready_and_is_posted_once_it_is_allowed() {
    let (server, project) = (server_with(&permitting("publish: { deny: \"out.h\" }")).await, project_with(LOGIN));
    let bus = admin_bus(&server).await;
    bus.create_stream(Rig::OUTPUTS, &["out.>"]).await;
    let (host, admin) = Admin::run(project.sandpost(&["run"]).on(&server)).await;
    bus.publish(event("in")).await;
    host.wait_for_log(&["Permissions Violation", "out.h"]).await;
    admin.readiness_becomes(503, "permissions").await;

    let server = server.config(&permitting("publish: \">\"")).started().await;
    admin_bus(&server).await.wait_for(Rig::OUTPUTS, 1).await;
    admin.readiness_becomes(200, "ready").await;
}

#[tokio::test]
async fn a_route_that_may_not_read_its_subject_or_its_consumer_is_named_and_unready() {
    for (verb, subject, route) in
        [("subscribe", "desk", "desk"), ("publish", "$JS.API.CONSUMER.MSG.NEXT.shop-events.shop-in", "in")]
    {
        let (server, project) =
            (server_with(&permitting(&format!("{verb}: {{ deny: {subject:?} }}"))).await, project_with(LOGIN));
        let (host, admin) = Admin::spawn(project.sandpost(&["run"]).on(&server)).await;
        host.wait_for_log(&["Permissions Violation", subject]).await;
        admin.readiness_becomes(503, &format!("to use `{subject}`")).await;
        assert!(admin.get("/metrics").await.body.contains(&format!("sandpost_route_up{{route=\"{route}\"}} 0")));
    }
}

mod since_2_10 {
    use super::*;

    #[tokio::test]
    async fn streams_get_three_replicas_on_a_cluster_unless_the_manifest_says_otherwise() {
        for (table, replicas) in [("", 3), ("replicas = 2", 2)] {
            let (cluster, project) = (Cluster::start().await, project_with(table));
            let _host = project.sandpost(&["run", "--nats", &cluster.url()]).spawn().ready().await;
            let jetstream = cluster.bus().await.jetstream;
            for name in [Rig::EVENTS, Rig::FAILED, "shop-work"] {
                assert_eq!(
                    jetstream.get_stream(name).await.unwrap().cached_info().config.num_replicas,
                    replicas,
                    "{name}"
                );
            }
        }
    }
}
