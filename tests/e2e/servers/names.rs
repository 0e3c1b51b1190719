//! No two names that the host derives clash, and nothing is deleted on its name alone.

use sandpost_tests::Rig;
use serde_json::json;

use super::event;
use crate::cast::sorted;
use crate::stage::{CONSUMER, Stage, column, project};

const NEXT_ROUTE: &str = "route.main-next = { subject = 'other', handler = 'errand', emits = ['out.>'] }";

#[tokio::test]
async fn a_route_whose_name_ends_in_next_keeps_its_events_through_every_start() {
    let stage = Stage::new(&[NEXT_ROUTE]).await;
    stage.sandpost(&["provision"]).output().await.exits(0);
    stage.bus.publish_all(vec![event("other"); 5]).await;

    stage.project.set_manifest(&stage.manifest(&[]));
    stage.run().await.stop().await;
    assert_eq!(stage.bus.owed(Rig::EVENTS, "shop-main-next").await, Some(5));
    stage.project.set_manifest(&stage.manifest(&[NEXT_ROUTE]));
    let _host = stage.run().await;
    assert_eq!(stage.reports(5).await.len(), 5);
}

#[tokio::test]
async fn a_route_is_not_taken_for_the_successor_of_one_that_moves_to_its_subject() {
    let stage = Stage::new(&[NEXT_ROUTE]).await;
    stage.sandpost(&["provision"]).output().await.exits(0);
    stage.bus.publish(event("other")).await;
    stage.project.set_manifest(&stage.manifest(&["route.main.subject = 'other'"]));
    stage.run().await.stop().await;
    assert_eq!(stage.bus.owed(Rig::EVENTS, "shop-main-next").await, Some(1));
}

#[tokio::test]
async fn a_consumer_that_only_has_a_successors_name_is_left_alone() {
    let stage = Stage::new(&[]).await;
    stage.bus.create_stream("IN", &["in.>"]).await;
    let name = format!("{CONSUMER}~next");
    stage.bus.add_consumer("IN", &name, json!({})).await;
    stage.run().await.stop().await;
    stage.sandpost(&["prune", "--yes"]).output().await.exits(0);
    assert_eq!(stage.bus.owed("IN", &name).await, Some(0));
}

#[tokio::test]
async fn two_deployments_whose_names_come_to_one_consumer_do_not_share_it() {
    let stage = Stage::new(&["route.eu-main = { subject = 'eu', handler = 'errand' }"]).await;
    stage.bus.create_stream("EU", &["eu"]).await;
    stage.sandpost(&["provision"]).output().await.exits(0);
    let other = project("name = 'shop-eu'\nroute.main = { subject = 'eu', handler = 'errand' }");
    let output = other.sandpost(&["run"]).on(&stage.server).output().await.exits(1);
    assert!(output.stderr.contains("`shop-eu-main` belongs to a deployment with another `name`"), "{output:?}");
}

#[tokio::test]
async fn a_change_of_subject_that_the_first_release_began_is_finished_from_where_it_stood() {
    let stage = Stage::new(&["route.main.subject = 'in.b'"]).await;
    stage.bus.create_stream("IN", &["in.>"]).await;
    stage.bus.publish_all(["in.a", "in.b", "in.b", "in.a"].map(event)).await;
    // It had moved from `in.a` to `in.b` after the second of these.
    let description = "Made by Sandpost for `shop`";
    stage.bus.add_consumer("IN", CONSUMER, json!({"description": description, "filter_subject": "in.a"})).await;
    let next = json!({
        "description": description, "filter_subject": "in.b", "deliver_policy": "by_start_sequence", "opt_start_seq": 3,
    });
    stage.bus.add_consumer("IN", "shop-main-next", next).await;

    let _host = stage.run().await;
    stage.reports(2).await;
    stage.settled("IN").await;
    assert_eq!(sorted(column(&stage.reports(2).await, "sequence").iter().map(|it| it.as_u64())), [Some(1), Some(3)]);
    assert_eq!(stage.bus.owed("IN", "shop-main-next").await, None);
}
