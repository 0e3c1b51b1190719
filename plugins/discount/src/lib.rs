//! Prices an order with a tenth off. The demo swaps this in for `price` while the host runs.

use sandpost_sdk::{Message, OrReject, Result, handler, json};
use serde::Deserialize;

#[derive(Deserialize)]
struct Order {
    id: String,
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    qty: u32,
    cents: u32,
}

#[handler]
fn discount(order: Order) -> Result<Message> {
    let full: u128 = order.items.iter().map(|item| u128::from(item.qty) * u128::from(item.cents)).sum();
    let full = u64::try_from(full).or_reject("the total is too large")?;
    let discount = full / 10;
    Message::json("priced.orders", &json!({ "id": order.id, "total": full - discount, "discount": discount }))
}

#[test]
fn a_tenth_comes_off_rounded_down() {
    let priced = discount(Order { id: "a".into(), items: vec![Item { qty: 2, cents: 1999 }] });
    assert_eq!(priced, Message::json("priced.orders", &json!({ "id": "a", "total": 3599, "discount": 399 })));
}
