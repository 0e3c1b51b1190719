//! A plugin's config, its secrets, and live changes to config and grants.

use std::net::SocketAddr;

use sandpost_tests::{Message, Port, Rig};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::stage::{Stage, assert_refused};

const SECRET: &str = "hunter2-hunter3";

#[tokio::test]
async fn a_plugin_gets_its_own_table_in_any_toml_shape() {
    let (stage, _host) = Stage::running(&[
        "plugin.errand.config = { rate = 0.5, on = true, since = 2024-05-06, tiers = [{ upto = -3 }, 'é'] }",
        "plugin.other = { file = 'errand.wasm', config.theirs = 1 }",
    ])
    .await;
    let expected = json!({"rate": 0.5, "on": true, "since": "2024-05-06", "tiers": [{"upto": -3}, "é"]});
    assert_eq!(stage.perform(json!("config")).await, expected);
}

#[tokio::test]
async fn config_and_grants_change_under_a_running_host() {
    let (stage, host) = Stage::running(&["plugin.errand.allow.http = []"]).await;
    let acts = json!(["config", {"http": {"to": stage.mock.url("/")}}, {"set": ["seen", "k", "v"]}, {"request": {"to": "nobody"}}]);
    let attempt = async || {
        let mut results = stage.ask(acts.clone()).await["results"].take();
        json!([results[0].take(), results[1]["error"], results[2]["error"], results[3]["error"]])
    };
    assert_eq!(attempt().await, json!([{}, "denied", "denied", "denied"]));

    let granted = ["plugin.errand.allow.state.seen = 'write'", "plugin.errand.allow.request = ['nobody']"];
    stage.reload(&host, &[&granted[..], &["plugin.errand.config.rate = 2"]].concat()).await;
    assert_eq!(attempt().await, json!([{"rate": 2}, null, null, "unavailable"]));

    stage.reload(&host, &["plugin.errand.allow.http = []"]).await;
    assert_eq!(attempt().await, json!([{}, "denied", "denied", "denied"]));
    assert_eq!(stage.mock.calls().len(), 1);
}

/// Each ends an event with the secret somewhere that the host shows or stores.
fn spills() -> Vec<Value> {
    let printing = json!([{"log": "key {secret}"}, {"stdout": "key {secret}\n"}, {"stderr": "key {secret}"}, {"panic": "key {secret}"}]);
    // The host cuts a long message, and must not leave the start of a secret at the cut.
    let across_the_cut = format!("{}{{secret}}", "x".repeat(4_096 - 9));
    vec![
        printing,
        json!([{"log": across_the_cut}, {"stderr": across_the_cut}, {"reject": across_the_cut}]),
        json!([{"reject": "key {secret}"}]),
        json!([{"post": {"subject": "elsewhere.{secret}"}}]),
        json!([{"post": {"subject": format!("{}.{{secret}}", "x".repeat(107))}}]),
        json!([{"post": {"subject": "out.a", "headers": [["bad {secret}", ""]]}}]),
        json!([{"must": {"request": {"to": "{secret}"}}}]),
    ]
}

async fn page(address: SocketAddr, path: &str) -> String {
    let (mut socket, mut page) = (TcpStream::connect(address).await.unwrap(), String::new());
    socket.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes()).await.unwrap();
    socket.read_to_string(&mut page).await.unwrap();
    assert!(page.contains("200 OK") && page.contains("errand"), "{page}");
    page
}

async fn assert_the_secret_is_never_shown(reference: &str) {
    let stage = Stage::new(&[&format!("plugin.errand.config.secret = '{reference}'")]).await;
    let port = Port::reserve();
    let admin = port.address();
    stage.project.write("token.txt", format!("{SECRET}\n"));
    let command = |arguments: &[&str]| stage.sandpost(arguments).env("TOKEN", SECRET);
    let mut host = command(&["run", "--admin", &admin.to_string()]).env("RUST_LOG", "trace").spawn().ready().await;
    assert_eq!(stage.perform(json!({"note": "{secret}"})).await, SECRET.len());

    let mut shown = Vec::new();
    for (index, acts) in spills().into_iter().enumerate() {
        stage.send(acts.clone()).await;
        shown.push(format!("{:?}", stage.failed(index + 1).await[index]));
        shown.push(format!("{:?}", stage.bus.request(Message::json("desk", acts)).await));
        shown.push(format!(
            "{:?}",
            command(&["failed", "show", &(index + 1).to_string(), "--json"]).output().await.exits(0)
        ));
    }
    for arguments in [["failed", "list"], ["status", "--json"], ["check", "--json"]] {
        shown.push(format!("{:?}", command(&arguments).output().await.exits(0)));
    }
    shown.extend([page(admin, "/metrics").await, page(admin, "/state").await]);
    host.stop().await;
    shown.extend(host.lines(&[]));
    assert_eq!(stage.bus.count(Rig::FAILED).await, spills().len());
    assert_eq!(host.lines(&["route=main", "key [secret]"]).len(), 5, "three prints and two failures");
    assert_eq!(shown.iter().find(|text| text.contains(&SECRET[..6])), None);
}

#[tokio::test]
async fn a_secret_from_a_variable_reaches_the_plugin_and_is_never_shown() {
    assert_the_secret_is_never_shown("${TOKEN}").await;
}

#[tokio::test]
async fn a_secret_from_a_file_reaches_the_plugin_and_is_never_shown() {
    assert_the_secret_is_never_shown("${file:token.txt}").await;
}

#[tokio::test]
async fn pipe_hides_secrets_too() {
    let stage = Stage::new(&["plugin.errand.config.secret = '${TOKEN}'"]).await;
    let lines: String = spills().into_iter().map(|acts| Message::json("in.a", acts).to_line() + "\n").collect();
    let output = stage.project.sandpost(&["pipe"]).env("TOKEN", SECRET).stdin(lines).output().await.exits(1);
    let shown = format!("{output:?}");
    assert!(shown.contains("key [secret]") && !shown.contains(&SECRET[..6]), "{shown}");
}

#[tokio::test]
async fn a_grant_belongs_to_one_plugin_even_where_another_has_the_same_file() {
    let (stage, _host) = Stage::running(&["route.desk.handler = 'twin'", "plugin.twin.file = 'errand.wasm'"]).await;
    assert_refused(&stage.perform(json!({"http": {"to": stage.mock.url("/")}})).await, "denied", "[plugin.twin]");
}
