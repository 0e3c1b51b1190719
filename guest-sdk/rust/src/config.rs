//! The plugin's `config` table in the manifest.

use std::any::Any;
use std::cell::RefCell;

use serde::de::DeserializeOwned;

use crate::{Failure, Result, host, json};

thread_local! {
    static PARSED: RefCell<Vec<&'static dyn Any>> = const { RefCell::new(Vec::new()) };
}

/// The table as a `T`. It is parsed once per instance, so call this wherever it is needed.
///
/// A table that does not fit fails with a retry, so that mending the manifest heals the events that waited.
/// The reason names the key and never its value.
pub fn get<T: DeserializeOwned + 'static>() -> Result<&'static T> {
    if let Some(config) = PARSED.with_borrow(|parsed| parsed.iter().find_map(|&config| config.downcast_ref())) {
        return Ok(config);
    }
    let config = json::parse(host::config::get().as_bytes())
        .map_err(|misfit| Failure::retry(misfit.without_values().describe("the config")))?;
    // A new config gets new instances, so this one lives as long as the module's memory does.
    let config: &'static T = Box::leak(Box::new(config));
    PARSED.with_borrow_mut(|parsed| parsed.push(config));
    Ok(config)
}

#[cfg(not(target_family = "wasm"))]
pub(crate) fn forget() {
    PARSED.take();
}
