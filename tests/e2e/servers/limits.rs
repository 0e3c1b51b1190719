//! The server's and the account's limits are kept to, or named.

use sandpost_tests::{Message, Rig};
use serde_json::json;

use super::{Watched, event, server_with};
use crate::cast::cast;
use crate::stage::{Stage, desk_answers};

#[tokio::test]
async fn under_max_request_batch_events_run_and_failed_entries_and_keys_are_listed() {
    const MANY: usize = 25;
    let server = server_with("jetstream { limits { max_request_batch: 10, max_ack_pending: 5 } }").await;
    let stage = Stage::on(server, &["plugin.errand.allow.state.seen = 'write'"]).await;
    let _host = stage.run().await;
    stage.send_many(MANY, json!([{"must": {"set": ["seen", "{id}", ""]}}, {"reject": "no"}])).await;
    stage.settled(Rig::EVENTS).await;
    assert_eq!(stage.sandpost(&["failed", "list", "--json"]).output().await.exits(0).json_lines().len(), MANY);
    assert_eq!(stage.perform(json!({"list": ["seen", ""]})).await.as_array().map(Vec::len), Some(MANY));
}

#[tokio::test]
async fn a_first_start_edits_the_hosts_stream_as_often_for_many_routes_as_for_one() {
    let edits_for = async |count: usize| {
        let route = |n| format!("route.r{n} = {{ subject = 'in.{n}', handler = 'h', emits = ['out.*'] }}\n");
        let rig = Rig::new(cast(&(0..count).map(route).collect::<String>(), "h", "")).await;
        let edits = rig.bus.subscribe("$JS.API.STREAM.UPDATE.*").await;
        let _host = rig.run().await;
        rig.bus.publish_all((0..count).map(|n| Message::new(format!("in.{n}"), ""))).await;
        rig.outputs(count).await;
        edits.rest(&rig.bus).await.len()
    };
    assert_eq!(edits_for(100).await, edits_for(1).await);
}

#[tokio::test]
async fn a_route_whose_subscription_is_past_the_limit_says_so() {
    let routes =
        (0..12).map(|n| format!("route.r{n} = {{ subject = 'r{n}', handler = 'errand' }}")).collect::<Vec<_>>();
    let settings: Vec<_> = routes.iter().map(String::as_str).collect();
    let watched = Watched::start(Stage::on(server_with("max_subscriptions: 12").await, &settings).await).await;
    watched.admin.readiness_becomes(503, "maximum subscriptions").await;
}

#[tokio::test]
async fn a_host_that_is_past_the_limit_on_connections_says_so() {
    let watched = Watched::start(Stage::on(server_with("max_connections: 3").await, &[]).await).await;
    watched.admin.readiness_becomes(503, "maximum connections").await;
}

#[tokio::test]
async fn a_core_route_that_loses_its_right_to_listen_says_so_and_listens_again_when_it_is_back() {
    let denying = |subject: &str| {
        let user = format!("{{ user: shop, password: open, permissions: {{ subscribe: {{ deny: {subject:?} }} }} }}");
        format!("no_auth_user: shop\nauthorization {{ users: [{user}] }}")
    };
    let watched = Watched::ready(Stage::on(server_with(&denying("nothing")).await, &[]).await).await;
    watched.stage.server.reload(&denying("desk")).await;
    watched.says_why("desk", "cannot subscribe").await;
    assert!(watched.stage.bus.try_request(event("desk")).await.is_err());

    watched.stage.server.reload(&denying("nothing")).await;
    desk_answers(&watched.stage.bus).await;
    watched.recovers().await;
}
