//! Extism behind the native baseline's loop: one warm plugin, with Extism's defaults (so, no fuel).

#[path = "../../src/native/core_loop.rs"]
mod core_loop;

use anyhow::{Context, Result};
use extism::Plugin;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [module, url] = [1, 2].map(|place| std::env::args().nth(place).context("usage: extism-baseline MODULE URL"));
    let mut plugin = Plugin::new(std::fs::read(module?)?, [], false)?;
    let client = async_nats::connect(url?).await?;
    core_loop::serve(client, true, |order| Ok(plugin.call::<&[u8], Vec<u8>>("price", &order)?.into())).await
}
