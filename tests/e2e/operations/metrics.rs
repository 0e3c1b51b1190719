//! `/metrics`, as a real Prometheus server scrapes it, and as the manual lists it.

use std::collections::BTreeSet;

use sandpost_tests::{Project, Rig, guest, module_hash, repository, until};

use super::admin::Admin;
use super::prometheus::Prometheus;
use super::{CORE, DURABLE, project_with};
use crate::cast::{cast, cued, event, version};

#[tokio::test]
async fn prometheus_reads_figures_that_agree_with_a_counted_run() {
    let slow = "[route.slow]\nsubject = 'slow'\nhandler = 'down'\nretry = { first = '1h', max = '1h' }\n";
    let routes = format!("{DURABLE}retry = {{ first = '10ms' }}\nwhen = \"!('Skip' in headers)\"\n{slow}{CORE}");
    let rig = Rig::new(cast(&routes, "h desk=reply down=fail", "")).await;
    let (host, admin) = Admin::run(rig.sandpost(&["run"])).await;
    let cues = [("", 40), ("fail 2", 3), ("reject", 5), ("delay 3600", 2)];
    rig.bus.publish_all(cues.iter().flat_map(|(cue, times)| vec![cued("in", "h", cue); *times])).await;
    rig.bus.publish_all([vec![event("in").with_header("Skip", "1"); 4], vec![event("slow"); 6]].concat()).await;
    for _ in 0..7 {
        rig.bus.request(event("desk")).await;
    }
    rig.project.install("down", "not a module");
    host.wait_for_log(&["refused plugin"]).await;

    let prometheus = Prometheus::scraping(&[&admin.address], &rig.project).await;
    let hash = module_hash(guest("script"));
    for query in [
        "up == 1",
        "sandpost_ready == 1",
        "sum(sandpost_route_up) == 3",
        "sandpost_host_info{name='shop'} == 1",
        "sandpost_events_received_total{route='in'} == 54",
        "sandpost_events_total{route='in', outcome='succeeded'} == 45",
        "sandpost_events_total{route='in', outcome='retried'} == 6",
        "sandpost_events_total{route='in', outcome='failed'} == 5",
        "sandpost_events_total{route='in', outcome='unmatched'} == 4",
        "sandpost_events_total{route='desk', outcome='succeeded'} == 7",
        "sandpost_events_total{route='desk', outcome='dropped'} == 0",
        "sandpost_failures_total{route='in', kind='failed'} == 5",
        "sandpost_outputs_total{route='in'} == 45",
        "sum(sandpost_backlog) == 0",
        "sandpost_retries_waiting{route='slow'} == 6",
        "sandpost_failed_queue_depth == 5",
        "ALERTS{alertname='SandpostEventsFailed', name='shop'}",
        "sandpost_log_lines_dropped_total == 0",
        "sandpost_delayed_waiting == 2",
        "sandpost_work_records == 8",
        "sandpost_call_duration_seconds_count{route='in'} == 56",
        "sandpost_call_duration_seconds_bucket{route='in', le='+Inf'} == 56",
        "histogram_quantile(0.5, sandpost_call_duration_seconds_bucket{route='in'}) > 0",
        "sandpost_event_age_seconds_count{route='in'} == 54",
        "sandpost_plugin_calls_total{plugin='h'} == 56",
        "sandpost_plugin_fuel_total{plugin='h'} > 56000",
        "sandpost_reloads_total{file='plugin', outcome='refused'} == 1",
        &format!("count(sandpost_plugin_info{{hash=~'{hash}.*'}}) == 3"),
    ] {
        prometheus.value(query).await;
    }
    assert_eq!(prometheus.value("sum(sandpost_events_received_total)").await, 67.0);
}

/// Each sample's name and labels.
async fn series(admin: &Admin) -> BTreeSet<String> {
    let page = admin.get("/metrics").await.body;
    page.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap().0.into()).collect()
}

async fn shows(admin: &Admin, line: &str) {
    until(line, async || admin.get("/metrics").await.body.contains(line)).await;
}

#[tokio::test]
async fn the_backlog_counts_the_events_that_a_route_has_yet_to_finish() {
    let rig = Rig::new(cast(&format!("{DURABLE}[plugin.h]\ntimeout = '5m'\nallow.request = ['gate']"), "h", "")).await;
    let (_host, admin) = Admin::run(rig.sandpost(&["run"])).await;
    let _unanswered = rig.bus.subscribe("gate").await;
    rig.bus.publish_all(vec![cued("in", "h", "ask gate"); 9]).await;
    shows(&admin, "sandpost_backlog{route=\"in\"} 9\n").await;
}

#[tokio::test]
async fn a_plugins_memory_shows_while_it_has_instances() {
    let rig = Rig::new(project_with("")).await;
    let (_host, admin) = Admin::run(rig.sandpost(&["run"])).await;
    until("the plugin to hold a megabyte", async || {
        rig.bus.request(event("desk")).await;
        let page = admin.get("/metrics").await.body;
        let bytes = page.lines().find_map(|line| line.strip_prefix("sandpost_plugin_memory_bytes{plugin=\"desk\"} "));
        bytes.unwrap().parse::<u64>().unwrap() >= 1 << 20
    })
    .await;
}

#[tokio::test]
async fn neither_new_subjects_nor_new_versions_add_series() {
    let manifest = "name = 'shop'\n[route.in]\nsubject = 'in.*'\nhandler = 'h'\nemits = ['out.*']";
    let rig = Rig::new(Project::new(manifest).with("h", version(0))).await;
    let (host, admin) = Admin::run(rig.sandpost(&["run"])).await;
    shows(&admin, "sandpost_backlog{").await;
    let before = series(&admin).await;
    rig.bus.publish_all((0..100).map(|key| event(&format!("in.{key}")))).await;
    rig.outputs(100).await;
    let hash = rig.project.install("h", version(1));
    host.wait_for_log(&["loaded plugin", &hash]).await;
    shows(&admin, "sandpost_events_received_total{route=\"in\"} 100\n").await;
    let after = series(&admin).await;
    let new: Vec<_> = after.difference(&before).collect();
    assert!(after.len() <= before.len() && new.len() == 1 && new[0].contains(&hash), "{new:?}");
}

#[tokio::test]
async fn the_manual_lists_exactly_the_metrics_that_there_are_and_the_alerts_use_no_others() {
    let rig = Rig::new(project_with("")).await;
    let (_host, admin) = Admin::run(rig.sandpost(&["run"])).await;
    let page = admin.get("/metrics").await.body;
    let families = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    let row = |(name, kind)| (format!("{name}{}", if kind == "counter" { "_total" } else { "" }), kind);
    let served: BTreeSet<_> = families.map(row).collect();

    let read = |path| std::fs::read_to_string(repository().join(path)).unwrap();
    let (manual, alerts) = (read("docs/operations.md"), read("deploy/alerts.yaml"));
    let rows =
        manual.lines().filter(|line| line.starts_with("| `sandpost_")).map(|line| line.split('|').collect::<Vec<_>>());
    assert_eq!(served, rows.map(|cells| (cells[1].trim_matches([' ', '`']).to_owned(), cells[2].trim())).collect());
    let words = alerts.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    for used in words.filter(|word| word.starts_with("sandpost_")) {
        assert!(served.iter().any(|(name, _)| name == used.trim_end_matches("_bucket")), "{used}");
    }
}
