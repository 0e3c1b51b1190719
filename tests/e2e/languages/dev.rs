//! `sandpost dev`.

use std::net::TcpStream;

use sandpost_tests::{Host, Message, Server, Signal, server_binary, tool_path};

use super::workshop::Workshop;

fn dev(workshop: &Workshop, options: &[&str]) -> Host {
    let command = workshop.project.sandpost(&["dev"]).args(options);
    command.env("PATH", &tool_path()).env("NATS_SERVER", server_binary().to_str().unwrap()).spawn()
}

#[tokio::test]
async fn it_builds_serves_and_rebuilds_on_a_server_of_its_own_and_survives_a_failed_build() {
    let (workshop, real) = (Workshop::init().await, Server::start().await);
    workshop.add("greet", "js", &[]).await;
    let manifest = format!("{}\n[nats]\nurl = '{}'\nprovision = false\n", workshop.read("sandpost.toml"), real.url());
    workshop.project.set_manifest(&manifest);
    let mut dev = dev(&workshop, &[]).ready().await;
    let post = async |payload| workshop.project.sandpost(&["post", "greet.in", payload]).output().await;

    post(r#"{"name":"Ada"}"#).await.exits(0);
    dev.wait_for_log(&["#1 greet.in", "route greet", "greet.handle", "fuel"]).await;
    dev.wait_for_log(&["#1", "posts greet.out", "Hello, Ada!"]).await;
    post("not JSON").await.exits(0);
    dev.wait_for_log(&["#2", "failed on route greet"]).await;

    let (file, source) = ("plugins/greet/handler.js", workshop.read("plugins/greet/handler.js"));
    workshop.project.write(file, "not JavaScript (");
    dev.wait_for_log(&["greet did not build"]).await;
    post(r#"{"name":"Bo"}"#).await.exits(0);
    dev.wait_for_log(&["Hello, Bo!"]).await;
    workshop.project.write(file, source.replace("Hello", "Howdy"));
    dev.wait_for_nth_log(2, &["loaded plugin"]).await;
    post(r#"{"name":"Cy"}"#).await.exits(0);
    dev.wait_for_log(&["Howdy, Cy!"]).await;

    let address = workshop.read(".sandpost/dev-server").replace("nats://", "");
    dev.signal(Signal::INT);
    assert_eq!(dev.exit_code().await, Some(0));
    sandpost_tests::until("its server to be gone", async || TcpStream::connect(&address).is_err()).await;

    assert_eq!(real.bus().await.request(Message::new("$JS.API.INFO", "")).await.data()["streams"], 0);
}

#[tokio::test]
async fn it_uses_a_server_that_is_named_on_its_command_line() {
    let (workshop, server) = (Workshop::init().await, Server::start().await);
    workshop.add("greet", "js", &[]).await;
    let dev = dev(&workshop, &["--nats", &server.url()]).ready().await;
    server.bus().await.publish(Message::new("greet.in", r#"{"name":"Ada"}"#)).await;
    dev.wait_for_log(&["Hello, Ada!"]).await;
    assert!(workshop.project.sandpost(&["failed", "list"]).output().await.exits(1).stderr.contains("name the server"));
    assert!(dev.lines(&["private server"]).is_empty() && dev.lines(&["http://127.0.0.1:"]).len() == 1);
}
