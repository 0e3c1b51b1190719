//! The module's allocator: free lists for small blocks, in front of the standard allocator.
//!
//! An event needs a handful of short-lived blocks, of much the same sizes as the last one did. They come from an arena
//! in the module's initial memory, so a warm instance only pops and pushes lists, and a fresh one need not call
//! `memory.grow`, which costs the host system calls. What does not fit there goes to the standard allocator.

// An allocator hands out raw memory.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::ptr;

const ARENA: usize = 128 * 1024;
/// The size of serde_json's first buffer, so that trimming a small output moves nothing.
const SMALLEST: usize = 128;
const LARGEST: usize = 16 * 1024;
const ALIGN: usize = align_of::<Arena>();

#[cfg(target_family = "wasm")]
#[global_allocator]
static ALLOCATOR: Pool = Pool::new();

// SAFETY: this module is compiled only for WebAssembly without threads.
#[cfg(target_family = "wasm")]
unsafe impl Sync for Pool {}

#[repr(align(16))]
struct Arena(UnsafeCell<MaybeUninit<[u8; ARENA]>>);

struct Pool {
    arena: Arena,
    used: Cell<usize>,
    /// The head of a list for each class. A free block's first word points to the next.
    free: [Cell<*mut u8>; usize::BITS as usize],
}

/// Blocks of class `n` have `1 << n` bytes.
#[inline]
fn class(size: usize) -> usize {
    // The remainder changes nothing, since no size exceeds `isize::MAX`, but it spares a bounds check.
    ((usize::BITS - ((size - 1) | (SMALLEST - 1)).leading_zeros()) % usize::BITS) as usize
}

impl Pool {
    const fn new() -> Self {
        let arena = Arena(UnsafeCell::new(MaybeUninit::uninit()));
        Self { arena, used: Cell::new(0), free: [const { Cell::new(ptr::null_mut()) }; _] }
    }

    #[inline]
    fn owns(&self, block: *mut u8) -> bool {
        block.addr().wrapping_sub(self.arena.0.get().addr()) < ARENA
    }

    #[inline(never)]
    unsafe fn alloc_new(&self, layout: Layout) -> *mut u8 {
        let (start, size) = (self.used.get(), 1 << class(layout.size()));
        if layout.align() > ALIGN || size > LARGEST || start + size > ARENA {
            // SAFETY: the caller's layout is passed on as it came.
            return unsafe { System.alloc(layout) };
        }
        self.used.set(start + size);
        self.arena.0.get().cast::<u8>().wrapping_add(start)
    }
}

// SAFETY: blocks are disjoint parts of the arena, at multiples of `SMALLEST` from its aligned start. Each is either
// handed out or on the list of its class, and the size in its layout never leaves that class.
unsafe impl GlobalAlloc for Pool {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let head = &self.free[class(layout.size())];
        if layout.align() > ALIGN || head.get().is_null() {
            return unsafe { self.alloc_new(layout) };
        }
        head.replace(unsafe { head.get().cast::<*mut u8>().read() })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match self.owns(block) {
            true => unsafe { block.cast::<*mut u8>().write(self.free[class(layout.size())].replace(block)) },
            false => unsafe { System.dealloc(block, layout) },
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if !self.owns(block) {
            return unsafe { System.realloc(block, layout, size) };
        }
        if class(size) == class(layout.size()) {
            return block;
        }
        let moved = unsafe { self.alloc(Layout::from_size_align_unchecked(size, layout.align())) };
        if !moved.is_null() {
            unsafe {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
        }
        moved
    }
}

#[cfg(test)]
mod tests {
    use std::slice;

    use super::*;

    #[test]
    fn a_freed_block_is_used_again() {
        let (pool, layout) = (Pool::new(), Layout::new::<[u8; 200]>());
        for _ in 0..10_000 {
            let block = unsafe { pool.alloc(layout) };
            assert!(pool.owns(block));
            unsafe { pool.dealloc(block, layout) };
        }
        assert_eq!(pool.used.get(), 256);
    }

    #[test]
    fn blocks_stay_aligned_and_intact_through_random_use() {
        for seed in 0..20 {
            let (pool, mut random) = (Pool::new(), fastrand::Rng::with_seed(seed));
            let mut live: Vec<(*mut u8, Layout, u8)> = Vec::new();
            let intact = |block, size, fill| unsafe { slice::from_raw_parts(block, size) == vec![fill; size] };
            for _ in 0..3000 {
                let size = (1_usize << random.u32(1..16)) + random.usize(0..3) - 1;
                let (block, layout) = if live.len() <= random.usize(0..100) {
                    let layout = Layout::from_size_align(size, 1 << random.u32(0..7)).unwrap();
                    (unsafe { pool.alloc(layout) }, layout)
                } else {
                    let (block, old, fill) = live.swap_remove(random.usize(0..live.len()));
                    assert!(intact(block, old.size(), fill), "seed {seed}");
                    if random.bool() {
                        unsafe { pool.dealloc(block, old) };
                        continue;
                    }
                    let block = unsafe { pool.realloc(block, old, size) };
                    assert!(intact(block, size.min(old.size()), fill), "seed {seed}");
                    (block, Layout::from_size_align(size, old.align()).unwrap())
                };
                assert_eq!(block.addr() % layout.align(), 0, "seed {seed}");
                let fill = random.u8(..);
                unsafe { block.write_bytes(fill, size) };
                live.push((block, layout, fill));
            }
            assert!(pool.used.get() > ARENA - LARGEST, "seed {seed} never filled the arena");
            live.into_iter().for_each(|(block, layout, _)| unsafe { pool.dealloc(block, layout) });
        }
    }
}
