//! `/healthz`, `/readyz`, and what else the admin address will and will not do.

use sandpost_tests::{Rig, Server, guest, until};

use super::admin::Admin;
use super::project_with;
use crate::cast::event;

#[tokio::test]
async fn a_host_is_ready_only_with_its_server_and_every_plugin_and_is_healthy_throughout() {
    let (mut server, project) = (Server::stopped(), project_with(""));
    std::fs::remove_file(project.path("plugins/h.wasm")).unwrap();
    let (_host, admin) = Admin::spawn(project.sandpost(&["run"]).on(&server)).await;
    let becomes = async |status, text| {
        admin.readiness_becomes(status, text).await;
        assert_eq!(admin.get("/healthz").await.status, 200);
    };
    becomes(503, "no connection").await;
    server.restart().await;
    becomes(503, "plugin h: not loaded").await;
    project.install("h", guest("script"));
    becomes(200, "ready").await;
    server.kill();
    becomes(503, "no connection").await;
    assert!(admin.get("/metrics").await.body.contains("sandpost_ready 0"));
    server.restart().await;
    becomes(200, "ready").await;
    server.bus().await.request(event("desk")).await;
}

#[tokio::test]
async fn a_refused_reload_leaves_the_host_ready() {
    let rig = Rig::new(project_with("")).await;
    let (host, admin) = Admin::run(rig.sandpost(&["run"])).await;
    rig.project.install("h", "not a module");
    rig.project.set_manifest("name =");
    host.wait_for_log(&["refused plugin"]).await;
    host.wait_for_log(&["refused manifest"]).await;
    assert_eq!(admin.get("/readyz").await.status, 200);
}

#[tokio::test]
async fn the_admin_address_only_reads_and_a_taken_one_stops_the_start() {
    let project = project_with("");
    let (_host, admin) = Admin::spawn(project.sandpost(&["run"])).await;
    assert_eq!(admin.request("POST", "/state").await.status, 405);
    assert_eq!(admin.get("/sandpost.toml").await.status, 404);
    assert!(admin.get("/").await.head.contains("content-security-policy: default-src 'none'"));
    let second = project.sandpost(&["run"]).env("SANDPOST_ADMIN", &admin.address).output().await.exits(1);
    assert!(second.stderr.contains(&admin.address), "{second:?}");
}

#[tokio::test]
async fn a_host_has_started_once_its_subjects_are_captured_and_stays_so_through_any_trouble() {
    let mut server = Server::stopped();
    let project = project_with("provision = false");
    let (host, admin) = Admin::spawn(project.sandpost(&["run"]).on(&server)).await;
    assert_eq!(admin.get("/startedz").await.status, 503);
    server.restart().await;
    host.wait_for_log(&["route is waiting", "route=in"]).await;
    let waiting = admin.get("/startedz").await;
    assert!(waiting.status == 503 && waiting.body.contains("sandpost provision"), "{waiting:?}");

    project.sandpost(&["provision"]).on(&server).output().await.exits(0);
    until("the host to have started", async || admin.get("/startedz").await.status == 200).await;
    server.bus().await.publish(event("in")).await;
    server.kill();
    admin.readiness_becomes(503, "no connection").await;
    assert_eq!(admin.get("/startedz").await.status, 200);
}
