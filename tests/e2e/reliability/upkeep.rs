//! `sandpost prune` and `sandpost provision`.

use async_nats::jetstream::consumer::pull;
use futures_util::TryStreamExt;
use sandpost_tests::{Message, Rig, until};
use serde_json::json;

use crate::stage::{CONSUMER, Stage, project};

const EXTRA_ROUTE: &str = r#"route.extra = { subject = "extra", handler = "errand", emits = ["out.>"] }"#;

async fn stream_names(stage: &Stage) -> Vec<String> {
    let mut names: Vec<String> = stage.bus.jetstream.stream_names().try_collect().await.unwrap();
    names.sort();
    names
}

#[tokio::test]
async fn a_removed_route_keeps_its_events_until_prune_has_shown_it_and_been_told_yes() {
    let stage = Stage::new(&[EXTRA_ROUTE]).await;
    stage.sandpost(&["provision"]).output().await.exits(0);
    stage.bus.publish(Message::new("extra", "[]")).await;
    let outputs = stage.bus.jetstream.get_stream(Rig::OUTPUTS).await.unwrap();
    let lookalike = pull::Config { durable_name: Some("shop-reports".into()), ..pull::Config::default() };
    outputs.create_consumer(lookalike).await.unwrap();

    stage.project.set_manifest(&stage.manifest(&[]));
    let host = stage.run().await;
    host.wait_for_log(&["unused consumer", "shop-extra"]).await;
    let shown = stage.sandpost(&["prune"]).output().await.exits(1).stdout;
    assert!(shown.contains("shop-extra") && !shown.contains(CONSUMER) && !shown.contains("shop-reports"), "{shown}");
    assert_eq!(stage.bus.owed(Rig::EVENTS, "shop-extra").await, Some(1));

    stage.sandpost(&["prune", "--yes"]).output().await.exits(0);
    assert_eq!(stage.bus.owed(Rig::EVENTS, "shop-extra").await, None);
    assert_eq!(stage.bus.owed(Rig::OUTPUTS, "shop-reports").await, Some(0));
    assert_eq!(stage.stream_config(Rig::EVENTS).await.subjects, ["in.>"]);
    stage.sandpost(&["prune"]).output().await.exits(0);
    stage.send(json!([])).await;
    stage.reports(1).await;
}

#[tokio::test]
async fn prune_keeps_the_consumer_of_another_hosts_route_though_it_is_not_pulling() {
    let stage = Stage::new(&[&EXTRA_ROUTE.replace("errand", "absent")]).await;
    stage.sandpost(&["provision"]).output().await.exits(0);
    stage.bus.publish(Message::new("extra", "[]")).await;
    let _newer = stage.start();
    let is_known = async || stage.bus.client.request("$SRV.PING.shop", "".into()).await.is_ok();
    until("the host to answer", is_known).await;

    let older = project(&stage.manifest(&[]));
    let shown = older.sandpost(&["prune", "--yes"]).on(&stage.server).output().await.exits(0).stdout;
    assert!(shown.contains("a running host uses it"), "{shown}");
    assert_eq!(stage.bus.owed(Rig::EVENTS, "shop-extra").await, Some(1));
}

#[tokio::test]
async fn a_removed_route_that_owes_nothing_gives_its_subject_back() {
    let (stage, host) = Stage::running(&[EXTRA_ROUTE]).await;
    stage.reload(&host, &[]).await;
    until("`extra` to be given back", async || stage.stream_config(Rig::EVENTS).await.subjects == ["in.>"]).await;
}

#[tokio::test]
async fn a_host_that_may_not_provision_creates_nothing_and_begins_once_provision_has_run() {
    let settings =
        ["nats.provision = false", r#"route.main.order_by = "subject""#, r#"plugin.errand.allow.state.seen = "write""#];
    let stage = Stage::new(&settings).await;
    let host = stage.start();
    host.wait_for_log(&["route is waiting", "route=main", "sandpost provision"]).await;
    assert_eq!((stream_names(&stage).await, host.is_ready()), (vec![Rig::OUTPUTS.to_owned()], false));

    for _ in 0..2 {
        stage.sandpost(&["provision"]).output().await.exits(0);
        let made = ["KV_seen", "OUT", "shop-events", "shop-failed", "shop-leases", "shop-work"];
        assert_eq!(stream_names(&stage).await, made);
    }
    stage.send(json!([{"fail": {"until": 2, "after_ms": 1}}, {"must": {"set": ["seen", "key", "value"]}}])).await;
    let _host = host.ready().await;
    assert_eq!(stage.reports(1).await[0]["attempt"], 2);
}
