//! The code generated from the WIT.

// Generated code crosses the component ABI, and only what the WIT documents has documentation.
#![allow(unsafe_code, missing_docs)]

pub use imports::sandpost::plugin as api;

// A native build takes the types from here and the functions from the fakes.
#[cfg_attr(not(target_family = "wasm"), allow(dead_code))]
mod imports {
    wit_bindgen::generate!({
        world: "capabilities",
        additional_derives: [PartialEq, Eq],
        generate_unused_types: true,
    });
}

/// Each role has a world of its own, so that a module exports only the roles that it plays.
#[cfg(target_family = "wasm")]
macro_rules! role {
    ($module:ident, $world:tt, $export:tt, $path:tt) => {
        pub mod $module {
            wit_bindgen::generate!({
                world: $world,
                pub_export_macro: true,
                export_macro_name: $export,
                default_bindings_module: $path,
                with: {
                    "sandpost:plugin/types@0.1.0": crate::bindings::api::types,
                    "sandpost:plugin/errors@0.1.0": crate::bindings::api::errors,
                    "sandpost:plugin/log@0.1.0": crate::bindings::api::log,
                    "sandpost:plugin/config@0.1.0": crate::bindings::api::config,
                    "sandpost:plugin/state@0.1.0": crate::bindings::api::state,
                    "sandpost:plugin/request@0.1.0": crate::bindings::api::request,
                    "sandpost:plugin/http@0.1.0": crate::bindings::api::http,
                },
            });
        }
    };
}

#[cfg(target_family = "wasm")]
role!(handler_world, "handler-plugin", "export_handler", "::sandpost_sdk::__private::handler_world");
#[cfg(target_family = "wasm")]
role!(interceptor_world, "interceptor-plugin", "export_interceptor", "::sandpost_sdk::__private::interceptor_world");

/// The host's functions. `testing::host` has the same shape.
#[cfg(target_family = "wasm")]
pub mod host {
    use std::time::SystemTime;

    pub use super::api::{config, http, log, request, state};

    #[cfg(target_os = "wasi")]
    pub fn now() -> SystemTime {
        SystemTime::now()
    }

    /// Here `std` has no clock, but the host links WASI's all the same.
    #[cfg(not(target_os = "wasi"))]
    pub fn now() -> SystemTime {
        let now = wall::wasi::clocks::wall_clock::now();
        SystemTime::UNIX_EPOCH + std::time::Duration::new(now.seconds, now.nanoseconds)
    }

    #[cfg(not(target_os = "wasi"))]
    mod wall {
        wit_bindgen::generate!({
            path: [],
            inline: "
                package wasi:clocks@0.2.0;

                interface wall-clock {
                    record datetime { seconds: u64, nanoseconds: u32 }
                    now: func() -> datetime;
                    resolution: func() -> datetime;
                }

                world sandpost-clock { import wall-clock; }
            ",
        });
    }
}
