//! SIGTERM and SIGINT.

use std::time::Duration;

use sandpost_tests::{Host, Message, Rig, Signal, until};
use serde_json::json;

use crate::stage::{CONSUMER, HOUR_MS, Stage, column};

/// With this ack wait, an event that was not handed back never comes again.
async fn unforgiving(settings: &[&str]) -> Stage {
    let stage = Stage::new(settings).await;
    stage.set_ack_wait(Duration::from_millis(HOUR_MS)).await;
    stage
}

async fn signal_and_see_it_noticed(stage: &Stage, host: &mut Host, signal: Signal) {
    host.signal(signal);
    let unheard = async || stage.bus.try_request(Message::new("desk", "[]")).await.is_err();
    until("the host to stop taking requests", unheard).await;
}

#[tokio::test]
async fn a_signal_finishes_what_is_running_and_hands_back_the_rest() {
    for signal in [Signal::TERM, Signal::INT] {
        let stage = unforgiving(&["route.main.concurrency = 2"]).await;
        let mut host = stage.run().await;
        stage.send_many(20, json!([stage.visit("/hold")])).await;
        stage.mock.wait_for_calls(2).await;
        signal_and_see_it_noticed(&stage, &mut host, signal).await;
        stage.mock.release();

        assert_eq!(host.exit_code().await, Some(0));
        assert_eq!(stage.bus.count(Rig::OUTPUTS).await, 2);
        until("two acknowledgements", async || stage.bus.owed("IN", CONSUMER).await == Some(18)).await;
        let _next = stage.run().await;
        stage.settled("IN").await;
        assert_eq!((stage.bus.count(Rig::OUTPUTS).await, stage.mock.calls().len()), (20, 20));
    }
}

#[tokio::test]
async fn a_request_that_is_running_is_still_answered() {
    let (stage, mut host) = Stage::running(&[]).await;
    let interrupt = async {
        stage.mock.wait_for_calls(1).await;
        signal_and_see_it_noticed(&stage, &mut host, Signal::TERM).await;
        stage.mock.release();
    };
    let (result, ()) = tokio::join!(stage.perform(stage.visit("/hold")), interrupt);
    assert_eq!((&result["status"], host.exit_code().await), (&json!(200), Some(0)));
}

#[tokio::test]
async fn calls_that_outlast_the_grace_are_handed_back_without_using_an_attempt() {
    let stage = unforgiving(&[]).await;
    let mut host = stage.sandpost(&["run", "--grace", "2s"]).spawn().ready().await;
    stage.send_many(3, json!([stage.visit("/hold")])).await;
    stage.mock.wait_for_calls(3).await;
    host.stop().await;

    stage.mock.release();
    let _next = stage.run().await;
    assert_eq!(column(&stage.reports(3).await, "attempt"), [1, 1, 1]);
}

#[tokio::test]
async fn a_host_whose_server_is_gone_still_exits() {
    let mut stage = Stage::new(&[]).await;
    let mut host = stage.sandpost(&["run", "--grace", "200ms"]).spawn().ready().await;
    stage.send(json!([stage.visit("/hold")])).await;
    stage.mock.wait_for_calls(1).await;
    stage.rig.server.kill();
    stage.mock.release();
    host.stop().await;
}
