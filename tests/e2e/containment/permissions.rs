//! The least permissions of `docs/security.md`, taken from the page itself.

use sandpost_tests::{Host, Message, RawClient, Rig, Sandpost, Server, guest, repository, until};
use serde_json::json;

use crate::operations::admin::Admin;
use crate::stage::{MAX_PAYLOAD, Stage, column};

const PASSWORD: &str = "open-sesame";

/// The page's first code block in this language.
fn from_the_page(language: &str) -> String {
    let page = std::fs::read_to_string(repository().join("docs/security.md")).unwrap();
    page.split(&format!("```{language}\n")).nth(1).and_then(|rest| rest.split("```").next()).unwrap().to_owned()
}

/// The test's own connections, which give no name, are the administrator.
async fn provisioned(config: &str) -> Stage {
    let passwords = format!("ADMIN_PASSWORD: unused\nSHOP_PASSWORD: {PASSWORD}\nno_auth_user: admin");
    let stage = Stage::on(Server::stopped().config(&format!("{passwords}\n{config}")).started().await, &[]).await;
    stage.project.install("price", guest("errand"));
    let manifest = from_the_page("toml");
    stage.project.set_manifest(&manifest);
    let as_admin = stage.sandpost(&["provision"]).env("NATS_USER", "admin").env("NATS_PASSWORD", "unused");
    as_admin.output().await.exits(0);
    stage
}

fn as_shop(stage: &Stage) -> Sandpost {
    stage.sandpost(&["run"]).env("NATS_USER", "shop").env("NATS_PASSWORD", PASSWORD)
}

fn start_as_shop(stage: &Stage) -> Host {
    as_shop(stage).spawn()
}

#[tokio::test]
async fn a_host_does_all_of_its_work_under_the_documented_permissions() {
    let stage = provisioned(&from_the_page("conf")).await;
    let mut host = start_as_shop(&stage).ready().await;
    let large = json!({"note": "x".repeat(MAX_PAYLOAD - 200)});
    stage.send(json!([{"fail": {"until": 2, "after_ms": 100}}, large])).await;
    stage.send(json!([{"post": {"subject": "out.later", "delay_ms": 10}}])).await;
    stage.send(json!([{"must": {"increment": ["seen", "n", 1]}}, {"must": {"list": ["seen", ""]}}])).await;
    stage.send(json!([{"must": {"request": {"to": "desk", "text": "[]"}}}])).await;
    assert_eq!(column(&stage.reports(5).await, "sequence"), [1, 2, 3, 4]);
    stage.ask(json!([])).await;

    stage.send(json!([{"need": "mending"}])).await;
    stage.send(json!([{"reject": "no"}, large])).await;
    RawClient::connect(&stage.server).await.publish("in.a", &[b"Odd Name: value"], b"").await;
    stage.bus.publish(Message::new("in.a", "[]")).await;
    stage.reports(6).await;
    stage.settled(Rig::EVENTS).await;
    host.stop().await;
    assert!(!stage.server.log().contains("Violation"), "{}", stage.server.log());
}

#[tokio::test]
async fn the_documented_user_can_change_no_stream_and_read_no_other() {
    let stage = provisioned(&from_the_page("conf")).await;
    let options = async_nats::ConnectOptions::with_user_and_password("shop".into(), PASSWORD.into());
    let client = options.connect(stage.server.url()).await.unwrap();
    let calls = ["DELETE.shop-events", "PURGE.shop-failed", "UPDATE.shop-work", "CREATE.MINE", "MSG.GET.OUT"];
    for call in calls {
        client.publish(format!("$JS.API.STREAM.{call}"), "".into()).await.unwrap();
    }
    let violations = || stage.server.log().matches("Publish Violation").count();
    until("each call to be refused", async || violations() == calls.len()).await;
}

#[tokio::test]
async fn a_host_that_may_not_hear_a_route_says_so_and_is_not_ready() {
    let withheld =
        [(r#""desk shop-desk""#, "route=desk"), (r#""$JS.API.CONSUMER.MSG.NEXT.shop-events.shop-main""#, "route=main")];
    for (permission, route) in withheld {
        let stage = provisioned(&from_the_page("conf").replace(permission, r#""nothing""#)).await;
        let mut host = start_as_shop(&stage);
        host.wait_for_log(&["route is waiting", route, "permission"]).await;
        host.stop().await;
        assert!(!host.is_ready());
    }
}

mod since_2_14 {
    use super::*;

    const LONG_FORM: &str = "feature_flags { js_ack_fc_v2: true }\n";

    #[tokio::test]
    async fn the_documented_permissions_allow_the_longer_form_of_acknowledgement() {
        let stage = provisioned(&format!("{LONG_FORM}{}", from_the_page("conf"))).await;
        let _host = start_as_shop(&stage).ready().await;
        stage
            .send(json!([{"fail": {"until": 2, "after_ms": 1}}, {"post": {"subject": "out.later", "delay_ms": 1}}]))
            .await;
        stage.outputs(2).await;
        stage.settled(Rig::EVENTS).await;
        assert!(!stage.server.log().contains("Violation"), "{}", stage.server.log());
    }

    fn without_the_longer_form() -> String {
        from_the_page("conf").lines().filter(|line| !line.contains("ACK.*.*")).collect::<Vec<_>>().join("\n")
    }

    #[tokio::test]
    async fn a_route_that_may_not_use_the_longer_form_waits_if_the_server_does() {
        let stage = provisioned(&format!("{LONG_FORM}{}", without_the_longer_form())).await;
        let (_host, admin) = Admin::run(as_shop(&stage)).await;
        stage.send(json!([])).await;
        admin
            .readiness_becomes(503, "route main: the server's permissions do not allow this user to acknowledge")
            .await;
    }

    #[tokio::test]
    async fn it_is_warned_and_serves_on_if_the_server_does_not() {
        let stage = provisioned(&without_the_longer_form()).await;
        let (host, admin) = Admin::run(as_shop(&stage)).await;
        host.wait_for_log(&["may not publish to `$JS.ACK.*.*.shop-events.>`"]).await;
        stage.send(json!([])).await;
        stage.settled(Rig::EVENTS).await;
        assert_eq!(admin.get("/readyz").await.status, 200);
    }
}
