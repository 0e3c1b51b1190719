//! Gives each paid order an invoice number: the same one, however often the event is handled.
//!
//! A write to state is not undone when an event fails, and a handler runs at least once. So the number is filed under
//! the event's id, and a repeat finds it there. Needs `allow.state = { invoices = "write" }`.

use sandpost_sdk::state::{Bucket, escape};
use sandpost_sdk::{Event, Failure, Message, Result, handler, json};
use serde::Deserialize;

const INVOICES: Bucket = Bucket::new("invoices");

#[derive(Deserialize)]
struct Paid {
    id: String,
    total: u64,
}

#[handler]
fn invoice(event: &Event, order: Paid) -> Result<Message> {
    let number = number_for(&event.id)?;
    Message::json("invoices.issued", &json!({ "number": number, "order": order.id, "total": order.total }))
}

/// A failure between the two writes skips a number, but no event ever gets two.
fn number_for(event_id: &str) -> Result<i64> {
    let key = format!("event.{}", escape(event_id));
    if let Some(number) = INVOICES.get_json(&key)? {
        return Ok(number);
    }
    let number = INVOICES.increment("last", 1)?;
    match INVOICES.compare_and_set(&key, number.to_string(), None)? {
        Some(_) => Ok(number),
        None => Err(Failure::retry("another host numbered this event first")),
    }
}

#[cfg(test)]
mod tests {
    use sandpost_sdk::{Outcome, Retry, testing};

    use super::*;

    fn run(event_id: &str) -> Outcome {
        run_invoice(Event { id: event_id.into(), ..Event::new("orders.paid", r#"{"id":"a","total":5}"#) })
    }

    fn issued(number: i64) -> Outcome {
        Ok(vec![Message::json("invoices.issued", &json!({ "number": number, "order": "a", "total": 5 }))?])
    }

    #[test]
    fn a_repeated_event_keeps_its_number_and_a_new_one_gets_the_next() {
        assert_eq!([run("orders:1"), run("orders:2"), run("orders:1")], [issued(1), issued(2), issued(1)]);
    }

    #[test]
    fn an_outage_at_any_call_still_leaves_the_event_with_one_number() {
        for (calls, number) in [(0, 1), (1, 1), (2, 2)] {
            testing::reset();
            testing::fail_state_after(calls);
            assert_eq!(run("orders:1").unwrap_err().retry, Retry::Backoff);
            assert_eq!([run("orders:1"), run("orders:1")], [issued(number), issued(number)]);
        }
    }
}
