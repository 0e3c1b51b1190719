//! Whoever reads a host's standard error may stall or leave, and the host serves on.

use sandpost_tests::{Message, Port, Signal, eventually, in_time, until};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{TcpStream, unix::pipe};

use super::admin::Admin;
use crate::stage::Stage;

/// As many as a plugin may log at once.
const LINES: usize = 200;

/// A stage with this many plugins, which all take the events on `loud`.
async fn stage_with_loud_plugins(count: usize) -> Stage {
    let plugin = |n| {
        format!(
            "route.loud{n} = {{ subject = 'loud', handler = 'loud{n}', emits = ['out.*'] }}\n\
             plugin.loud{n} = {{ file = 'errand.wasm', timeout = '10m' }}\n"
        )
    };
    Stage::new(&[&(0..count).map(plugin).collect::<String>()]).await
}

/// Has each loud plugin log 800 KB, in lines that are numbered.
async fn shout(stage: &Stage, plugins: usize) {
    let lines: Vec<_> = (0..LINES).map(|n| json!({"log": format!("<line {n}> {}", "x".repeat(4_000))})).collect();
    stage.bus.publish(Message::json("loud", lines.into())).await;
    stage.outputs(plugins).await;
}

async fn dropped_lines(admin: &Admin) -> usize {
    let page = admin.get("/metrics").await.body;
    let count = page.lines().find_map(|line| line.strip_prefix("sandpost_log_lines_dropped_total "));
    count.expect("no count of dropped lines").parse().unwrap()
}

#[tokio::test]
async fn while_the_reader_is_stuck_plugins_lines_are_dropped_and_counted_and_the_hosts_own_are_kept() {
    let stage = stage_with_loud_plugins(12).await;
    let (mut host, admin) = Admin::run(stage.sandpost(&["run"])).await;
    let stall = host.stall_log().await;
    shout(&stage, 12).await;
    stage.send(json!([{"reject": "y".repeat(4_090)}])).await;
    stage.failed(1).await;
    let dropped = dropped_lines(&admin).await;
    assert!(dropped > 0);

    drop(stall);
    host.wait_for_log(&[&format!("dropped {dropped} log lines")]).await;
    host.stop().await;
    assert_eq!(host.lines(&["<line "]).len() + dropped, 12 * LINES);
    assert_eq!(host.lines(&["event failed"]).len(), 1);
}

#[tokio::test]
async fn a_host_whose_reader_is_stuck_answers_and_stops() {
    let stage = stage_with_loud_plugins(1).await;
    let mut host = stage.run().await;
    let _stall = host.stall_log().await;
    shout(&stage, 1).await;
    stage.ask(json!([])).await;
    host.signal(Signal::TERM);
    assert_eq!(host.process_exit_code().await, Some(0));
}

#[tokio::test]
async fn a_reader_that_falls_behind_gets_every_line_in_order_before_the_host_exits() {
    let stage = stage_with_loud_plugins(1).await;
    let mut host = stage.run().await;
    let stall = host.stall_log().await;
    shout(&stage, 1).await;
    host.signal(Signal::TERM);
    drop(stall);
    assert_eq!(host.exit_code().await, Some(0));

    let number = |line: &String| line.split(['<', '>']).nth(1).unwrap().to_owned();
    let numbers: Vec<_> = host.lines(&["<line "]).iter().map(number).collect();
    assert_eq!(numbers, (0..LINES).map(|n| format!("line {n}")).collect::<Vec<_>>());
    assert!(host.log().ends_with("stopped"));
}

/// Makes standard error a named pipe, whose reader leaves at once.
const CLOSE_STDERR: &str = "mkfifo log; true < log & exec 2> log; wait";

#[tokio::test]
async fn lines_for_a_reader_that_has_left_are_counted_and_the_next_reader_is_told() {
    let stage = Stage::new(&[]).await;
    let port = Port::reserve();
    let admin = Admin { address: port.address().to_string() };
    let mut host = stage.sandpost(&["run", "--admin", &admin.address]).after_shell(CLOSE_STDERR).spawn();
    until("the admin address", async || TcpStream::connect(&admin.address).await.is_ok()).await;
    admin.readiness_becomes(200, "ready").await;
    stage.perform(json!({"repeat": [50, {"log": "unheard"}]})).await;
    let dropped =
        eventually("50 dropped lines", async || Some(dropped_lines(&admin).await).filter(|it| *it >= 50)).await;

    let mut log = BufReader::new(pipe::OpenOptions::new().open_receiver(stage.project.path("log")).unwrap()).lines();
    host.signal(Signal::TERM);
    let told = loop {
        let line = in_time("a line", log.next_line()).await.unwrap().expect("the log ended without a count");
        if line.contains("log lines") {
            break line.rsplit_once("count=").unwrap().1.parse::<usize>().unwrap();
        }
    };
    assert!(told >= dropped, "{told} of {dropped}");
    assert_eq!(host.exit_code().await, Some(0));
}

#[tokio::test]
async fn a_start_that_fails_with_no_reader_exits_as_usual() {
    let project = super::project_with("no_such_key = 1");
    project.sandpost(&["run"]).after_shell(CLOSE_STDERR).output().await.exits(1);
}
