//! The console, in a real browser, on a real host.

use sandpost_tests::{Message, Project, Rig, guest, until};
use serde_json::json;

use super::admin::Admin;
use super::browser::Browser;
use super::{DURABLE, project_with};
use crate::cast::{cast, event, version};

#[tokio::test]
async fn the_console_draws_the_flow_with_live_figures_in_light_and_dark() {
    let routes = "[route.in]\nsubject = 'in.*'\nemits = ['out.*']\n\
        [route.in.route.new]\nsubject = 'in.new'\ninterceptors = ['w']\nsteps = ['a', ['b', 'c']]";
    let rig = Rig::new(cast(routes, "a b c", "w")).await;
    let (_host, admin) = Admin::run(rig.sandpost(&["run"])).await;
    let mut page = Browser::open(&admin);
    assert_eq!(page.shows(".route b", "in").await, ["in", "in.new"]);
    assert_eq!(page.texts(".subject code").await, ["in.*", "out.*"]);
    assert_eq!(page.texts(".plugin b").await, ["w", "a", "b", "c"]);
    assert_eq!(page.order("count", ".wires path").await, 6);
    assert_eq!(page.shows("#throughput dd", "/s").await, ["0/s"; 3]);
    page.shows(".route", "backlog 0").await;

    until("every edge to carry events", async || {
        rig.bus.publish(event("in.new")).await;
        page.order("count", ".wires .busy").await == 6 && page.texts("#latency dd").await[0].ends_with('s')
    })
    .await;
    page.shows("#throughput .axis", "peak").await;

    let mut brightness = async |scheme| page.order("brightness", scheme).await.as_f64().unwrap();
    assert!(brightness("light").await > 200.0 && brightness("dark").await < 50.0);
    page.has_behaved().await;
}

#[tokio::test]
async fn failures_and_reloads_are_listed_and_hostile_text_stays_text() {
    let hostile = r#"</code><img src=x onerror=alert(1)><script>alert(2)</script> &amp; "quoted""#;
    let manifest = format!("name = 'shop'\n{}", DURABLE.replace("'out.*'", "'out.*', '<img/src=x&amp'"));
    let rig = Rig::new(Project::new(&manifest).with("h", guest("errand"))).await;
    let (_host, admin) = Admin::run(rig.sandpost(&["run"])).await;
    let mut page = Browser::open(&admin);
    rig.bus.publish(Message::json("in", json!([{"reject": hostile}]))).await;
    assert_eq!(page.shows("#failures .reason", "quoted").await, [hostile]);
    page.shows(".subject code", "<img/src=x&amp").await;
    page.shows("#queues .bad", "1").await;
    assert_eq!(page.order("count", "body img, body script").await, 0);

    rig.project.install("h", "not a module");
    page.shows("#reloads li", "refused").await;
    let hash = rig.project.install("h", version(1));
    page.shows("#reloads li", &hash[..8]).await;
    page.shows(".plugin", &hash[..8]).await;
    page.has_behaved().await;
}

#[tokio::test]
async fn the_console_says_when_the_host_is_not_ready_or_gone_and_recovers_by_itself() {
    let mut rig = Rig::new(project_with("")).await;
    let (mut host, admin) = Admin::run(rig.sandpost(&["run"])).await;
    let mut page = Browser::open(&admin);
    page.shows("#health.good", "ready").await;
    rig.server.kill();
    page.shows("#alert", "no connection to the server").await;
    host.kill();
    page.shows("#alert", "does not answer").await;
    assert_eq!(page.texts(".route b").await, ["in", "desk"], "the last state stays on show");
    rig.server.restart().await;
    let _host = rig.sandpost(&["run", "--admin", &admin.address]).spawn();
    page.shows("#health.good", "ready").await;
    assert_eq!(page.texts("#alert").await, [""; 0]);
    page.has_behaved().await;
}

#[tokio::test]
async fn among_two_hundred_routes_one_in_trouble_comes_first_and_the_filter_finds_any() {
    let route = |n| {
        let handler = if n == 150 { "absent" } else { "h" };
        format!("[route.r{n}]\nsubject = 'in.{n}'\ndelivery = 'core'\nhandler = '{handler}'\nemits = ['out.*']\n")
    };
    let rig = Rig::new(cast(&(0..200).map(route).collect::<String>(), "h", "")).await;
    let (_host, admin) = Admin::spawn(rig.sandpost(&["run"])).await;
    let mut page = Browser::open(&admin);
    let routes = page.shows(".route b", "r199").await;
    assert_eq!((routes.len(), routes[0].as_str()), (200, "r150"));
    page.shows("#alert", "r150").await;
    page.order("filter", "IN.77").await;
    page.shows("#shown", "1 of 200").await;
    assert_eq!(page.texts(".route b").await, ["r77"]);
    page.has_behaved().await;
}
