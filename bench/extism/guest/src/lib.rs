//! The reference job as an Extism plugin.

#[path = "../../../src/native/price.rs"]
mod job;

use extism_pdk::{Error, FnResult, plugin_fn};

#[plugin_fn]
pub fn price(order: Vec<u8>) -> FnResult<Vec<u8>> {
    Ok(job::price(&order).ok_or_else(|| Error::msg("not an order"))?)
}
