//! An instance's store: every limit is set here, and WASI is given nothing.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use wasmtime::{ResourceLimiterAsync, Store, component::ResourceTable};
use wasmtime_wasi::{HostWallClock, WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use super::{
    Call, Module,
    budget::Share,
    guest_log::{Channel, Stdio, Stream},
    http::Outgoing,
    http_handles::{HttpHandles, TooMuchHeld},
    plugin::Profile,
    pool::{MAX_MEMORIES, MAX_TABLE_ELEMENTS, MAX_TABLES},
    yielding::{self, Hook},
};
use crate::clock::Clock;

pub const MAX_LIFTED_BYTES: usize = 16 << 20;
pub const MAX_HANDLES: usize = 1_000;
const MAX_RANDOM_BYTES: u64 = 64 << 10;

/// A guest asked for more memory or table space than it may have.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OutOfMemory(String);

impl OutOfMemory {
    pub fn past(limit: usize) -> Self {
        Self(format!("needs more than its {} of memory; raise `memory`", bytesize::ByteSize(limit as u64)))
    }
}

pub struct Guest {
    pub profile: Arc<Profile>,
    /// The call that is running.
    call: Option<Arc<Call>>,
    /// What the guest said through `explain-trap` during this call.
    pub trap_reason: Option<String>,
    /// The bytes of the instance's memories, tables and GC heap together.
    pub memory: usize,
    pub share: Share,
    table: ResourceTable,
    /// Made on first use: seeding its generators would be most of the cost of a fresh instance.
    wasi: Option<Box<Wasi>>,
    http: WasiHttpCtx,
    outgoing: Outgoing,
    http_handles: HttpHandles,
    pub hook: Hook,
}

struct Wasi {
    context: WasiCtx,
    stdio: Arc<Stdio>,
}

impl Guest {
    pub fn new_store(module: &Module, profile: Arc<Profile>, share: Share) -> wasmtime::Result<Store<Self>> {
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HANDLES);
        let http = WasiHttpCtx::new();
        let outgoing = Outgoing::new(profile.clone());
        let guest = Self {
            profile,
            call: None,
            trap_reason: None,
            memory: 0,
            share,
            table,
            wasi: None,
            http,
            outgoing,
            http_handles: HttpHandles::default(),
            hook: Hook::default(),
        };
        let mut store = Store::new(module.pre.engine(), guest);
        store.limiter_async(|guest| guest);
        store.set_hostcall_fuel(MAX_LIFTED_BYTES);
        yielding::set_up(&mut store, module.needs_hook)?;
        Ok(store)
    }

    /// Tells the call hook that the host call under way is an import. The linker gets at the guest only through this.
    pub fn importing(&mut self) -> &mut Self {
        self.hook.note_import();
        self
    }

    pub fn check_http_handles(&mut self) -> Result<(), TooMuchHeld> {
        self.http_handles.check(&mut self.table)
    }

    pub fn call(&self) -> &Arc<Call> {
        self.call.as_ref().expect("a guest only runs during a call")
    }

    pub fn begin_call(&mut self, call: &Arc<Call>) {
        self.call = Some(call.clone());
        if let Some(wasi) = &self.wasi {
            wasi.stdio.begin_call(call);
        }
    }

    /// Returns the end of what the call wrote to standard error.
    pub fn end_call(&mut self) -> String {
        self.call = None;
        self.trap_reason = None;
        self.outgoing.call = None;

        self.wasi.as_ref().map(|wasi| wasi.stdio.end_call()).unwrap_or_default()
    }

    async fn grow(&mut self, by: usize) -> wasmtime::Result<bool> {
        let wanted = self.memory.saturating_add(by);
        let limit = self.profile.spec.memory;
        if wanted > limit {
            // A trap, not a refusal: some runtimes turn a refusal into an exception that looks like the handler's own.
            return Err(OutOfMemory::past(limit).into());
        }
        let call = self.call().clone();
        self.share.grow_to(wanted, &call).await;
        self.memory = wanted;
        self.profile.memory.fetch_add(by as u64, Relaxed);
        Ok(true)
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.profile.memory.fetch_sub(self.memory as u64, Relaxed);
    }
}

#[async_trait::async_trait]
impl ResourceLimiterAsync for Guest {
    async fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        match maximum {
            Some(maximum) if desired > maximum && desired <= self.profile.spec.memory => Ok(false),
            _ => self.grow(desired - current).await,
        }
    }

    async fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if desired > MAX_TABLE_ELEMENTS {
            return Err(OutOfMemory(format!("needs a table of more than {MAX_TABLE_ELEMENTS} elements")).into());
        }
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.grow((desired - current) * size_of::<usize>()).await
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES as usize
    }

    fn tables(&self) -> usize {
        MAX_TABLES as usize
    }

    fn instances(&self) -> usize {
        256
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.importing();
        let wasi = self.wasi.get_or_insert_with(|| {
            let stdio = Stdio::new(self.profile.clone(), self.call.clone());
            let context = WasiCtx::builder()
                .stdout(Stream(stdio.clone(), Channel::Stdout))
                .stderr(Stream(stdio.clone(), Channel::Stderr))
                .wall_clock(self.profile.clock.clone())
                .max_random_size(MAX_RANDOM_BYTES)
                .allow_tcp(false)
                .allow_udp(false)
                .allow_ip_name_lookup(false)
                .build();
            Box::new(Wasi { context, stdio })
        });
        WasiCtxView { ctx: &mut wasi.context, table: &mut self.table }
    }
}

impl WasiHttpView for Guest {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        self.importing();
        self.http_handles.have_changed = true;
        self.outgoing.call.clone_from(&self.call);
        WasiHttpCtxView { hooks: &mut self.outgoing, table: &mut self.table, ctx: &mut self.http }
    }
}

impl HostWallClock for Clock {
    fn resolution(&self) -> Duration {
        Duration::from_micros(1)
    }

    fn now(&self) -> Duration {
        self.since_epoch()
    }
}
