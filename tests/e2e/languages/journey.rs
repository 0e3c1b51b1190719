//! A new author's first minute, in each language.

use sandpost_tests::{Message, Rig};
use serde_json::json;

use super::workshop::Workshop;

super::in_each!([rust, python, js, ts, go, c], [a_new_project_builds_passes_its_tests_and_answers_an_event]);

async fn a_new_project_builds_passes_its_tests_and_answers_an_event(language: &str) {
    let workshop = Workshop::init().await;
    workshop.add("say-hi", language, &[]).await;
    workshop.add("tenancy", language, &["--interceptor"]).await;
    workshop.build(&[]).await.exits(0);
    if language != "c" {
        workshop.unit_test("say-hi", language).await;
    }
    let check = workshop.project.sandpost(&["check"]).output().await.exits(0);
    assert!(!check.stdout.contains("warning:"), "{check:?}");
    let cases = workshop.project.sandpost(&["test"]).output().await.exits(0);
    assert!(cases.stdout.contains("3 passed"), "{cases:?}");

    let rig = Rig::new(workshop.project).await;
    let (_host, mut outputs) = (rig.run().await, rig.bus.subscribe("say-hi.out").await);
    rig.bus.publish(Message::json("say-hi.in", json!({ "name": "Zoë" }))).await;
    assert_eq!(outputs.next().await.data(), json!({ "greeting": "Hello, Zoë!" }));
}
