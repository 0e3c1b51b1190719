//! Makes a guest yield when its slice is over, whether it spends the slice computing or in the host's functions.
//!
//! Fuel ends a slice of computing. Host functions burn no fuel, so after each one the clock is checked. Wasmtime's call
//! hook can do that for any function, WASI's included, but it runs on every way in and out of a guest, which adds a
//! twentieth to a small event. It cannot wait until it is needed: a store takes a hook only between calls, and never
//! gives one up. So the imports of the smallest guests are defined through a [`YieldingLinker`], which wraps each in
//! the check, and a guest that imports any other function gets the hook.

use std::time::Duration;

use wasmtime::{
    CallHook, Engine, Store, StoreContextMut,
    component::{Component, ComponentNamedList, Lift, Linker, Lower},
};

use super::{guest::Guest, slice};

/// About 100 µs of computing, after which a guest lets others run.
const SLICE_FUEL: u64 = 1_000_000;
/// How long a slice may last that is spent in host functions.
const SLICE_TIME: Duration = Duration::from_micros(500);

/// A linker that holds only functions which yield without the hook.
pub struct YieldingLinker(Linker<Guest>);

impl YieldingLinker {
    pub fn new(engine: &Engine) -> Self {
        Self(Linker::new(engine))
    }

    /// Defines an import that runs `body`, and then yields if the slice is over.
    pub fn define<Params, Results>(
        &mut self,
        interface: &str,
        name: &str,
        body: impl Fn(&mut Guest, Params) -> Results + Copy + Send + Sync + 'static,
    ) -> wasmtime::Result<()>
    where
        Params: ComponentNamedList + Lift + 'static,
        Results: ComponentNamedList + Lower + 'static,
    {
        self.0.instance(interface)?.func_wrap_async(name, move |mut store, params| {
            Box::new(async move {
                let results = body(store.data_mut().importing(), params);
                if is_overdue() {
                    tokio::task::yield_now().await;
                }
                Ok(results)
            })
        })
    }

    /// Whether the component imports anything that is not defined here.
    pub fn needs_hook(&self, component: &Component) -> bool {
        self.0.instantiate_pre(component).is_err()
    }

    /// An ordinary linker with these functions in it, to which the rest can be added.
    pub fn into_linker(self) -> Linker<Guest> {
        self.0
    }
}

pub fn set_up(store: &mut Store<Guest>, needs_hook: bool) -> wasmtime::Result<()> {
    if needs_hook {
        store.call_hook(|mut store, crossing| {
            // A store has one hook, and it is the only way to trap after one of WASI's functions.
            if matches!(crossing, CallHook::ReturningFromHost) {
                store.data_mut().check_http_handles()?;
            }
            force_yield_if_due(store, crossing)
        });
    }
    store.fuel_async_yield_interval(Some(SLICE_FUEL))
}

fn is_overdue() -> bool {
    slice::began().elapsed() > SLICE_TIME
}

/// Lets the hook tell an import from one of wasmtime's own helpers.
///
/// Wasmtime reports those helpers, such as `memory.grow`, as host calls too. Compiled code keeps its fuel in a
/// register across those, so the fuel may be touched only around a real import.
#[derive(Default)]
pub struct Hook {
    /// How many calls into the guest are under way: an import calls back in to allocate its results.
    depth: u32,
    /// The depth from which an import has been called.
    import_at: Option<u32>,
    yield_forced: bool,
}

impl Hook {
    pub fn note_import(&mut self) {
        self.import_at = Some(self.depth);
    }
}

/// The hook cannot await, so it leaves the guest one unit of fuel before its next yield.
fn force_yield_if_due(mut store: StoreContextMut<'_, Guest>, crossing: CallHook) -> wasmtime::Result<()> {
    let hook = &mut store.data_mut().hook;
    let force = match crossing {
        CallHook::ReturningFromHost if hook.import_at.take_if(|at| *at == hook.depth).is_some() && is_overdue() => true,
        // The yield itself is a call into the host, so this undoes the forcing before more fuel is handed out.
        CallHook::CallingHost if hook.yield_forced => false,
        _ => {
            hook.depth = hook.depth + u32::from(matches!(crossing, CallHook::CallingWasm))
                - u32::from(matches!(crossing, CallHook::ReturningFromWasm));
            return Ok(());
        }
    };
    hook.yield_forced = force;
    store.fuel_async_yield_interval(Some(if force { 1 } else { SLICE_FUEL }))
}
