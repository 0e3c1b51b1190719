//! What a handler is given, and what becomes of what it returns.

use sandpost_tests::{Message, Project, example};
use serde_json::json;

use crate::brokers::{Broker, on_brokers};
use crate::cast::{cued, event, seen};

on_brokers!(
    any_bytes_pass_through_as_the_payload,
    repeated_empty_and_mixed_case_headers_pass_through,
    a_handler_may_return_nothing_one_or_many,
    outputs_inherit_no_headers_and_count_their_hops,
    nothing_is_posted_unless_every_output_is_allowed,
    a_failed_entry_holds_the_event_and_its_cause,
    a_payload_that_does_not_fit_the_type_fails_and_names_the_field,
);

fn one_handler(broker: Broker) -> Project {
    broker.cast("[route.in]\nsubject = 'in'\nhandler = 'h'", "h", "")
}

async fn any_bytes_pass_through_as_the_payload(broker: Broker) {
    let every_byte: Vec<u8> = (0..=255).collect();
    let payloads = [vec![], b"\r\nPING\r\n".to_vec(), "déjà vu".into(), every_byte.repeat(3_900), every_byte];
    let cases = payloads.map(|payload| (Message::new("in", payload).with_header("Cue-h", "echo"), "echo"));
    let played = broker.play(&one_handler(broker), &cases).await;
    for (number, (sent, _)) in cases.iter().enumerate() {
        assert!(played.only(number).payload == sent.payload, "{sent:?} came back as {:?}", played.only(number));
    }
}

async fn repeated_empty_and_mixed_case_headers_pass_through(broker: Broker) {
    let headers = [("tag", "z"), ("Tag", "2"), ("Tag", "1"), ("Empty", ""), ("X-MiXed", "a: é")];
    let sent = headers.iter().fold(cued("in", "h", "echo"), |sent, (name, value)| sent.with_header(name, value));
    let played = broker.play(&one_handler(broker), &[(sent.clone(), "echo")]).await;
    for (name, _) in headers {
        assert_eq!(played.only(0).header_values(name), sent.header_values(name), "{name}");
    }
}

async fn a_handler_may_return_nothing_one_or_many(broker: Broker) {
    let cases =
        [(cued("in", "h", "nothing"), ""), (event("in"), "h"), (cued("in", "h", "post out.a out.b out.a"), "a a b")];
    broker.play(&one_handler(broker), &cases).await;
}

async fn outputs_inherit_no_headers_and_count_their_hops(broker: Broker) {
    let cases =
        [(event("in").with_header("Tenant", "acme"), "h"), (event("in").with_header("Sandpost-Hops", "4"), "h")];
    let played = broker.play(&one_handler(broker), &cases).await;
    assert_eq!(seen(played.only(0)).header("Tenant"), Some("acme"));
    assert_eq!(played.only(0).header("Tenant"), None);
    assert_eq!([0, 1].map(|case| played.only(case).header("Sandpost-Hops")), [Some("1"), Some("5")]);
}

async fn nothing_is_posted_unless_every_output_is_allowed(broker: Broker) {
    let cues = ["post out.fine elsewhere", "post out.fine out.*", "post out.fine out..a"];
    let played = broker.play(&one_handler(broker), &cues.map(|cue| (cued("in", "h", cue), "failed:in:output"))).await;
    assert!(played.error(0).contains("elsewhere") && played.error(0).contains("emits"), "{}", played.error(0));
}

async fn a_failed_entry_holds_the_event_and_its_cause(broker: Broker) {
    let sent = Message::new("in", *b"\xff body").with_header("Cue-h", "panic").with_header("Tenant", "acme");
    let played = broker.play(&one_handler(broker), &[(sent, "failed:in:trap")]).await;
    let entry = played.only(0);
    assert_eq!(entry.payload, b"\xff body");
    let names = ["Tenant", "Sandpost-Subject", "Sandpost-Plugin", "Sandpost-Attempts"];
    assert_eq!(names.map(|name| entry.header(name)), ["acme", "in", "h", "1"].map(Some));
    assert!(played.error(0).contains("h lost its nerve"), "the panic's message is the error: {entry:?}");
}

async fn a_payload_that_does_not_fit_the_type_fails_and_names_the_field(broker: Broker) {
    let retry = if broker == Broker::Core { "" } else { "retry.attempts = 10" };
    let project = broker.cast(&format!("[route.in]\nsubject = 'in'\nhandler = 'price'\n{retry}"), "", "");
    let order = Message::json("in", json!({ "id": "a", "items": [{ "sku": "x", "qty": "two", "cents": 1 }] }));
    let played = broker.play(&project.with("price", example("price")), &[(order, "failed:in:failed")]).await;
    assert!(played.error(0).contains("items[0].qty"), "{}", played.error(0));
    assert_eq!(played.only(0).header("Sandpost-Attempts"), Some("1"));
}
