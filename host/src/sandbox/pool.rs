//! The size of wasmtime's pool, and how much of it an instance takes.
//!
//! Wasmtime fails whichever call finds the pool empty. So the pool is counted in slots, each with room for an ordinary
//! instance, and a call gets its instance's slots from the memory budget before it instantiates anything.

use wasmtime::{Enabled, PoolingAllocationConfig, ResourcesRequired};

pub const MAX_MEMORIES: u32 = 4;
pub const MAX_TABLES: u32 = 16;
pub const MAX_TABLE_ELEMENTS: usize = 100_000;

/// For the instances that the memory budget admits.
pub const BUDGET_SLOTS: usize = 1024;
/// For the one call of each route that may go past the budget.
pub const OVERDRAFT_SLOTS: usize = 768;
/// For instances that are being dropped: a store frees its data, which holds the slots, before its memories.
const SPARE_SLOTS: usize = 256;
const SLOTS: u32 = (BUDGET_SLOTS + OVERDRAFT_SLOTS + SPARE_SLOTS) as u32;

/// A linear memory and a GC heap, which comes from the same pool.
const MEMORIES_PER_SLOT: u32 = 2;
/// What a component usually has: its own table and those for its imports.
const TABLES_PER_SLOT: u32 = 3;

/// Pages that are reset by copying when a slot is reused, which is cheaper than faulting them in again.
const KEEP_RESIDENT: usize = 2 << 20;

/// Wasmtime does not say whether a component needs a GC heap, so each is counted with one.
pub fn slots_for(needs: &ResourcesRequired) -> u32 {
    let memories = needs.num_memories.min(MAX_MEMORIES) + 1;
    let tables = needs.num_tables.min(MAX_TABLES);
    memories.div_ceil(MEMORIES_PER_SLOT).max(tables.div_ceil(TABLES_PER_SLOT))
}

pub fn config() -> PoolingAllocationConfig {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(SLOTS)
        .total_memories(SLOTS * MEMORIES_PER_SLOT)
        .total_gc_heaps(SLOTS)
        .total_stacks(SLOTS)
        .total_tables(SLOTS * TABLES_PER_SLOT)
        .total_core_instances(u32::MAX)
        .max_memories_per_component(MAX_MEMORIES)
        .max_memories_per_module(MAX_MEMORIES)
        .max_tables_per_component(MAX_TABLES)
        .max_tables_per_module(MAX_TABLES)
        .max_component_instance_size(64 << 20)
        .max_core_instance_size(16 << 20)
        .table_elements(MAX_TABLE_ELEMENTS)
        .max_unused_warm_slots(16)
        .linear_memory_keep_resident(KEEP_RESIDENT)
        .table_keep_resident(64 << 10)
        .pagemap_scan(Enabled::Auto);
    pool
}
