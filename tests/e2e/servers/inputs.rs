//! A route gets its events from its stream, or waits and names the cause.

use sandpost_tests::{Rig, Signal, until};
use serde_json::{Value, json};

use super::{Watched, event};
use crate::stage::{Stage, WORK, column};

async fn after_its_stream_is_deleted() -> Watched {
    let stage = Stage::new(&[]).await;
    stage.bus.create_stream("IN", &["in.>"]).await;
    let watched = Watched::ready(stage).await;
    watched.stage.bus.api("STREAM.DELETE.IN", Value::Null).await;
    watched.says_why("main", "stream `IN` no longer captures `in.>`").await;
    watched
}

#[tokio::test]
async fn a_route_waits_for_its_deleted_stream_and_leaves_the_subject_free() {
    let watched = after_its_stream_is_deleted().await;
    watched.stage.bus.create_stream("AGAIN", &["in.>"]).await;
    watched.stage.send(json!([])).await;
    watched.stage.reports(1).await;
    watched.recovers().await;
}

#[tokio::test]
async fn after_sighup_the_host_keeps_the_subject_itself() {
    let mut watched = after_its_stream_is_deleted().await;
    watched.host.signal(Signal::HUP);
    watched.recovers().await;
    assert_eq!(watched.stage.stream_config(Rig::EVENTS).await.subjects, ["in.>"]);
}

#[tokio::test]
async fn prune_gives_back_the_subject_of_a_route_that_names_another_stream_and_what_it_is_owed_still_runs() {
    let stage = Stage::new(&[]).await;
    stage.sandpost(&["provision"]).output().await.exits(0);
    stage.bus.publish(event("in.owed")).await;
    stage.project.set_manifest(&stage.manifest(&["route.main.stream = 'IN'", "route.main.start = 'all'"]));
    stage.sandpost(&["prune"]).output().await.exits(1);
    assert_eq!(stage.stream_config(Rig::EVENTS).await.subjects, ["in.>"]);

    let said = stage.sandpost(&["prune", "--yes"]).output().await.exits(0).stdout;
    assert!(said.contains("Gave back `in.>`"), "{said}");
    stage.bus.create_stream("IN", &["in.>"]).await;
    stage.bus.publish(event("in.new")).await;
    let _host = stage.run().await;
    assert_eq!(column(&stage.reports(2).await, "subject"), ["in.owed", "in.new"]);
}

#[tokio::test]
async fn a_subject_that_the_named_stream_never_stores_is_named() {
    let stage = Stage::new(&["route.main.stream = 'IN'", "route.main.subject = 'inn.>'"]).await;
    stage.bus.create_stream("IN", &["in.>"]).await;
    let watched = Watched::start(stage).await;
    watched.says_why("main", "stream `IN` stores nothing under `inn.>`, only under in.>").await;

    watched.stage.project.set_manifest(&watched.stage.manifest(&["route.main.stream = 'IN'"]));
    watched.recovers().await;
}

#[tokio::test]
async fn a_subject_that_a_mirrors_filter_leaves_out_is_named() {
    let stage = Stage::new(&["route.main.stream = 'COPY'", "route.main.subject = 'in.b'"]).await;
    stage.bus.create_stream("IN", &["in.>"]).await;
    stage.bus.add_stream(json!({"name": "COPY", "mirror": {"name": "IN", "filter_subject": "in.a"}})).await;
    Watched::start(stage).await.says_why("main", "stores nothing under `in.b`, only under in.a").await;
}

#[tokio::test]
async fn a_work_stream_that_would_drop_records_is_named() {
    let stage = Stage::new(&[]).await;
    stage.bus.add_stream(json!({"name": WORK, "subjects": ["sandpost.shop.work.>"], "retention": "interest"})).await;
    Watched::start(stage).await.says_why("main", "stream `shop-work` cannot do its job with interest").await;
}

#[tokio::test]
async fn a_route_waits_while_its_leases_would_never_expire() {
    let stage = Stage::new(&["route.main.order_by = 'subject'"]).await;
    stage.sandpost(&["provision"]).output().await.exits(0);
    stage.bus.edit_stream("shop-leases", json!({"max_age": 0})).await;
    let watched = Watched::start(stage).await;
    watched.says_why("main", "`max_age`").await;
    watched.stage.bus.edit_stream("shop-leases", json!({"max_age": 5_000_000_000u64})).await;
    watched.recovers().await;
}

mod since_2_10 {
    use super::*;

    async fn partitioned(settings: &[&str]) -> Stage {
        let stage = Stage::new(settings).await;
        let transform = json!({"src": "in.*", "dest": "in.{{partition(4,1)}}.{{wildcard(1)}}"});
        stage.bus.add_stream(json!({"name": "IN", "subjects": ["in.*"], "subject_transform": transform})).await;
        stage
    }

    #[tokio::test]
    async fn a_subject_transform_that_would_leave_a_route_deaf_is_named() {
        for subject in ["in.*", "in.*.*"] {
            let watched = Watched::start(partitioned(&[&format!("route.main.subject = '{subject}'")]).await).await;
            watched.says_why("main", "`subject_transform` of stream `IN`").await;
        }
    }

    #[tokio::test]
    async fn a_route_reads_transformed_events_by_their_stored_subject() {
        let stage = partitioned(&["route.main.subject = 'in.*.*'", "route.main.stream = 'IN'"]).await;
        let _host = stage.run().await;
        stage.send(json!([])).await;
        assert!(stage.reports(1).await[0]["subject"].as_str().unwrap().ends_with(".a"));
    }

    #[tokio::test]
    async fn a_transform_that_is_added_under_a_running_route_is_noticed() {
        let stage = Stage::new(&[]).await;
        stage.bus.create_stream("IN", &["in.>"]).await;
        let watched = Watched::ready(stage).await;
        let bus = &watched.stage.bus;
        bus.edit_stream("IN", json!({"subject_transform": {"src": "in.>", "dest": "in.eu.>"}})).await;
        watched.stage.send(json!([])).await;
        assert_eq!(watched.stage.reports(1).await[0]["subject"], "in.eu.a");

        bus.edit_stream("IN", json!({"subject_transform": {"src": "in.>", "dest": "eu.>"}})).await;
        watched.says_why("main", "stores events under `eu.>`").await;
    }

    #[tokio::test]
    async fn the_named_stream_may_hold_events_from_before_its_subjects_changed() {
        let stage = Stage::new(&["route.main.stream = 'IN'", "route.main.start = 'all'"]).await;
        stage.bus.create_stream("IN", &["in.>"]).await;
        stage.send(json!([])).await;
        stage.bus.edit_stream("IN", json!({"subjects": ["other"]})).await;
        let _host = stage.run().await;
        until("the old event to run", async || stage.bus.count(Rig::OUTPUTS).await == 1).await;
    }
}
