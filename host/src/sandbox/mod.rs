//! Runs plugins under their limits. The only code that names wasmtime.

mod bindings;
mod budget;
mod call;
mod context;
mod file;
mod guest;
mod guest_log;
mod http;
mod http_handles;
mod imports;
mod inline;
mod instance;
mod module;
mod plugin;
mod pool;
mod proposals;
mod quota;
mod scheduler;
mod slice;
mod state;
mod unpublished;
mod yielding;

use std::{
    num::NonZeroUsize,
    sync::{Arc, LazyLock, OnceLock},
};

use etcetera::BaseStrategy;
use tokio::runtime::Runtime;
use wasmtime::{Cache, CacheConfig, Config, Engine, component::Linker};

use self::{budget::Budget, guest::Guest, quota::Stock};
pub use self::{
    call::{Call, Entry, Verdict},
    context::RouteContext,
    file::{LoadError, MAX_MODULE_BYTES},
    inline::Pressure,
    module::Module,
    plugin::{Answer, Plugin},
    scheduler::Scheduler,
    unpublished::{Counted, Unpublished},
};
use crate::{clock::Clock, web};

/// 1 GiB, or half of a container's limit if that is less.
pub fn default_guest_memory() -> usize {
    let files = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limits = files.into_iter().filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse::<usize>().ok());
    limits.map(|limit| limit / 2).fold(1 << 30, usize::min)
}

fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZeroUsize::get));
    *CORES
}

const MAX_WASM_STACK: usize = 1 << 20;

/// Guests give way to the thread that serves connections, and compiling gives way to both.
const GUEST_NICENESS: i32 = 5;
const COMPILER_NICENESS: i32 = 10;

pub struct Sandbox {
    engine: Engine,
    linker: Linker<Guest>,
    /// Set once events are flowing. Until then compiling is all there is to do, and has full priority.
    background_compilers: OnceLock<rayon::ThreadPool>,
    workers: Workers,
    budget: Arc<Budget>,
    /// Of the HTTP connections that are in use.
    connections: Stock,
    clock: Clock,
}

impl Sandbox {
    /// `guest_memory` bounds all instances together.
    pub fn new(guest_memory: usize, clock: Clock) -> Result<Arc<Self>, LoadError> {
        let engine = engine()?;
        let workers = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(cores())
            .thread_name("guest")
            .on_thread_start(|| lower_priority(GUEST_NICENESS))
            // A slice is long, so look for other work after each.
            .global_queue_interval(2)
            .event_interval(4)
            .enable_all()
            .build()
            .map_err(wasmtime::Error::new)?;
        let linker = bindings::linker(&engine)?;
        let budget = Budget::new(guest_memory);
        Ok(Arc::new(Self {
            engine,
            linker,
            background_compilers: OnceLock::new(),
            workers: Workers(Some(workers)),
            budget,
            connections: Stock::new(web::max_busy_connections()),
            clock,
        }))
    }

    /// Makes all later compiling give way to events.
    pub fn compile_in_background(&self) {
        let pool = rayon::ThreadPoolBuilder::new()
            .thread_name(|_| "compiler".into())
            .start_handler(|_| lower_priority(COMPILER_NICENESS));
        match pool.build() {
            Ok(pool) => _ = self.background_compilers.set(pool),
            Err(error) => tracing::warn!("compiling will compete with events: {error}"),
        }
    }

    fn compiling<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match self.background_compilers.get() {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }

    /// Gives back the instances that no call has needed since the last time.
    pub fn release_idle(&self) {
        let budget = self.budget.clone();
        self.workers.spawn(async move { budget.release_unneeded() });
    }
}

/// The threads that run long calls, one for each core.
struct Workers(Option<Runtime>);

impl std::ops::Deref for Workers {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        self.0.as_ref().expect("the runtime is only taken on drop")
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        // A plain drop blocks, which async code may not.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

fn engine() -> wasmtime::Result<Engine> {
    let mut config = Config::new();
    config.consume_fuel(true).max_wasm_stack(MAX_WASM_STACK).cache(cache());
    config.wasm_features(!proposals::SUPPORTED, false).wasm_features(proposals::SUPPORTED, true);
    Engine::new(config.clone().allocation_strategy(pool::config())).or_else(|error| {
        tracing::info!("address space is limited, so guests run somewhat slower ({error})");
        Engine::new(config.memory_reservation(0).memory_guard_size(64 << 10).memory_reservation_for_growth(4 << 20))
    })
}

/// Compiled code is trusted as native code, so it is kept in the user's own cache folder and nowhere else.
fn cache() -> Option<Cache> {
    let open = || -> wasmtime::Result<Cache> {
        let mut config = CacheConfig::new();
        config.with_directory(etcetera::choose_base_strategy()?.cache_dir().join("sandpost"));
        // Recompressing a file that is often used costs seconds of CPU for little gain.
        config.with_optimized_compression_level(config.baseline_compression_level());
        Cache::new(config)
    };
    open().inspect_err(|error| tracing::warn!("no compile cache, so each start compiles anew: {error:#}")).ok()
}

/// On Linux niceness belongs to the thread. Elsewhere it would slow the whole process.
fn lower_priority(by: i32) {
    if cfg!(target_os = "linux") {
        // Failing leaves the thread at its usual priority, which is slower for others but not wrong.
        let _ = rustix::process::nice(by);
    }
}
