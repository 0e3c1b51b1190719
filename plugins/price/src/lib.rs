//! The reference job: sums an order's items and posts the total.

use std::borrow::Cow;

use sandpost_sdk::{Message, OrReject, Result, handler};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct Order<'a> {
    /// Borrowed from the payload unless it has escapes, which a `&str` could not hold.
    #[serde(borrow)]
    id: Cow<'a, str>,
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    qty: u64,
    cents: u64,
}

#[derive(Serialize)]
struct Priced<'a> {
    id: &'a str,
    total: u64,
}

#[handler]
fn price(order: Order<'_>) -> Result<Message> {
    let total = order.items.iter().try_fold(0, |sum, item| item.qty.checked_mul(item.cents)?.checked_add(sum));
    Message::json("priced.orders", &Priced { id: &order.id, total: total.or_reject("the total is too large")? })
}

#[cfg(test)]
mod tests {
    use sandpost_sdk::{Event, Failure, Outcome, Retry};

    use super::*;

    fn run(order: &str) -> Outcome {
        run_price(Event::new("orders.created", order))
    }

    #[test]
    fn the_total_is_the_sum_of_quantity_times_cents() {
        let order = r#"{"id":"a\"1","items":[{"sku":"x","qty":2,"cents":1999},{"qty":1,"cents":2}],"note":null}"#;
        assert_eq!(run(order), Ok(vec![Message::new("priced.orders", r#"{"id":"a\"1","total":4000}"#)]));
    }

    #[test]
    fn a_product_or_a_sum_that_overflows_is_rejected() {
        let max = u64::MAX;
        for items in
            [format!(r#"{{"qty":2,"cents":{max}}}"#), format!(r#"{{"qty":1,"cents":{max}}},{{"qty":1,"cents":1}}"#)]
        {
            assert_eq!(
                run(&format!(r#"{{"id":"a","items":[{items}]}}"#)),
                Err(Failure::reject("the total is too large"))
            );
        }
    }

    #[test]
    fn a_negative_quantity_is_rejected_by_name() {
        let failure = run(r#"{"id":"a","items":[{"qty":-1,"cents":5}]}"#).unwrap_err();
        assert_eq!(failure.retry, Retry::Never);
        assert!(failure.reason.contains("items[0].qty"), "{failure}");
    }
}
