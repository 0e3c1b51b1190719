//! `sandpost post`.

use sandpost_tests::{Project, Rig, Server};

use crate::cast::{cast, seen};

const ROUTES: &str = "route.in = { subject = 'in', handler = 'h', emits = 'out.*' }\n\
                      route.ask = { subject = 'ask', delivery = 'core', handler = 'h' }";

#[tokio::test]
async fn an_event_is_posted_with_its_headers_and_a_payload_from_stdin() {
    let rig = Rig::new(cast(ROUTES, "h", "")).await;
    let _host = rig.run().await;
    let posted = rig.sandpost(&["post", "in", "-", "-H", "A: 1", "-H", "A:x:y"]).stdin("größe").output().await.exits(0);
    assert!(posted.stdout.contains("stored in shop-events"), "{posted:?}");
    let event = seen(&rig.outputs(1).await[0]);
    assert_eq!((event.text(), event.header_values("A")), ("größe", vec!["1", "x:y"]));
}

#[tokio::test]
async fn a_request_prints_its_reply_or_says_why_there_is_none() {
    let rig = Rig::new(cast(ROUTES, "h", "")).await;
    let _host = rig.run().await;
    let ask = async |subject, cue: &str| {
        rig.sandpost(&["post", subject, "--request", "-H", &format!("Cue-h:{cue}")]).output().await
    };
    assert_eq!(ask("ask", "reply").await.exits(0).json_lines()[0]["by"], "h");
    assert!(ask("ask", "reject").await.exits(1).stderr.contains("400: h says no"));
    assert!(ask("nobody", "").await.exits(1).stderr.contains("nothing is listening"));
    assert!(ask("in", "").await.exits(1).stderr.contains("delivery = \"core\""));
}

#[tokio::test]
async fn it_needs_no_project_and_no_jetstream() {
    let (server, project) = (Server::stopped().without_jetstream().started().await, Project::new(""));
    std::fs::remove_file(project.path("sandpost.toml")).unwrap();
    let bus = server.bus().await;
    let mut heard = bus.subscribe("a").await;
    project.sandpost(&["post", "a", "-5"]).on(&server).output().await.exits(0);
    assert_eq!(heard.next().await.text(), "-5");
    project.sandpost(&["post", "a.*"]).on(&server).output().await.exits(2);
}
