//! Headers that the server stores and the NATS client cannot parse.

use sandpost_tests::{RawClient, Rig, until};

use crate::operations::admin::Admin;
use crate::stage::{Stage, column, desk_answers};

const ODD_HEADERS: [&[u8]; 2] = [b"Odd Name: value", b"Latin: caf\xe9"];

async fn assert_odd_events_fail_alone(settings: &[&str]) -> Stage {
    let stage = Stage::new(&[settings, &[r#"route.main.start = "all""#]].concat()).await;
    stage.bus.create_stream("IN", &["in.>"]).await;
    let mut client = RawClient::connect(&stage.server).await;
    for odd in ODD_HEADERS {
        client.publish("in.a", &[b"Fine: yes"], b"[]").await;
        client.publish("in.a", &[b"Fine: yes", odd], b"odd").await;
        client.publish("in.a", &[b"Fine: yes"], b"[]").await;
    }
    let _host = stage.run().await;
    stage.settled("IN").await;

    assert_eq!([stage.bus.count(Rig::OUTPUTS).await, stage.bus.count(Rig::FAILED).await], [4, 2]);
    for nth in [1, 2] {
        assert_eq!(stage.expect_failure(nth, "unreadable", "header").await.text(), "odd");
    }
    stage.sandpost(&["failed", "list"]).output().await.exits(0);
    stage
}

#[tokio::test]
async fn an_event_with_an_unparseable_header_fails_and_those_behind_it_go_on() {
    assert_odd_events_fail_alone(&[]).await;
}

#[tokio::test]
async fn on_an_ordered_route_those_behind_it_keep_their_order() {
    let stage = assert_odd_events_fail_alone(&[r#"route.main.order_by = "subject""#]).await;
    assert_eq!(column(&stage.reports(4).await, "sequence"), [1, 3, 4, 6]);
}

#[tokio::test]
async fn a_core_route_goes_on_after_an_unparseable_header() {
    let (stage, _host) = Stage::running(&[]).await;
    let mut client = RawClient::connect(&stage.server).await;
    for odd in ODD_HEADERS {
        client.publish("desk", &[odd], b"[]").await;
        desk_answers(&stage.bus).await;
    }
}

#[tokio::test]
async fn an_unparseable_header_on_one_core_route_costs_another_nothing() {
    let (stage, _host) =
        Stage::running(&["route.other = { subject = 'other', handler = 'version', delivery = 'core' }"]).await;
    let mut replies = stage.bus.subscribe("_INBOX.test").await;
    let odd = "HPUB desk 20 20\r\nNATS/1.0\r\na b: c\r\n\r\n\r\n";
    let right_behind_it = "PUB other _INBOX.test 2\r\nok\r\n".repeat(100);
    RawClient::connect(&stage.server).await.send([odd, &right_behind_it].concat().as_bytes()).await;
    assert!(replies.take(100).await.iter().all(|reply| reply.text() == "ok"));
}

#[tokio::test]
async fn each_drop_of_a_core_routes_connection_is_counted() {
    let stage = Stage::new(&[]).await;
    let (_host, admin) = Admin::run(stage.sandpost(&["run"])).await;
    let mut client = RawClient::connect(&stage.server).await;
    for (odd, drops) in ODD_HEADERS.into_iter().zip(1..) {
        client.publish("desk", &[odd], b"[]").await;
        for metric in ["dropped_connections_total{route=\"desk\"}", "events_total{route=\"desk\",outcome=\"dropped\"}"]
        {
            let line = format!("sandpost_{metric} {drops}\n");
            until(&line, async || admin.get("/metrics").await.body.contains(&line)).await;
        }
        desk_answers(&stage.bus).await;
    }
}
