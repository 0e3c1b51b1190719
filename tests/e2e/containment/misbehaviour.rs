//! Guests that post what they may not, never finish, or call what they were not granted.

use async_nats::jetstream::stream::Config;
use sandpost_tests::{Message, Mock, Rig};
use serde_json::{Value, json};

use super::{HEALTHY_ROUTE, Offence, assert_contained, assert_healthy};
use crate::handmade;
use crate::stage::{HOUR_MS, Stage};

const EMITS_ANYTHING: &str = r#"route.main.emits = [">"]"#;

fn post_to(subject: &str, word: &'static str) -> Offence {
    (json!({"post": {"subject": subject}}), "output", word)
}

fn forever(act: Value) -> Value {
    json!({"repeat": [u64::MAX, act]})
}

#[tokio::test]
async fn a_malformed_subject_fails_the_whole_set() {
    let (stage, _host) = Stage::running(&[HEALTHY_ROUTE, EMITS_ANYTHING]).await;
    let spaced =
        ["\r\nPUB out.forged 0\r\n", "\n", " ", "\t", "\0", "\u{85}", "\u{a0}", "\u{2003}", "\u{2028}", "\u{3000}"];
    let subjects = spaced.map(|space| format!("out.a{space}b")).into_iter();
    let subjects = subjects.chain(["", "out.", "out..a", "out.*", "out.>"].map(String::from));
    assert_contained(&stage, subjects.map(|subject| post_to(&subject, "subject"))).await;
}

#[tokio::test]
async fn a_malformed_header_fails_the_whole_set() {
    let (stage, _host) = Stage::running(&[HEALTHY_ROUTE]).await;
    let names =
        ["", "A B", "A:B", "A\r\nB", "A\u{a0}B", "A\u{2003}B", "É", "X-Nats-Msg-Id"].map(|name| [name, "value"]);
    let values = ["a\r\nNats-Rollup: all", "a\nb", "a\rb", "Nats-Expected-Stream: other"].map(|value| ["Tag", value]);
    let offence = |header| (json!({"post": {"subject": "out.a", "headers": [header]}}), "output", "header");
    assert_contained(&stage, names.into_iter().chain(values).map(offence)).await;
}

#[tokio::test]
async fn a_wildcard_in_emits_reaches_neither_the_servers_api_nor_buckets_nor_inboxes_nor_the_hosts_own_subjects() {
    let (stage, _host) =
        Stage::running(&[HEALTHY_ROUTE, EMITS_ANYTHING, "plugin.errand.allow.state.seen = 'write'"]).await;
    let inbox = stage.bus.subscribe("_INBOX.someone").await;
    let offences = [
        post_to("$JS.API.STREAM.PURGE.OUT", "emits"),
        post_to("$JS.API.STREAM.DELETE.shop-events", "emits"),
        post_to("$KV.seen.key", "emits"),
        post_to("_INBOX.someone", "emits"),
        post_to("sandpost.shop.work.retry.shop-main", "sandpost."),
        post_to("sandpost.shop.failed.main", "sandpost."),
        (json!({"post": {"subject": "$JS.API.STREAM.PURGE.OUT", "delay_ms": 1}}), "output", "emits"),
    ];
    assert_contained(&stage, offences).await;
    assert_eq!((stage.bus.count("KV_seen").await, inbox.rest(&stage.bus).await), (0, vec![]));
}

#[tokio::test]
async fn a_set_with_a_message_too_large_for_its_stream_is_not_posted_in_part() {
    let stage = Stage::new(&[HEALTHY_ROUTE, EMITS_ANYTHING]).await;
    stage.bus.create_stream_with("SMALL", &["small"], Config { max_message_size: 1_000, ..Config::default() }).await;
    let _host = stage.run().await;
    assert_contained(&stage, [(json!({"post": {"subject": "small", "size": 1_000}}), "output", "SMALL")]).await;
}

