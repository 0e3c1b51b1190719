//! Each fixed limit: what is within it passes, and what is past it is refused in words that name it.

use std::fs::File;

use sandpost_tests::{Message, Project, Rig};
use serde_json::{Value, json};

use super::{HEALTHY_ROUTE, assert_contained};
use crate::handmade;
use crate::stage::{MAX_PAYLOAD, Stage, project};

fn posts(count: usize, size: usize) -> Value {
    json!({"repeat": [count, {"post": {"subject": "out.a", "size": size}}]})
}

fn subject_of(bytes: usize) -> Value {
    json!({"post": {"subject": format!("out.{}", "x".repeat(bytes - "out.".len()))}})
}

fn header_of(bytes: usize) -> Value {
    json!({"post": {"subject": "out.a", "headers": [["Tag", "x".repeat(bytes)]]}})
}

#[tokio::test]
async fn a_call_within_every_limit_succeeds() {
    let (stage, _host) = Stage::running(&[]).await;
    // The report is one more output.
    stage.send(json!([posts(999, 0)])).await;
    stage.send(json!([posts(15, MAX_PAYLOAD - 100), subject_of(1_024), header_of(59 << 10)])).await;
    // Each of these timers takes two of the thousand handles.
    stage.send(json!([{"handles": 500}, {"random": 64 << 10}, {"drafts": [1_000, 8, 1_000]}])).await;
    stage.settled(Rig::EVENTS).await;
    assert_eq!([stage.bus.count(Rig::OUTPUTS).await, stage.bus.count(Rig::FAILED).await], [1_000 + 18 + 1, 0]);
}

#[tokio::test]
async fn a_call_past_a_limit_fails_and_posts_nothing() {
    let (stage, _host) = Stage::running(&[HEALTHY_ROUTE]).await;
    let offences = [
        (posts(999, 0), "output", "limit is 1000"),
        // It would fit, but for the headers that the host adds.
        (posts(1, MAX_PAYLOAD - 20), "output", "max_payload"),
        (posts(17, 1_000_000), "output", "16 MiB"),
        (posts(1, 20 << 20), "output", "16 MiB"),
        (subject_of(1_025), "output", "1024"),
        (header_of(60 << 10), "output", "headers"),
        (json!({"drafts": [5, 1 << 20, 0]}), "memory", "4 MiB"),
        (json!({"drafts": [50, 8, 100_000]}), "memory", "4 MiB"),
        (json!({"handles": 501}), "trap", "handles"),
        (json!({"random": (64 << 10) + 1}), "trap", "65536"),
    ];
    assert_contained(&stage, offences).await;
}

#[tokio::test]
async fn a_table_may_grow_to_a_hundred_thousand_elements() {
    let grow = |elements| {
        handmade::handler(
            "",
            &format!("(drop (table.grow (ref.null func) (i32.const {elements})))"),
            "(table 0 funcref)",
        )
    };
    let project = Project::new(
        "name = 'shop'\nroute.main = { subject = 'in', handler = 'grower', emits = ['out.*'], retry.attempts = 1 }",
    );
    project.install("grower", grow(100_000));
    project.pipe(&[Message::new("in", "")]).await.exits(0);

    project.install("grower", grow(100_001));
    let entry = project.pipe(&[Message::new("in", "")]).await.exits(1).messages().remove(0);
    assert_eq!(entry.header("Sandpost-Error-Kind"), Some("memory"));
    assert!(entry.header("Sandpost-Error").unwrap().contains("table"), "{entry:?}");
}

fn routing_when(expression: &str) -> Project {
    project(&format!("name = 'shop'\nroute.main = {{ subject = 'in', handler = 'errand', when = '{expression}' }}"))
}

async fn assert_check_refuses(project: &Project, words: &str) {
    let output = project.sandpost(&["check"]).output().await.exits(1);
    assert!(output.stdout.contains(words), "no `{words}` in {output:?}");
}

#[tokio::test]
async fn an_expression_is_limited_in_length_and_depth() {
    let long = |bytes: usize| routing_when(&format!(r#"subject != "{}""#, "x".repeat(bytes - 13)));
    let deep = |depth| routing_when(&format!("{}data.ok{}", "!(".repeat(depth), ")".repeat(depth)));
    for within in [long(4_096), deep(20)] {
        within.sandpost(&["check"]).output().await.exits(0);
    }
    assert_check_refuses(&long(4_097), "4096").await;
    assert_check_refuses(&deep(40), "32 deep").await;
    assert_check_refuses(&deep(1_000), "32 deep").await;
    assert_check_refuses(&routing_when(&("1+".repeat(2_000) + "1>0")), "32 deep").await;
}

#[tokio::test]
async fn a_manifest_and_a_module_are_limited_in_size() {
    let project = routing_when("true");
    File::options().write(true).open(project.path("plugins/errand.wasm")).unwrap().set_len((128 << 20) + 1).unwrap();
    assert_check_refuses(&project, "128 MiB").await;

    project.set_manifest(&format!("name = 'shop'\n#{}", "x".repeat(1 << 20)));
    assert_check_refuses(&project, "1 MiB").await;
}
