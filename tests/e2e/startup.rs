//! Starting a host: its manifest, its server and its cache.

use sandpost_tests::{Project, Rig, Server, guest};

use crate::cast::{cast, event, manifest, seen};

const ROUTE: &str = "[route.in]\nsubject = 'in'\nhandler = 'h'\nemits = ['out.*']";

#[tokio::test]
async fn a_host_started_before_its_server_waits_and_then_connects() {
    let (project, server) = (cast(ROUTE, "h", ""), Server::stopped());
    let host = project.sandpost(&["run"]).on(&server).spawn();
    host.wait_for_log(&["waiting for the server"]).await;
    assert!(!host.is_ready());

    let rig = Rig::on(server.started().await, project).await;
    let _host = host.ready().await;
    rig.bus.publish(event("in")).await;
    assert_eq!(seen(&rig.outputs(1).await[0]).subject, "in");
}

#[tokio::test]
async fn ready_is_said_once_after_every_route_is_serving() {
    let rig =
        Rig::new(cast(&format!("{ROUTE}\n[route.c]\nsubject = 'c'\ndelivery = 'core'\nhandler = 'h'"), "h", "")).await;
    let mut host = rig.run().await;
    host.stop().await;
    let log = host.log();
    let [before, _after] = log.split("ready").collect::<Vec<_>>()[..] else { panic!("not one `ready`") };
    assert_eq!(before.matches("route is serving").count(), 2);
}

#[tokio::test]
async fn a_manifest_with_a_bom_and_crlf_works() {
    let rig = Rig::new(cast(ROUTE, "h", "")).await;
    rig.project.set_manifest(&format!("\u{feff}{}", manifest(ROUTE, "h").replace('\n', "\r\n")));
    let _host = rig.run().await;
    rig.bus.publish(event("in")).await;
    assert_eq!(rig.outputs(1).await[0].subject, "out.h");
}

#[tokio::test]
async fn a_typo_stops_the_start_and_shows_its_line_and_the_nearest_key() {
    let text = "\u{feff}name = 'shop'\r\n[route.in]\r\nsubject = 'in'\r\nhandlr = 'h'\r\n";
    let project = Project::new(text);
    let run = project.sandpost(&["run"]).output().await.exits(1);
    assert!(run.stderr.contains("sandpost.toml:4:1") && run.stderr.contains("`handler`"), "{run:?}");
    let check = project.sandpost(&["check"]).output().await.exits(1);
    assert!(check.stdout.contains("sandpost.toml:4:1") && check.stdout.contains("handlr = 'h'"), "{check:?}");
}

#[tokio::test]
async fn paths_are_relative_to_the_manifests_own_folder() {
    let project = Project::new("not the manifest");
    let routes =
        format!("plugins = 'wasm'\n{ROUTE}\n[plugin.h]\nfile = 'other.wasm'\nconfig.name = '${{file:name.txt}}'");
    project.write("deploy/app.toml", manifest(&routes, ""));
    project.write("deploy/wasm/other.wasm", guest("script"));
    project.write("deploy/name.txt", "abc\n");
    let pipe = project.sandpost(&["pipe", "--manifest", "deploy/app.toml"]).stdin(event("in").to_line());
    assert_eq!(pipe.output().await.exits(0).messages()[0].subject, "out.abc");
}

#[tokio::test]
async fn variables_expand_inside_strings() {
    let project = cast(&ROUTE.replace("'in'", "'${REGION}.${SHOP_TIER:-gold}'"), "h", "");
    let pipe = project.sandpost(&["pipe"]).env("REGION", "eu").stdin(event("eu.gold").to_line());
    assert_eq!(pipe.output().await.exits(0).messages().len(), 1);
}

#[tokio::test]
async fn compiled_code_is_cached_in_the_users_cache_folder() {
    let project = cast(ROUTE, "h", "");
    let cache = project.path("cache");
    project.sandpost(&["pipe"]).env("XDG_CACHE_HOME", cache.to_str().unwrap()).output().await.exits(0);
    assert!(cache.join("sandpost").read_dir().unwrap().count() > 0);
    assert_eq!(project.path("plugins").read_dir().unwrap().count(), 1);
}

#[tokio::test]
async fn a_missing_manifest_is_a_failed_job_and_an_unknown_flag_a_wrong_call() {
    let project = Project::new("");
    let missing = project.sandpost(&["run", "--manifest", "absent.toml"]).output().await.exits(1);
    assert!(missing.stderr.contains("absent.toml"), "{missing:?}");
    project.sandpost(&["run", "--no-such-flag"]).output().await.exits(2);
}

#[tokio::test]
async fn the_demo_project_passes_check() {
    let demo = sandpost_tests::repository().join("sandpost.toml");
    let output = Project::new("").sandpost(&["check", "--manifest", demo.to_str().unwrap()]).output().await.exits(0);
    // These two are built for the benchmark. The demo has no route for them, so that it needs only Rust.
    let is_spare = |line: &str| ["price-py.wasm", "price-js.wasm"].iter().any(|file| line.contains(file));
    assert!(output.stdout.lines().filter(|line| line.starts_with("warning")).all(is_spare), "{output:?}");
}
