//! The job of `plugins/price`, with the same structs and parsing, for the Rust baselines and the `workload` guest.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct Order<'a> {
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

/// None if the payload is not an order, or its total overflows.
pub fn price(payload: &[u8]) -> Option<Vec<u8>> {
    let order: Order = serde_json::from_str(str::from_utf8(payload).ok()?).ok()?;
    let total = order.items.iter().try_fold(0, |sum, item| item.qty.checked_mul(item.cents)?.checked_add(sum))?;
    serde_json::to_vec(&Priced { id: &order.id, total }).ok()
}
