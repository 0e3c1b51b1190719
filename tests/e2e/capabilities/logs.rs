//! What a guest logs or prints.

use sandpost_tests::Message;
use serde_json::json;

use crate::stage::Stage;

#[tokio::test]
async fn the_log_and_both_channels_are_labelled_with_plugin_route_and_event() {
    let (stage, host) = Stage::running(&[]).await;
    let acts =
        json!([{"log": "<logged>"}, {"stdout": "<in two"}, {"stdout": " writes>\n"}, {"stderr": "<unfinished>"}]);
    stage.send(acts).await;
    let event = format!("event={}", stage.reports(1).await[0]["id"].as_str().unwrap());
    for text in ["<logged>", "<in two writes>", "<unfinished>"] {
        host.wait_for_log(&[text, "plugin=errand", "route=main", &event]).await;
    }
}

#[tokio::test]
async fn a_guests_line_breaks_and_control_characters_stay_text() {
    let (stage, mut host) = Stage::running(&[]).await;
    let text = "<begin\r\nINFO forged line\u{1b}[2J\u{7}\u{9b}\u{2028}\u{202e}end>";
    stage.send(json!([{"log": text}, {"stdout": text}, {"reject": text}])).await;
    stage.failed(1).await;
    host.stop().await;

    assert_eq!(host.lines(&["<begin", "end>"]).len(), 2, "the message and the failure are one line each");
    assert_eq!(host.lines(&["forged line"]), host.lines(&["forged line", "plugin=errand"]));
    let listed = stage.sandpost(&["failed", "list"]).output().await.exits(0).stdout;
    let shown = stage.sandpost(&["failed", "show", "1"]).output().await.exits(0).stdout;
    for output in [host.log(), listed, shown] {
        assert!(!output.contains(['\r', '\u{1b}', '\u{7}', '\u{9b}', '\u{2028}', '\u{202e}']), "{output:?}");
    }
}

#[tokio::test]
async fn a_long_message_is_cut_and_the_call_goes_on() {
    let (stage, host) = Stage::running(&[]).await;
    let long = "é".repeat(100_000);
    stage.ask(json!([{"log": format!("<logged>{long}")}, {"stdout": format!("<printed>{long}")}])).await;
    for start in ["<logged>", "<printed>"] {
        let length = host.wait_for_log(&[start]).await.len();
        assert!((4_000..4_500).contains(&length), "{length}");
    }
}

#[tokio::test]
async fn a_flood_is_thinned_out_and_counted_and_silences_no_other_plugin() {
    let other = "route.other = { subject = 'other', handler = 'other', emits = ['out.>'] }";
    let (stage, mut host) =
        Stage::running(&[other, "plugin.other = { file = 'script.wasm', config.name = 'other' }"]).await;
    stage.ask(json!([{"repeat": [20_000, {"log": "<flood>"}]}, {"repeat": [20_000, {"stderr": "<flood>\n"}]}])).await;
    stage.bus.publish(Message::new("other", "")).await;
    host.wait_for_log(&["<called other>"]).await;
    host.stop().await;

    let shown = host.lines(&["<flood>"]).len();
    let count = |line: &String| line.split_once("count=").unwrap().1.parse::<usize>().unwrap();
    let left_out: usize = host.lines(&["left out", "errand"]).iter().map(count).sum();
    assert!((200..10_000).contains(&shown), "{shown}");
    assert_eq!(shown + left_out, 40_000);
}
