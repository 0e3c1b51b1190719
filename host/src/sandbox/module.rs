//! A plugin's file, compiled, linked and type-checked.

use std::sync::Arc;

use sandpost_core::route::Role;
use wasmtime::{
    Store,
    component::{
        Component, ComponentExportIndex, ComponentNamedList, InstancePre, Lift, Lower, TypedFunc, types::ComponentItem,
    },
};

use super::{
    LoadError, Sandbox,
    bindings::{Entered, Entering, Handled, Leaving, Left},
    file,
    guest::Guest,
    imports, pool, proposals,
};
use crate::observe::panics;

const PAGE_BYTES: u64 = 64 << 10;

pub struct Module {
    /// The SHA-256 of the file.
    pub hash: String,
    pub roles: Vec<Role>,
    pub(super) initial_memory: u64,
    /// How much of the pool an instance takes.
    pub(super) slots: u32,
    pub(super) needs_hook: bool,
    pub(super) pre: InstancePre<Guest>,
    handle: Option<ComponentExportIndex>,
    enter_and_leave: Option<(ComponentExportIndex, ComponentExportIndex)>,
}

/// One instance's functions.
pub struct Exports {
    pub handle: Option<TypedFunc<Entering<'static>, Handled>>,
    pub enter: Option<TypedFunc<Entering<'static>, Entered>>,
    pub leave: Option<TypedFunc<Leaving<'static>, Left>>,
}

impl Module {
    /// Blocks while it compiles. `hash` is that of `bytes`.
    pub fn compile(sandbox: &Sandbox, bytes: &[u8], hash: String) -> Result<Arc<Self>, LoadError> {
        panics::contain(|| Self::compile_and_link(sandbox, bytes, hash))?
    }

    fn compile_and_link(sandbox: &Sandbox, bytes: &[u8], hash: String) -> Result<Arc<Self>, LoadError> {
        let (component, roles) = sandbox.compiling(|| {
            let prepared = file::prepare(bytes)?;
            let component = Component::from_binary(&sandbox.engine, &prepared.component)
                .map_err(|error| proposals::diagnose(bytes).unwrap_or(LoadError::Engine(error)))?;
            Ok::<_, LoadError>((component, prepared.roles))
        })?;
        let unlinkable = |error: wasmtime::Error| LoadError::Unlinkable(format!("{error:#}"));
        let pre = sandbox.linker.instantiate_pre(&component).map_err(unlinkable)?;
        let handle = || find::<Entering<'_>, Handled>(&pre, Role::Handler, "handle");
        let enter = || find::<Entering<'_>, Entered>(&pre, Role::Interceptor, "enter");
        let leave = || find::<Leaving<'_>, Left>(&pre, Role::Interceptor, "leave");
        let needs =
            component.resources_required().ok_or_else(|| LoadError::Unlinkable("it imports a module".into()))?;
        Ok(Arc::new(Self {
            handle: roles.contains(&Role::Handler).then(handle).transpose().map_err(unlinkable)?,
            enter_and_leave: roles
                .contains(&Role::Interceptor)
                .then(|| Ok((enter()?, leave()?)))
                .transpose()
                .map_err(unlinkable)?,
            initial_memory: needs.max_initial_memory_size.unwrap_or(0).saturating_mul(PAGE_BYTES),
            slots: pool::slots_for(&needs),
            needs_hook: imports::log_and_config(&sandbox.engine)?.needs_hook(&component),
            hash,
            roles,
            pre,
        }))
    }

    pub(super) async fn instantiate(&self, store: &mut Store<Guest>) -> wasmtime::Result<Exports> {
        let instance = self.pre.instantiate_async(&mut *store).await?;
        let (enter, leave) = self.enter_and_leave.unzip();
        Ok(Exports {
            handle: self.handle.map(|index| instance.get_typed_func(&mut *store, index)).transpose()?,
            enter: enter.map(|index| instance.get_typed_func(&mut *store, index)).transpose()?,
            leave: leave.map(|index| instance.get_typed_func(&mut *store, index)).transpose()?,
        })
    }

    /// Enough of the hash to tell versions apart.
    pub fn short_hash(&self) -> &str {
        &self.hash[..12]
    }
}

/// Finds an exported function and checks its type now, while a bad one can still be refused.
fn find<Params, Results>(pre: &InstancePre<Guest>, role: Role, name: &str) -> wasmtime::Result<ComponentExportIndex>
where
    Params: ComponentNamedList + Lower,
    Results: ComponentNamedList + Lift,
{
    let interface = pre.component().get_export_index(None, file::interface(role));
    let Some((ComponentItem::ComponentFunc(function), index)) = pre.component().get_export(interface.as_ref(), name)
    else {
        wasmtime::bail!("`{}` has no function `{name}`", file::interface(role));
    };
    function
        .typecheck::<Params, Results>(&pre.instance_type())
        .map_err(|error| error.context(format!("`{name}` has the wrong type")))?;
    Ok(index)
}
