//! Sandpost runs WebAssembly event handlers on NATS.

mod broker;
mod cli;
mod clock;
mod observe;
mod outside;
mod pipeline;
mod reload;
mod sandbox;
mod serve;
mod toolchain;
mod trial;
mod web;

use std::process::ExitCode;

use tokio_util::task::AbortOnDropHandle;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // It fails only if one is installed already, and rustls needs exactly one.
    #[allow(deprecated, reason = "it lacks only post-quantum key exchange, and the alternative needs CMake to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    web::raise_file_limit();
    cli::main()
}

/// Starts a task on this thread that ends when its handle is dropped.
fn own_task(task: impl Future<Output = ()> + 'static) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::task::spawn_local(task))
}
