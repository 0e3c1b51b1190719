//! Makes a guest give way when its slice is over, whether it spends the slice computing or in the host's functions.

use std::time::Duration;

use wasmtime::{CallHook, Store, StoreContextMut, component::Component};

use super::{gate, guest::Guest};

/// About 100 µs of computing, after which a guest lets others run.
const SLICE_FUEL: u64 = 1_000_000;
/// Host calls burn no fuel, so a guest that spends its slice in them is made to yield by the clock.
const SLICE_TIME: Duration = Duration::from_micros(500);

/// Interfaces that have no functions, or only such as call [`give_way_if_due`].
const SELF_YIELDING: [&str; 4] = [
    "sandpost:plugin/types@0.1.0",
    "sandpost:plugin/errors@0.1.0",
    "sandpost:plugin/log@0.1.0",
    "sandpost:plugin/config@0.1.0",
];

/// Only a hook can make WASI's functions yield. It runs on every way in and out of a guest, which adds a twentieth to a
/// small event, so a guest that imports nothing but the self-yielding interfaces is spared it.
pub fn needs_hook(component: &Component) -> bool {
    component.component_type().imports(component.engine()).any(|(name, _)| !SELF_YIELDING.contains(&name))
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

pub async fn give_way_if_due() {
    if is_overdue() {
        tokio::task::yield_now().await;
    }
}

fn is_overdue() -> bool {
    gate::slice_began().elapsed() > SLICE_TIME
}

/// Wasmtime reports its own helpers, such as `memory.grow`, as host calls too. Compiled code keeps its fuel in a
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
