//! Sandpost runs WebAssembly event handlers on NATS.

mod adapters;
mod backoff;
mod capabilities;
mod cli;
mod clock;
mod control;
mod engine;
mod observe;
mod reload;
mod sandbox;
mod task;
mod toolchain;
mod trial;
mod web;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // It fails only if one is installed already, and rustls needs exactly one.
    #[allow(deprecated, reason = "it lacks only post-quantum key exchange, and the alternative needs CMake to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    web::raise_file_limit();
    cli::main()
}
