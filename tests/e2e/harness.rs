//! What the other tests take on trust from the harness.

use sandpost_tests::{Message, RawClient, Server};

#[tokio::test]
async fn a_server_keeps_its_port_and_its_streams_across_a_kill() {
    let mut server = Server::start().await;
    let bus = server.bus().await;
    let events: Vec<Message> = (0..2000).map(|n| Message::new("in.a", n.to_string())).collect();
    bus.create_stream("IN", &["in.>"]).await;
    bus.publish_all(events.clone()).await;
    assert!(bus.read("IN").await == events, "the stream holds the events in their order");

    server.restart().await;
    assert!(server.bus().await.jetstream.get_stream("IN").await.is_ok());
}

#[tokio::test]
async fn a_subscription_ends_with_all_that_was_sent_before() {
    let server = Server::stopped().without_jetstream().started().await;
    let bus = server.bus().await;
    let subscription = bus.subscribe("in.>").await;
    RawClient::connect(&server).await.publish("in.a", &[b"Tag: 1", b"Tag: 2"], b"body").await;
    let sent = Message::new("in.a", "body").with_header("Tag", "1").with_header("Tag", "2");
    assert_eq!(subscription.rest(&bus).await, [sent]);
}