#[tokio::test]
async fn a_refused_output_is_retried_so_that_a_wider_emits_heals_it() {
    let retry = "route.main.retry = { attempts = 10000, first = '10ms', max = '50ms' }";
    let (stage, host) = Stage::running(&[retry, r#"route.main.emits = ["out.report"]"#]).await;
    stage.send(json!([{"post": {"subject": "out.other"}}])).await;
    host.wait_for_log(&["out.other", "emits"]).await;
    stage.reload(&host, &[retry]).await;
    stage.settled(Rig::EVENTS).await;
    assert_eq!([stage.bus.count(Rig::OUTPUTS).await, stage.bus.count(Rig::FAILED).await], [2, 0]);
}

#[tokio::test]
async fn a_guest_that_waits_or_loops_on_host_calls_runs_out_of_time() {
    let settings = ["plugin.errand.timeout = '200ms'", "plugin.errand.fuel = 1_000_000_000_000", HEALTHY_ROUTE];
    let (stage, _host) = Stage::running(&settings).await;
    let acts = [
        json!({"sleep_ms": HOUR_MS}),
        stage.visit("/hold"),
        stage.visit("/stall"),
        json!({"repeat": [2, {"fetch": {"to": stage.mock.url("/hold")}}]}),
        json!({"repeat": [2, {"fetch": {"to": stage.mock.url("/stall")}}]}),
        forever(json!({"random": 65_536})),
        forever(json!({"log": "flood"})),
        forever(json!({"stdout": "flood"})),
        forever(json!({"get": ["ungranted", "key"]})),
        forever(json!({"sleep_ms": 0})),
    ];
    assert_contained(&stage, acts.map(|act| (act, "timeout", "timeout"))).await;
}

#[tokio::test]
async fn a_guest_that_only_logs_or_reads_its_config_in_a_loop_runs_out_of_time() {
    // With less fuel than a slice, only the host's functions can make it yield, and so notice the time.
    let limits = "timeout = '5ms', fuel = 900_000, memory = '512MiB'";
    let plugin = format!("plugin.looper = {{ {limits}, config.text = '{}' }}", "x".repeat(500_000));
    let text = "(i32.const 0x10000) (i32.const 0x100000)";
    for (interface, function, parameters, arguments) in [
        ("log", "log", "i32 i32 i32", &*format!("(i32.const 0) {text}")),
        ("log", "explain-trap", "i32 i32", text),
        ("config", "get", "i32", "(i32.const 512)"),
    ] {
        let import =
            format!(r#"(import "sandpost:plugin/{interface}@0.1.0" "{function}" (func $f (param {parameters})))"#);
        let body = format!("(drop (memory.grow (i32.const 16))) (loop (call $f {arguments}) (br 0))");
        let stage = Stage::new(&[HEALTHY_ROUTE, "route.main.handler = 'looper'", &plugin]).await;
        stage.project.install("looper", handmade::handler(&import, &body, ""));
        let _host = stage.run().await;
        stage.bus.publish(Message::new("in.a", "")).await;
        stage.expect_failure(1, "timeout", "timeout").await;
        assert_healthy(&stage).await;
    }
}

#[tokio::test]
async fn endless_outputs_end_at_the_guests_memory() {
    let (stage, _host) = Stage::running(&[HEALTHY_ROUTE, "plugin.errand.memory = '16MiB'"]).await;
    assert_contained(&stage, [(forever(json!({"post": {"subject": "out.a", "size": 100}})), "memory", "memory")]).await;
}

#[tokio::test]
async fn a_call_without_its_grant_fails_the_event_with_the_line_to_add() {
    let (stage, _host) = Stage::running(&[HEALTHY_ROUTE]).await;
    let other = Mock::start().await;
    let calls = [
        (json!({"set": ["seen", "key", ""]}), "allow.state"),
        (json!({"request": {"to": "out.asked"}}), "allow.request"),
        (json!({"http": {"to": other.url("/")}}), "allow.http"),
        (json!({"fetch": {"to": other.url("/")}}), "allow.http"),
    ];
    assert_contained(&stage, calls.map(|(call, key)| (json!({"must": call}), "failed", key))).await;
    assert_eq!(other.calls().len(), 0);
}

#[tokio::test]
async fn a_loop_in_start_up_fails_its_events_and_stalls_neither_loading_nor_other_routes() {
    for (limit, kind) in [("fuel = 1_000_000", "fuel"), ("timeout = '100ms'", "timeout")] {
        let plugin = format!("plugin.looper = {{ {limit} }}");
        let stage = Stage::new(&[HEALTHY_ROUTE, "route.main.handler = 'looper'", &plugin]).await;
        stage.project.install("looper", handmade::handler("", "", "(func $start (loop (br 0))) (start $start)"));
        let _host = stage.run().await;
        stage.bus.publish(Message::new("in.a", "")).await;
        stage.expect_failure(1, kind, kind).await;
        assert_healthy(&stage).await;
    }
}
