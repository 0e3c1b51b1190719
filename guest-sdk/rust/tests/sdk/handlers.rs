//! What a handler can take and return.

use std::time::Duration;

use sandpost_sdk::{Destination, Event, Failure, Message, Result, Retry, handler};
use serde::Deserialize;

#[derive(Deserialize)]
struct Order<'a> {
    id: &'a str,
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    qty: u8,
}

#[handler]
fn each_item<'a>(event: &'a Event, order: Order<'a>) -> Vec<Message> {
    assert!(event.payload.as_ptr_range().contains(&order.id.as_ptr()), "the id was copied");
    order.items.iter().map(|item| Message::new(order.id, [item.qty])).collect()
}

#[handler]
fn bytes(payload: &[u8]) -> Option<Message> {
    (!payload.is_empty()).then(|| Message::reply(payload))
}

#[handler]
fn input(text: &str, event: Event) -> Result<[Message; 2], std::num::ParseIntError> {
    Ok([Message::new(event.subject, [text.parse::<u8>()?]), Message::reply(event.payload)])
}

#[handler]
fn forward(event: Event) -> Message {
    Message::reply(event.payload)
}

#[handler]
fn nothing() {}

fn event(payload: impl Into<Vec<u8>>) -> Event {
    Event::new("in", payload)
}

#[test]
fn json_is_borrowed_from_the_payload_and_many_messages_come_out() {
    let outcome = run_each_item(event(r#"{"id":"a","items":[{"qty":1},{"qty":2}]}"#));
    assert_eq!(outcome, Ok(vec![Message::new("a", [1]), Message::new("a", [2])]));
}

#[test]
fn a_payload_that_does_not_fit_is_rejected_with_the_place() {
    let cases: [(&[u8], &str); 7] = [
        (br#"{"id":"a","items":[{"qty":1},{"qty":"2"}]}"#, "does not fit at `items[1].qty`: invalid type"),
        (br#"{"id":"a","items":[{}]}"#, "does not fit at `items[0]`: missing field `qty`"),
        (br#"{"items":[]}"#, "does not fit: missing field `id`"),
        (br#"{"id":"a","items":[]} x"#, "is not JSON: trailing characters"),
        (br#"{"id":"a""#, "is not JSON"),
        (b"", "is not JSON"),
        (b"\xff", "is not JSON"),
    ];
    for (payload, reason) in cases {
        let failure = run_each_item(event(payload)).unwrap_err();
        assert!(failure.retry == Retry::Never && failure.reason.contains(reason), "{failure:?}");
    }
}

#[test]
fn any_bytes_pass_raw_but_text_must_be_utf8() {
    assert_eq!(run_bytes(event([0xff, 0])), Ok(vec![Message::reply([0xff, 0])]));
    assert_eq!(run_input(event([0xff])).unwrap_err().retry, Retry::Never);
}

#[test]
fn none_and_the_unit_post_nothing() {
    assert_eq!([run_bytes(event("")), run_nothing(event("x"))], [Ok(vec![]), Ok(vec![])]);
}

#[test]
fn a_handler_may_take_several_views_and_return_its_own_error() {
    assert_eq!(run_input(event("7")), Ok(vec![Message::new("in", [7]), Message::reply("7")]));
    assert_eq!(run_input(event("x")), Err(Failure::retry("invalid digit found in string")));
}

#[test]
fn an_event_taken_alone_is_not_copied() {
    let event = event("payload");
    let address = event.payload.as_ptr();
    assert_eq!(run_forward(event).unwrap()[0].payload.as_ptr(), address);
}

#[test]
fn a_delay_is_never_shortened() {
    let millis = |delay| Message::new("a", "").with_delay(delay).delay_ms;
    let delays = [Duration::from_micros(1001), Duration::from_secs(2), Duration::MAX];
    assert_eq!(delays.map(millis), [Some(2), Some(2000), Some(u64::MAX)]);
}

#[test]
fn a_reply_has_no_subject() {
    let reply = Message::reply_json(&[1, 2]).unwrap();
    assert_eq!((&reply.to, reply.subject(), &reply.payload[..]), (&Destination::Reply, None, &b"[1,2]"[..]));
    assert_eq!(Message::new("a", "").subject(), Some("a"));
}

#[test]
fn headers_repeat_and_keep_their_case_until_one_is_set() {
    let mut event = event("").with_header("A", "1").with_header("a", "2").with_header("A", "3");
    assert_eq!([event.header("A"), event.header("a"), event.header("b")], [Some("1"), Some("2"), None]);
    event.set_header("A", "4");
    assert_eq!((event.header("A"), event.headers.len()), (Some("4"), 2));
}
