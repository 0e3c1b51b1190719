//! What the other tests take on trust from the harness.

use sandpost_tests::{Message, Project, RawClient, Sandpost, Server};

use crate::cast::cast;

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

fn project() -> Project {
    cast("route.in = { subject = 'in', handler = 'h' }", "h", "")
}

/// A host that really panics: no thread can have the stack that it is told to ask for.
fn unable_to_start_threads(project: &Project) -> Sandpost {
    project.sandpost(&["run"]).env("RUST_MIN_STACK", &(1u64 << 60).to_string())
}

#[tokio::test]
#[should_panic = "sandpost has panicked"]
async fn a_command_that_panics_fails_its_test() {
    unable_to_start_threads(&project()).output().await;
}

#[tokio::test]
#[should_panic = "sandpost has panicked"]
async fn a_host_that_panics_logs_it_as_json_exits_and_fails_its_test() {
    let project = project();
    let mut host = unable_to_start_threads(&project).args(&["--log-format", "json"]).spawn();
    assert_eq!(host.exit_code().await, Some(101));
    host.wait_for_log(&[r#""level":"ERROR""#, r#""message":"the host panicked at "#]).await;
}

#[tokio::test]
#[should_panic = "sandpost has panicked"]
async fn a_panic_in_rusts_own_words_fails_its_test() {
    let project = project();
    let command = project.sandpost(&["check"]).after_shell("echo \"thread 'main' (1) panicked at main.rs:1:1:\" >&2");
    command.output().await;
}
