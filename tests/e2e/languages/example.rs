//! `examples/orders`, built outside the checkout, and then broken and mended on a real server.

use std::process::Command;

use async_nats::jetstream::stream::Config;
use sandpost_tests::{Message, Mock, Project, Rig, repository};
use serde_json::json;

use super::workshop::{Workshop, read};

const EXAMPLE: &str = "examples/orders";
const PAYMENTS: &str = "http://127.0.0.1:8099";
const KEY: &str = "not-a-secret";

/// An order, and its signature under [`KEY`].
const ORDER: &str = r#"{"id":"A-1","customer":"ada","items":[{"sku":"tea","qty":2}]}"#;
const SIGNATURE: &str = "e34820b1078b1f1204d2299d2c675c6f94d608290a41f7c30b474d64daacd74e";

#[tokio::test]
async fn the_order_flow_passes_its_cases_and_recovers_from_a_payment_outage() {
    let workshop = Workshop { project: copy_of_the_example() };
    workshop.build(&[]).await.exits(0);
    let cases = workshop.project.sandpost(&["test"]).env("SIGNING_KEY", KEY).output().await.exits(0);
    assert!(cases.stdout.contains("6 passed"), "{cases:?}");

    let (rig, payments) = (Rig::new(workshop.project).await, Mock::start().await);
    let sandpost = |arguments: &[&str]| rig.sandpost(arguments).env("SIGNING_KEY", KEY);
    // The client's own call to make a bucket cannot read a 2.9 server's answer.
    let bucket = Config { max_messages_per_subject: 1, allow_direct: true, ..Default::default() };
    rig.bus.create_stream_with("KV_prices", &["$KV.prices.>"], bucket).await;
    rig.bus.publish(Message::new("$KV.prices.tea", "450")).await;
    rig.bus.create_stream("RESULTS", &["ledger.entries", "reminders.review"]).await;
    rig.project.set_manifest(&manifest(&payments, "/status/503"));
    let host = sandpost(&["run"]).spawn().ready().await;

    for payload in [ORDER.replace("tea", "mug"), ORDER.to_owned()] {
        rig.bus.publish(Message::new("orders.placed", payload).with_header("Signature", SIGNATURE)).await;
    }
    rig.failed(2).await;
    for (route, plugin, cause) in [("price", "verify", "signature"), ("charge", "charge", "503")] {
        let entries = sandpost(&["failed", "list", "--json", "--route", route]).output().await.exits(0).json_lines();
        assert_eq!(entries[0]["plugin"], plugin);
        assert!(entries[0]["error"].as_str().unwrap().contains(cause), "{entries:?}");
    }
    assert_eq!(rig.bus.count("RESULTS").await, 0);

    let reloads = host.lines(&["loaded manifest"]).len();
    rig.project.set_manifest(&manifest(&payments, "/charges"));
    host.wait_for_nth_log(reloads + 1, &["loaded manifest"]).await;
    sandpost(&["failed", "retry", "--route", "charge"]).output().await.exits(0);

    let results = rig.bus.wait_for("RESULTS", 2).await;
    let posted_to = |subject: &str| results.iter().find(|message| message.subject == subject).unwrap().data();
    assert_eq!(posted_to("ledger.entries"), json!({ "customer": "ada", "order": "A-1", "total": 900 }));
    assert_eq!(posted_to("reminders.review"), json!({ "id": "A-1", "customer": "ada", "cents": 900 }));
    assert_eq!(rig.bus.count(Rig::FAILED).await, 1, "only the altered order is left");
    let keys: Vec<_> = payments.calls().iter().map(|call| call.headers["idempotency-key"].clone()).collect();
    assert_eq!(keys, [&keys[0]; 4], "three attempts and the retry are one charge");
}

fn copy_of_the_example() -> Project {
    let project = Project::new("");
    let mut copy = Command::new("cp");
    copy.arg("-R").arg(repository().join(EXAMPLE).join(".")).arg(project.path(""));
    assert!(copy.status().unwrap().success());
    project
}

/// The example's manifest, with the mock as its payment service.
fn manifest(payments: &Mock, path: &str) -> String {
    read(&format!("{EXAMPLE}/sandpost.toml")).replace("/charges", path).replace(PAYMENTS, &payments.origin())
}
