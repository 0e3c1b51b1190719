//! Random numbers. Use this, because on `wasm32-unknown-unknown` `std` gives every instance the same ones.

/// 64 random bits, different in every instance. Good for sampling and jitter, but not for keys.
pub fn number() -> u64 {
    source::number()
}

#[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
mod source {
    use std::hash::{BuildHasher, RandomState};

    pub fn number() -> u64 {
        RandomState::new().hash_one(())
    }
}

#[cfg(all(target_family = "wasm", target_os = "unknown"))]
#[allow(unsafe_code, reason = "generated code crosses the component ABI")]
mod source {
    pub use self::wasi::random::random::get_random_u64 as number;

    wit_bindgen::generate!({
        path: [],
        inline: "
            package wasi:random@0.2.0;

            interface random { get-random-u64: func() -> u64; }

            world sandpost-random { import random; }
        ",
    });
}
