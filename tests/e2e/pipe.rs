//! `sandpost pipe`: its lines, its cascades and its simulated time.

use sandpost_tests::{Message, Output, Project};
use serde_json::json;

use crate::cast::{calls, cast, cued, event, seen, sorted};

const ROUTE: &str = "[route.in]\nsubject = 'in'\nhandler = 'h'\nemits = ['out.*']";

async fn pipe(project: &Project, input: impl Into<Vec<u8>>) -> Output {
    project.sandpost(&["pipe"]).stdin(input).output().await
}

fn subjects(output: &Output) -> Vec<String> {
    output.messages().into_iter().map(|message| message.subject).collect()
}

#[tokio::test]
async fn a_run_in_which_all_goes_well_logs_only_what_its_plugins_do() {
    let output = cast(ROUTE, "h=echo", "").pipe(&[event("in")]).await.exits(0);
    assert_eq!(output.messages().len(), 1);
    assert!(output.stderr.lines().all(|line| line.contains("plugin=h")), "{}", output.stderr);
}

#[tokio::test]
async fn a_payload_is_read_and_printed_as_data_text_or_base64() {
    let project = cast(ROUTE, "h=echo", "");
    for (key, value) in
        [("data", json!({"a": [1]})), ("data", json!(null)), ("text", json!("a\nb")), ("base64", json!("/wA="))]
    {
        let line = json!({ "subject": "in", "headers": { "One": "1", "Two": ["b", "a"] }, key: value });
        let printed = pipe(&project, line.to_string()).await.exits(0).json_lines().remove(0);
        assert_eq!(printed.get(key), Some(&value), "{printed}");
        assert_eq!([&printed["headers"]["One"], &printed["headers"]["Two"]], [&json!("1"), &json!(["b", "a"])]);
    }
}

#[tokio::test]
async fn blank_lines_crlf_a_bom_and_a_last_line_without_an_end_are_fine() {
    let input = "\u{feff}{\"subject\":\"in\"}\r\n\r\n  \n{\"subject\":\"in\"}";
    assert_eq!(subjects(&pipe(&cast(ROUTE, "h", ""), input).await.exits(0)), ["out.h", "out.h"]);
}

#[tokio::test]
async fn no_input_gives_no_output() {
    assert_eq!(pipe(&cast(ROUTE, "h", ""), "").await.exits(0).stdout, "");
}

#[tokio::test]
async fn bad_lines_are_reported_by_number_and_the_rest_go_on() {
    let lines: [&[u8]; 9] = [
        br#"{"subject":"in"}"#,
        b"not json",
        b"",
        br#"{"text":"no subject"}"#,
        br#"{"subject":"in.*"}"#,
        br#"{"subject":"in","text":"a","data":1}"#,
        br#"{"subject":"in","base64":"?"}"#,
        b"\xff\xfe",
        br#"{"subject":"in"}"#,
    ];
    let output = pipe(&cast(ROUTE, "h", ""), lines.join(&b'\n')).await.exits(1);
    assert_eq!(subjects(&output), ["out.h", "out.h"]);
    let reported = |number: &usize| output.stderr.contains(&format!("line {number}"));
    assert_eq!((1..=9).filter(reported).collect::<Vec<_>>(), [2, 4, 5, 6, 7, 8], "{output:?}");
}

#[tokio::test]
async fn a_failed_event_is_printed_under_its_failed_subject_and_makes_the_status_1() {
    let output = cast(ROUTE, "h", "").pipe(&[cued("in", "h", "reject"), event("in")]).await.exits(1);
    assert_eq!(sorted(subjects(&output)), ["out.h", "sandpost.shop.failed.in"]);
}

#[tokio::test]
async fn cascades_are_followed_and_every_post_is_printed() {
    let routes = format!("{ROUTE}\n[route.next]\nsubject = 'out.h'\nhandler = 'next'\nemits = ['out.next']");
    let output = cast(&routes, "h next", "").pipe(&[event("in")]).await.exits(0);
    assert_eq!(subjects(&output), ["out.h", "out.next"]);
    assert_eq!(seen(&output.messages()[1]).data(), output.messages()[0].data());
}

#[tokio::test]
async fn a_loop_ends_at_the_hop_limit() {
    let routes = "max_hops = 3\nroute.in = { subject = 'out.echo', handler = 'h', emits = ['out.echo'] }";
    let output = cast(routes, "h=echo", "").pipe(&[event("out.echo")]).await.exits(1);
    assert_eq!(subjects(&output), ["out.echo", "out.echo", "out.echo", "sandpost.shop.failed.in"]);
    assert_eq!(output.messages()[3].header("Sandpost-Error-Kind"), Some("hops"));
}

#[tokio::test]
async fn days_of_retries_pass_in_no_time() {
    let project = cast(&format!("{ROUTE}\nretry = {{ first = '1h', max = '12h' }}"), "h=fail", "");
    let output = project.pipe(&[event("in")]).await.exits(1);
    assert_eq!(output.messages()[0].header("Sandpost-Attempts"), Some("10"));
    assert_eq!(calls(&output.stderr).len(), 10);
}

#[tokio::test]
async fn delayed_messages_come_in_the_order_of_their_times() {
    let delayed = |seconds: &str| Message::new("in", seconds).with_header("Cue-h", &format!("delay {seconds}"));
    let output = cast(ROUTE, "h", "").pipe(&["86400", "60", "3600"].map(delayed)).await.exits(0);
    assert_eq!(
        output.messages().iter().map(|report| report.data()["text"].clone()).collect::<Vec<_>>(),
        ["60", "3600", "86400"]
    );
}

#[tokio::test]
async fn a_core_routes_reply_is_printed_under_an_inbox() {
    let output = cast(&format!("{ROUTE}\ndelivery = 'core'"), "h=reply", "").pipe(&[event("in")]).await.exits(0);
    assert_eq!(subjects(&output), ["_INBOX.pipe"]);
}

#[tokio::test]
async fn a_guests_request_reaches_the_manifests_core_routes() {
    let service = "[route.service]\nsubject = 'service'\ndelivery = 'core'\nhandler = 'service'";
    let project = cast(&format!("{ROUTE}\n{service}\n[plugin.h]\nallow.request = ['service']"), "h service=reply", "");
    let messages = project.pipe(&[cued("in", "h", "ask service")]).await.exits(0).messages();
    assert_eq!(seen(messages.last().unwrap()).data()["by"], "service");
}

#[tokio::test]
async fn a_missing_plugin_is_an_error_rather_than_a_wait() {
    let output = cast(ROUTE, "", "").pipe(&[event("in")]).await.exits(1);
    assert!(output.stdout.is_empty() && output.stderr.contains("h.wasm"), "{output:?}");
}
